"""streamxml export"""

from pathlib import Path

import click


@click.command()
@click.option(
    "--state",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder that holds the saved model.",
)
@click.option(
    "--to",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder for the copy, with no snapshot in it.",
)
@click.option(
    "--prune",
    type=click.FloatRange(min=0),
    default=0.0,
    show_default=True,
    help="Drop the index's weights that are smaller than this.",
)
def command(state: Path, to: Path, prune: float) -> None:
    """Write a compact copy of a saved model, for `predict` and `serve`.

    The copy has no challengers, held items, figures or input positions.

    \b
    Example:
      streamxml export --state ./state --to ./small --prune 0.05
    """
    from streamxml.state.store import Store

    original, copy = Store(state).export(Store(to), prune)
    click.echo(f"Wrote {copy.path}: {copy.size:,} bytes, from {original.size:,}.")
