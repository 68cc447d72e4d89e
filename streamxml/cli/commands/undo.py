"""streamxml undo"""

from datetime import UTC, datetime

import click

from streamxml.cli.options.types import TIME
from streamxml.cli.unlearning import Target, target_options, unlearn
from streamxml.errors import SettingsError


@click.command()
@click.option(
    "--from",
    "since",
    type=TIME,
    required=True,
    help="The first event time to undo, or how long ago.",
)
@click.option(
    "--until", type=TIME, default="now", show_default=True, help="The first event time to leave."
)
@target_options
def command(since: float, until: float, target: Target) -> None:
    """Unlearn the labels of a stretch of event time.

    The topics or files are read again from an earlier snapshot, without those labels. Items stay
    open for feedback, later labels stay learned, and nothing is published again.

    \b
    Examples:
      streamxml undo --state ./state --from 2h --until 90m
      streamxml undo --state ./state --from 2025-03-01T09:00Z --until 2025-03-01T09:30Z
    """
    stretch = f"from {_shown(since)} until {_shown(until)}"
    if since >= until:
        raise SettingsError(f"--from must be earlier than --until, and these run {stretch}")
    unlearn(target, f"Events with labels {stretch}", lambda x: x.undo(since, until))


def _shown(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")
