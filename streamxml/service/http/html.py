"""The templates of the status page and the evaluation report."""

import re
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

from streamxml.service.http.meanings import MEANINGS

if TYPE_CHECKING:
    from jinja2 import Environment

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
"""C0 and C1 controls but for tabs and line feeds, and those that reorder the text around them."""


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text(encoding="utf-8")


def render(template: str, **values: object) -> str:
    """Fill a template. Every value is escaped, and its control characters are spelled out."""
    return _environment().get_template(template).render(values)


def _spell_out_controls(value: object) -> object:
    if type(value) is not str:  # A subclass is markup that a template has made.
        return value
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", value)


@cache
def _environment() -> "Environment":
    import jinja2  # Most runs draw no page, and need not wait for it.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_spell_out_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["meanings"] = MEANINGS
    return environment
