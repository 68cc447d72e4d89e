"""streamxml export"""

from pathlib import Path

import click

from streamxml.cli.options.types import STATE_FOLDER, defaulted


@click.command()
@click.option(
    "--state", required=True, type=STATE_FOLDER, help="The folder that holds the saved model."
)
@click.option(
    "--to",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder for the copy, with no snapshot in it.",
)
@defaulted(
    "--prune",
    0.0,
    "Drop the index's weights that are smaller than this.",
    type=click.FloatRange(min=0),
)
def command(state: Path, to: Path, prune: float) -> None:
    """Write a compact copy of a saved model, for `predict` and `serve`.

    The copy has no challengers, held items, figures or input positions.

    \b
    Example:
      streamxml export --state ./state --to ./small --prune 0.05
    """
    from streamxml.state.edits import export
    from streamxml.state.store import Store

    original, copy = export(Store(state), Store(to), prune)
    click.echo(f"Wrote {copy.path}: {copy.size:,} bytes, from {original.size:,}.")
