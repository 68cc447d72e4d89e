"""The options that say how records are read."""

import click

from streamxml.cli.options.types import option_group
from streamxml.codecs.settings import (
    DATE_ORDERS,
    DECIMAL_MARKS,
    ENVELOPES,
    FORMATS,
    KEY_FORMATS,
    FieldMapping,
)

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
        "--labels-field",
        "labels",
        metavar="PATH",
        multiple=True,
        help="A field that holds labels, or one of several that hold 0 and 1.",
    ),
    click.option("--id-field", "id", metavar="PATH", help="The field that holds the id."),
    click.option(
        "--time-field", "time", metavar="PATH", help="The field that holds the event's time."
    ),
    click.option(
        "--vector-field",
        "vector",
        metavar="PATH",
        help="The field that holds an embedding: numbers, or base64 of float32.",
    ),
    click.option(
        "--tenant-field",
        "tenant",
        metavar="PATH",
        help="The field that names the tenant. Each has its own ids, labels and words.",
    ),
    click.option("--label-separator", help="What separates labels in a string, or 'none'."),
    click.option("--date-order", type=click.Choice(DATE_ORDERS), help="How to read 01/02/2024."),
    click.option(
        "--envelope",
        type=click.Choice(ENVELOPES),
        help="Read the row in each change event. Implies --upsert.",
    ),
)
_FILES = (
    click.option("--decimal", type=click.Choice(DECIMAL_MARKS), help="A table's decimal mark."),
    click.option(
        "--format",
        type=click.Choice(FORMATS),
        help="A file's format, if its content does not tell.",
    ),
    click.option("--encoding", help="A file's encoding, if it is not Unicode or Windows-1252."),
    click.option(
        "--no-header",
        is_flag=True,
        help="A table has no header, and its columns are named 1, 2, 3.",
    ),
)
_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)
_TOPICS = (
    click.option(
        "--key-format",
        type=click.Choice(KEY_FORMATS),
        help="How a record's key spells its id.  [default: auto]",
    ),
    click.option(
        "--schema-registry",
        metavar="URL",
        help="Read Avro, Protobuf and JSON Schema with this registry.",
    ),
    click.option(
        "--schema-registry-login",
        "registry_login",
        metavar="USER:PASSWORD",
        help="The registry's login. Prefer the variable to the flag.",
    ),
    click.option(
        "--schema-registry-token", "registry_token", help="A bearer token for the registry."
    ),
    click.option(
        "--schema-registry-ca",
        "registry_ca",
        type=_FILE,
        help="The certificates that the registry's is checked against.",
    ),
    click.option(
        "--schema-registry-cert",
        "registry_cert",
        type=_FILE,
        help="A client certificate for the registry.",
    ),
    click.option(
        "--schema-registry-key",
        "registry_key",
        type=_FILE,
        help="That certificate's private key, if it is not in the same file.",
    ),
)
mapping_options = option_group("mapping", FieldMapping, *_FIELDS, *_FILES)
"""For a command that reads files."""
field_options = option_group("mapping", FieldMapping, *_FIELDS, *_TOPICS)
"""For a command that reads topics."""
topic_mapping_options = option_group("mapping", FieldMapping, *_FIELDS, *_FILES, *_TOPICS)
"""For a command that reads either."""
