"""The options with which `evaluate` simulates how labels arrive."""

import click

from streamxml.cli.options.types import DURATION, option_group
from streamxml.evaluation.settings import Arrival, Delay

_SHARE = click.FloatRange(0, 1)


def _delay(ctx: click.Context, param: click.Parameter, text: str | None) -> Delay | None:
    if text is None:
        return None
    return Delay(DURATION.convert(text, param, ctx), in_seconds=text.strip()[-1].isalpha())


arrival_options = option_group(
    "arrival",
    Arrival,
    click.option(
        "--delay",
        metavar="EVENTS|DURATION",
        callback=_delay,
        help="Give TRAIN's labels this much later than their items, such as 500 or 2h.",
    ),
    click.option(
        "--wrong-first",
        type=_SHARE,
        default=0.0,
        metavar="SHARE",
        help="Give this share of the items a wrong label, and correct it later.",
    ),
    click.option(
        "--mistakes-only",
        is_flag=True,
        help="Give labels only where the prediction was wrong or empty. See --confirm-after.",
    ),
    click.option(
        "--resend",
        type=click.IntRange(0, 1000),
        default=0,
        metavar="TIMES",
        help="Send each row this many more times, unchanged. See --upsert.",
    ),
    click.option(
        "--never-labelled",
        type=_SHARE,
        default=0.0,
        metavar="SHARE",
        help="Withhold the labels of this share of the items.",
    ),
)
