"""The `fireds` program. Command modules import the library inside their functions, so `--help` is quick."""

import logging
import sys
from importlib import import_module

import typer

from fireds.cli.common import say
from fireds.errors import UserError
from fireds.present.tables import TableFormat
from fireds.progress import log

_COMMAND_MODULES = [
    "demo",
    "ingest",
    "dedupe",
    "split",
    "show",
    "select",
    "augment",
    "export",
    "models",
    "train",
    "bench",
    "watch",
    "cameras",
    "predict",
    "run",
    "report",
    "browse",
]
_TRAIN_EXTRA_MODULES = {"torch", "torchvision", "ultralytics"}

app = typer.Typer(
    help="From raw fire-detection downloads to tables you can defend.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in _COMMAND_MODULES:
    try:  # SCAFFOLD: becomes plain imports once every module exists
        app.add_typer(import_module(f"fireds.cli.{_name}").commands)
    except ModuleNotFoundError:
        continue


@app.callback()
def _root() -> None:
    pass


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), TableFormat.JSON)


_NOTICES = _NoticeHandler()


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 when a check failed and 2 after a mistake of the user's."""
    log.addHandler(_NOTICES)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(arguments, prog_name="fireds")
    except (UserError, OSError) as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        if error.name not in _TRAIN_EXTRA_MODULES:
            raise
        _fail(f"This command needs {error.name}. In the fireds checkout, run: pip install '.[train]'")


def _fail(message: str) -> None:
    log.error("Error: %s", message)
    sys.exit(2)
