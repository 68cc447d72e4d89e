"""The options that say how records are read."""

import click

from streamxml.cli.options.types import option_group
from streamxml.codecs.settings import DATE_ORDERS, DECIMAL_MARKS, FORMATS, FieldMapping

_FIELDS = (
    click.option(
        "--text-field", "text", metavar="PATH", multiple=True, help="A field that holds text."
    ),
    click.option(
        "--feature-field",
        "features",
        metavar="PATH",
        multiple=True,
        help="A field that holds a number, a category, or an object of them.",
    ),
    click.option(
        "--labels-field", "labels", metavar="PATH", help="The field that holds the labels."
    ),
    click.option("--id-field", "id", metavar="PATH", help="The field that holds the id."),
    click.option(
        "--time-field", "time", metavar="PATH", help="The field that holds the event's time."
    ),
    click.option("--label-separator", help="What separates labels in a string, or 'none'."),
    click.option("--date-order", type=click.Choice(DATE_ORDERS), help="How to read 01/02/2024."),
)
_FILES = (
    click.option("--decimal", type=click.Choice(DECIMAL_MARKS), help="A table's decimal mark."),
    click.option(
        "--format",
        type=click.Choice(FORMATS),
        help="A file's format, if its content does not tell.",
    ),
    click.option("--encoding", help="A file's encoding, if it is not Unicode or Windows-1252."),
)
mapping_options = option_group("mapping", FieldMapping, *_FIELDS, *_FILES)
field_options = option_group("mapping", FieldMapping, *_FIELDS)
"""The mapping of a command that reads no files."""
