"""`fireds report`."""

from pathlib import Path
from typing import Annotated

import typer

from fireds.cli.common import DEFAULT_WORKSPACE, WorkspaceOption, say, workspace_at

commands = typer.Typer()


@commands.command()
def report(
    out: Annotated[Path, typer.Argument(metavar="[OUT.html]", help="The page to write.")] = Path("report.html"),
    title: Annotated[str | None, typer.Option(help="The page's heading. Default: the workspace's name.")] = None,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> None:
    """Write one page about the data and the results, which opens offline and can be mailed."""
    from fireds.experiments import reporting

    result = reporting.report(workspace_at(workspace), out, title)
    for notice in result.notices:
        say(notice)
    say(f"Wrote {result.path} ({result.size / 1e6:.1f} MB). Next: open it in a browser, where it also prints to PDF.")
