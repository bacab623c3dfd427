"""`fireds augment`."""

from typing import Annotated

import typer

from fireds.cli.common import DEFAULT_WORKSPACE, WorkspaceOption, say, workspace_at

commands = typer.Typer()


@commands.command()
def augment(
    copies: Annotated[int, typer.Option(metavar="N", help="Copies of each training image; 0 removes them.")] = 1,
    seed: Annotated[int, typer.Option(help="The same seed gives the same copies.")] = 0,
    workspace: WorkspaceOption = DEFAULT_WORKSPACE,
) -> None:
    """Make flipped, turned and recoloured copies of the training images."""
    from fireds.curate.augment import augment as make_copies

    result = make_copies(workspace_at(workspace), copies, seed)
    if copies:
        say(f"{result.copies:,} augmented copies of {result.originals:,} training images; {result.written:,} are new.")
    else:
        say("There are no augmented copies now.")
    say("Next: fireds train --model yolo-ar")
