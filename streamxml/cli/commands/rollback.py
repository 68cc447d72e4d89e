"""streamxml rollback"""

from pathlib import Path

import click

from streamxml.cli.options.types import STATE_FOLDER


@click.command()
@click.option(
    "--state",
    type=STATE_FOLDER,
    required=True,
    help="The folder of a learner that is stopped.",
)
@click.option("--to", type=int, required=True, help="A snapshot's number, as `inspect` lists it.")
def command(state: Path, to: int) -> None:
    """Go back to the model in an earlier snapshot.

    The events since then are forgotten and are not read again. Label commands stay in force.
    `streamxml undo` forgets only a stretch of labels, and keeps the items that are open.

    \b
    Example:
      streamxml rollback --state ./state --to 41
    """
    from streamxml.state.edits import roll_back
    from streamxml.state.store import Store

    click.echo(
        f"Snapshot {roll_back(Store(state), to).number} now holds the model of snapshot {to}."
    )
