"""streamxml forget"""

import click

from streamxml.cli.unlearning import Target, target_options, unlearn


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option(
    "--held-only",
    is_flag=True,
    help="Only drop the held items and the snapshots. What was learned from them stays.",
)
@target_options
def command(ids: tuple[str, ...], held_only: bool, target: Target) -> None:
    """Unlearn some items, and remove their content from the state.

    The topics or files are read again from a snapshot before the first of them, without their
    events. The topics and files themselves are not changed.

    \b
    Example:
      streamxml forget --state ./state ticket-1042 ticket-1077
    """
    unlearn(target, "Events with these ids", lambda x: x.plan_forget(ids, held_only))
