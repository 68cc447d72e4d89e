"""`streamxml preview`"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

import click
import msgspec

from streamxml.cli.options.kafka import kafka_options
from streamxml.cli.options.mapping import topic_mapping_options
from streamxml.cli.options.types import INPUT_FILE
from streamxml.cli.reading import Refusals, write_json_lines
from streamxml.cli.terminal import printable
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError, SettingsError
from streamxml.events.event import Event
from streamxml.events.record import Record
from streamxml.transport.kafka.settings import KafkaSettings

if TYPE_CHECKING:
    from streamxml.codecs.reader import Reader, Reading

TOPIC_RECORDS = 1000
FIRST_RECORDS = 100
"""How many records the fields are listed from."""
LABELS_SHOWN = 10
TEXT_SHOWN = 200


@click.command()
@click.argument("file", type=INPUT_FILE, required=False)
@click.option("--topic", help="Read the start of this topic, and commit nothing.")
@click.option(
    "--events",
    "count",
    type=click.IntRange(1),
    help=f"End after this many records.  [default: a whole file, or {TOPIC_RECORDS:,} of a topic]",
)
@click.option("--json", "as_json", is_flag=True, help="Print every event instead, one a line.")
@topic_mapping_options
@kafka_options
def command(
    file: str | None,
    topic: str | None,
    count: int | None,
    as_json: bool,
    mapping: FieldMapping,
    kafka: KafkaSettings,
) -> None:
    """Show how a file or a topic is read, before anything is learned.

    \b
    Examples:
      streamxml preview tickets.csv
      streamxml preview tickets.csv --labels-field tags --json
      streamxml preview --topic shop.public.products --envelope debezium
    """
    from streamxml.codecs.reader import Reader
    from streamxml.files.reading import read_records

    if (file is None) == (topic is None):
        raise SettingsError("give either a FILE or --topic")
    if file is None:
        from streamxml.cli.topic import read_start

        batches = read_start(kafka, str(topic), count or TOPIC_RECORDS)
    else:
        batches = read_records(file, mapping)
    reader, refusals, summary = Reader(mapping), Refusals(), _Summary()
    with closing(batches):
        for records in _first(batches, count):
            reading = reader.read(records)
            for record, reason in reading.refusals:
                refusals(InputError(f"{record.source}: {reason}"))
            if as_json:
                write_json_lines(map(_as_json, reading.events))
            else:
                summary.add(records, reading)
    reader.watch.finish()
    if not as_json:
        for name, value in summary.lines(reader):
            print(f"{name:<12}{printable(value)}")
        sys.stdout.flush()
    refusals.fail_if_any("would be left out")


def _first(batches: Iterable[list[Record]], count: int | None) -> Iterator[list[Record]]:
    for records in batches:
        yield records[:count]
        if count is not None and (count := count - len(records)) <= 0:
            return


def _as_json(event: Event) -> bytes:
    """An id that is only the record's position is left out, as the source is."""
    own_id = None if event.id == event.source else event.id
    return msgspec.json.encode(msgspec.structs.replace(event, id=own_id, source=""))


class _Summary:
    def __init__(self) -> None:
        self._first: list[Record] = []
        self._example: Event | None = None
        self._kinds: Counter[str] = Counter()
        self._labels: Counter[str] = Counter()

    def add(self, records: list[Record], reading: "Reading") -> None:
        self._first += records[: FIRST_RECORDS - len(self._first)]
        self._kinds["refused"] += len(reading.refusals)
        self._kinds["passed over"] += len(records) - len(reading.events) - len(reading.refusals)
        for event in reading.events:
            self._kinds[_kind(event)] += 1
            self._labels.update(set(event.labels or ()))
            if self._example is None and event.has_content:
                self._example = event

    def lines(self, reader: "Reader") -> Iterator[tuple[str, str]]:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in (+self._kinds).most_common())
        yield "Records", f"{self._kinds.total():,}: {kinds}" if kinds else "none"
        yield from reader.describe(self._first).items()
        if self._labels:
            by_count = sorted(self._labels, key=lambda label: (-self._labels[label], label))
            once = list(self._labels.values()).count(1)
            yield "Distinct", f"{len(self._labels):,} labels, of which {once:,} occur once"
            commonest = (f"{label!r} {self._labels[label]:,}" for label in by_count[:LABELS_SHOWN])
            yield "Commonest", ", ".join(commonest)
        if self._example:
            yield "First item", _as_json(self._example).decode()[:TEXT_SHOWN]
        for warning in reader.watch.warnings.values():
            yield "Warning", warning


def _kind(event: Event) -> str:
    if event.tombstone:
        return "tombstones"
    if not event.has_content:
        return "feedback"
    if event.labels is None:
        return "unlabelled items"
    return "labelled items" if event.labels else "items with no true label"
