"""Read records as events: parse them, infer their input's schema once, and project them."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from streamxml.codecs import fields, inference
from streamxml.codecs.debezium import Ignored
from streamxml.codecs.documents import Documents, parse
from streamxml.codecs.projector import Projection, project
from streamxml.codecs.registry import RegistryUnavailable
from streamxml.codecs.schema import OWN_TEXT, TOPICS, Purpose, Schema, from_state
from streamxml.codecs.settings import NO_FLAGS, FieldMapping
from streamxml.codecs.watch import Watch
from streamxml.events.event import EventBatch
from streamxml.events.record import InputFile, Record

log = logging.getLogger(__name__)

Refusal = tuple[Record, str]


class Reading(NamedTuple):
    events: EventBatch
    accepted: Sequence[Record]
    """The record of each event. One that holds none, such as a heartbeat, is not refused either."""
    refusals: list[Refusal]


class Reader:
    """Holds the schema of each input. A reading depends neither on batching nor on restarts.

    Args:
        mapping: The user's flags.
        saved: What `state` returned, here or in release 0.1.0.
        expect_labels: Whether to warn of an input that has none.
        one_separator: Whether every file takes the label separator of the one before, as a test
            file must. Otherwise each table has its own.
    """

    def __init__(
        self,
        mapping: FieldMapping | None = None,
        saved: Any = None,
        *,
        expect_labels: bool = True,
        one_separator: bool = False,
    ) -> None:
        self.mapping = mapping or NO_FLAGS
        self.watch = Watch(self.mapping, expect_labels)
        self._schemas = from_state(saved or {})
        self._expect_labels, self._one_separator = expect_labels, one_separator
        if saved and saved.get("named") and not self.mapping.names_content:
            log.warning(
                "the model was given the fields %s, and now no --text-field or --feature-field",
                fields.listed(saved["named"]),
            )

    def state(self) -> dict[str, Any]:
        """Return the schemas as JSON data."""
        named = [*self.mapping.text, *self.mapping.features]
        return {"schemas": msgspec.to_builtins(self._schemas), "named": named}

    def copy(self) -> "Reader":
        """Return a reader of JSON that reads as this one does now, and leaves it unchanged."""
        mapping = replace(self.mapping, schema_registry=None)
        return Reader(mapping, self.state(), expect_labels=False)

    def read(self, records: Sequence[Record], *, feedback: bool = False) -> Reading:
        """Read consecutive records of one partition or file, or of a feedback topic's.

        Raises RegistryUnavailable, having changed nothing, if a schema cannot be fetched now.
        """
        file = records[0].file if records else None
        name = file.name if file else TOPICS
        mapping = NO_FLAGS if file and file.own_names else self.mapping
        documents = parse(records, mapping)
        is_start = file is not None and records[0].offset == file.sample[0].offset
        if file and (is_start or name not in self._schemas):
            self._adopt(name, self._schema_of(file, mapping))
            self.watch.finish()
            self.watch = Watch(mapping, self._expect_labels)
        if file and is_start and inference.starts_with_units(file):
            units = Ignored(f"passing over a row of units under the header: {records[0].source}")
            documents = Documents(records, [units, *documents.parsed[1:]])
        for doubt in documents.doubts:
            self.watch.warn_once(doubt)
        purpose = Purpose.FEEDBACK if feedback else Purpose.EVENTS
        before = dict(self._schemas)
        try:
            return self._read(documents, name, mapping, purpose)
        except RegistryUnavailable:  # A key's schema is fetched only when its id is needed.
            self._schemas = before
            raise

    def read_questions(self, records: Sequence[Record]) -> Reading:
        """Read items to predict for, in the inputs' names or else in streamxml's own."""
        mapping = replace(self.mapping, schema_registry=None)
        documents = parse(records, mapping)
        projection = project(documents, mapping, self._inherited(), Purpose.QUESTIONS)
        return _reading(documents, projection)

    def describe(self, records: Sequence[Record]) -> dict[str, str]:
        """Return in words where each part of an event is in these records, which were just read."""
        file = records[0].file if records else None
        mapping = NO_FLAGS if file and file.own_names else self.mapping
        schema = self._schemas.get(file.name if file else TOPICS, Schema())
        return inference.describe(parse(records, mapping), mapping, schema)

    def _read(
        self, documents: Documents, name: str, mapping: FieldMapping, purpose: Purpose
    ) -> Reading:
        known = self._schemas.get(name) or self._inherited()
        schema = inference.infer(known, documents, mapping, purpose)
        if schema != known and len(documents.records) > 1:
            # Find the record that shows something new, so that it holds from there on.
            first, second = (self._read(x, name, mapping, purpose) for x in documents.halves())
            return Reading(
                first.events + second.events,
                [*first.accepted, *second.accepted],
                first.refusals + second.refusals,
            )
        projection = project(documents, mapping, schema, purpose)
        if schema != known and not projection.faults:
            self._adopt(name, schema)
        ignored = (
            [str(x) for x in documents.parsed if type(x) is Ignored] if projection.faults else []
        )
        for doubt in (*projection.doubts, *ignored):
            self.watch.warn_once(doubt)
        if self.watch.active and purpose is Purpose.EVENTS:
            read = [x for row, x in enumerate(documents.parsed) if row not in projection.faults]
            self.watch.see(projection.events, read, schema)
        return _reading(documents, projection)

    def _schema_of(self, file: InputFile, mapping: FieldMapping) -> Schema:
        schema = self._inherited()
        if file.table:
            # Spreadsheets write semicolons where the comma is the decimal mark.
            likely_decimal = None if file.table.delimiter == ";" else "."
            schema = replace(
                schema, text=(), separator=None, table=True, likely_decimal=likely_decimal
            )
        elif schema.text == OWN_TEXT:
            schema = replace(schema, text=())
        if self._one_separator and self._schemas:
            schema = replace(schema, separator=[*self._schemas.values()][-1].separator)
        sample = parse(
            file.sample[1:] if inference.starts_with_units(file) else file.sample, mapping
        )
        return inference.infer(schema, sample, mapping, Purpose.EVENTS, is_sample=True)

    def _inherited(self) -> Schema:
        """Return what a new input takes from the last, so that a topic reads like its history."""
        schemas = list(self._schemas.values())
        last = next((schema for schema in reversed(schemas) if not schema.table), Schema())
        legacy = any(schema.legacy for schema in schemas)
        length = next((schema.vector_length for schema in schemas if schema.vector_length), None)
        return Schema(last.text, separator=last.separator, vector_length=length, legacy=legacy)

    def _adopt(self, name: str, schema: Schema) -> None:
        inference.announce(self._schemas.get(name, Schema()), schema)
        self._schemas[name] = schema


def _reading(documents: Documents, projection: Projection) -> Reading:
    records, (events, faults, _) = documents.records, projection
    if not faults:
        return Reading(events, records, [])
    accepted = [record for row, record in enumerate(records) if row not in faults]
    refused = [row for row in sorted(faults) if type(documents.parsed[row]) is not Ignored]
    return Reading(events, accepted, [(records[row], faults[row]) for row in refused])
