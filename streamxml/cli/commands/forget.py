"""streamxml forget"""

import click

from streamxml.cli.unlearning import Target, target_options, unlearn
from streamxml.errors import SettingsError


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--tenant", "owner", help="Whose ids they are. With no ID, forget this whole tenant.")
@click.option(
    "--held-only",
    is_flag=True,
    help="Only drop the held items and the snapshots. What was learned from them stays.",
)
@target_options
def command(ids: tuple[str, ...], owner: str | None, held_only: bool, target: Target) -> None:
    """Unlearn some items or a tenant, and remove their content from the state.

    For items, the topics or files are read again from a snapshot before the first of them, without
    their events. The topics and files themselves are not changed.

    \b
    Examples:
      streamxml forget --state ./state ticket-1042 ticket-1077
      streamxml forget --state ./state --tenant acme
    """
    if ids:
        unlearn(target, "Events with these ids", lambda x: x.forget(ids, held_only, owner))
    elif not owner:
        raise SettingsError("give the ids to forget, or a --tenant")
    elif held_only:
        raise SettingsError("--held-only goes with ids: a whole tenant needs no replay")
    else:
        what = "All that the state has of this tenant goes. Its events that are yet to be read"
        unlearn(target, what, lambda x: x.forget_tenant(owner))
