"""The options that commands share, and how they print."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fireds.present import tables
from fireds.present.tables import TableFormat

if TYPE_CHECKING:
    import pandas as pd

    from fireds.workspace.store import Workspace

DEFAULT_WORKSPACE = Path("fireds-workspace")
_ROWS_ON_SCREEN = 60

WorkspaceOption = Annotated[
    Path, typer.Option("--workspace", envvar="FIREDS_WORKSPACE", metavar="DIR", help="The workspace folder.")
]
FormatOption = Annotated[TableFormat, typer.Option("--format", help="How to print the table.")]


def workspace_at(folder: Path) -> "Workspace":
    from fireds.workspace.store import Workspace

    return Workspace(folder)


def say(message: str, table_format: TableFormat = TableFormat.TABLE) -> None:
    """Prints a summary line; to standard error when standard output holds a table for a program."""
    lines = "\n".join(tables.printable(line) for line in message.split("\n"))
    print(lines, file=sys.stdout if table_format is TableFormat.TABLE else sys.stderr, flush=True)


def print_table(rows: "pd.DataFrame", table_format: TableFormat = TableFormat.TABLE) -> None:
    writers = {
        TableFormat.CSV: tables.to_csv,
        TableFormat.JSON: tables.to_json,
        TableFormat.MARKDOWN: tables.to_markdown,
    }
    if table_format in writers:
        typer.echo(writers[table_format](rows).encode(), nl=False)  # UTF-8, whatever the console is set to.
        return

    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in rows.columns:
        table.add_column(Text(name), justify="right" if tables.is_numeric(rows[name]) else "left")
    for cells in tables.rounded_cells(rows.head(_ROWS_ON_SCREEN)):
        table.add_row(*map(Text, cells))
    # A squeezed table would cut ids and numbers short, so it takes the width that it needs.
    Console(width=10_000).print(table)
    if len(rows) > _ROWS_ON_SCREEN:
        say(f"The first {_ROWS_ON_SCREEN} of {len(rows):,} rows. For all of them, add --format csv.")
