"""Turn a record's bytes into an Event."""

import logging
from collections.abc import Sequence
from typing import Any

from streamxml.codecs import convert, fields
from streamxml.codecs.payload import FRAME_BYTES, Converted, is_framed, parse_object
from streamxml.codecs.plain import Message, PlainReader
from streamxml.codecs.settings import FieldMapping
from streamxml.codecs.values import LabelSplitter
from streamxml.codecs.watch import Watch
from streamxml.errors import InputError
from streamxml.events.event import Event

log = logging.getLogger(__name__)


def key_id(key: bytes) -> str:
    """Return the id that a record's key stands for. A binary key is written in hexadecimal."""
    try:
        text = (key[FRAME_BYTES:] if is_framed(key) else key).decode()
    except UnicodeDecodeError:
        return key.hex()
    return text if text.isprintable() else key.hex()


def _named_features(record: dict[str, Any], paths: tuple[str, ...]) -> dict[str, Any] | None:
    """Each feature is named by its path, but those under `features` keep their own names."""
    found = {path: value for path in paths if (value := fields.lookup(record, path)) is not None}
    if isinstance(found.get("features"), dict):
        return dict(found.pop("features"), **found)
    return found or None


class Decoder:
    """Reads the records of one stream, and remembers which fields it recognised in them.

    Args:
        mapping: Where the parts of an event are.
        expect_labels: Whether to warn of a stream that has none.
    """

    def __init__(self, mapping: FieldMapping | None = None, *, expect_labels: bool = True) -> None:
        self.mapping = mapping or FieldMapping()
        self._own_names = not self.mapping.paths
        self.watch = Watch(self.mapping, expect_labels)
        self._plain = PlainReader()
        self._splitter = LabelSplitter(self.mapping.label_separator)
        self._text_fields: list[str] = []
        self._labels_field: str | None = None
        self._tries_plain = self._own_names
        """Whether the next record is likely enough to suit the fast path."""
        self._native = False
        """Whether the stream has shown both content and labels under streamxml's own names."""

    def state(self) -> dict[str, Any]:
        """Return what has been recognised so far, as JSON data."""
        return {
            "text": list(self._text_fields),
            "labels": self._labels_field,
            "separator": self._splitter.separator,
            "named": [*self.mapping.text, *self.mapping.features],
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Continue from `state`, so that later records read as they would have without a stop."""
        self._text_fields = list(state.get("text", ()))
        self._labels_field = state.get("labels")
        self._splitter.separator = self.mapping.label_separator or state.get("separator")
        self._native, self._tries_plain, self._plain = False, self._own_names, PlainReader()
        if state.get("named") and not self.mapping.names_content:
            log.warning(
                "the model was given the fields %s, and now no --text-field or --feature-field",
                fields.listed(state["named"]),
            )

    def decode(
        self,
        value: bytes,
        key: bytes | None = None,
        timestamp: float | None = None,
        source: str = "",
    ) -> Event:
        """Return the event in a record, or raise InputError with the reason that it has none."""
        event = self._plain.read(value) if self._tries_plain else None
        if event is None:
            event = self._general(value, keyed=bool(key))
        elif not self._native and not isinstance(value, Converted):
            self._remember(event, ["text"], "labels")
        if event.id is None:
            event.id = convert.to_id(key_id(key)) if key else source
        if event.ts is None:
            event.ts = timestamp
        event.source = source
        if self.watch.active:
            self.watch.see(event, value)
        return event

    def decode_items(self, records: Sequence[Message]) -> list[Event] | None:
        """Do as `decode` would for each record, faster. Return None if any needs its care."""
        settled = self._tries_plain and self._native and not self.watch.active
        return self._plain.read_items(records) if settled else None

    def for_questions(self) -> "Decoder":
        """Return a decoder that reads as this one does now, and leaves it unchanged."""
        other = Decoder(self.mapping, expect_labels=False)
        other.restore(self.state())
        return other

    def decode_question(self, value: bytes, source: str) -> Event:
        """Read an item to predict for, in the stream's fields or else in streamxml's own."""
        try:
            event = self.decode(value, source=source)
        except InputError:
            if self._own_names or not {"text", "features"}.intersection(parse_object(value)):
                raise
            event = Decoder().decode(value, source=source)
        if not event.has_content:
            raise InputError("the event has no text or features to predict from")
        return event

    def _general(self, value: bytes, keyed: bool) -> Event:
        mapping, record = self.mapping, parse_object(value)
        shape = fields.shape_of(record)
        labels_field = mapping.labels or self._find_labels(record)
        labels = fields.lookup(record, labels_field) if labels_field else None
        if mapping.names_content:
            text = {path: fields.lookup(record, path) for path in mapping.text}
            features = _named_features(record, mapping.features)
        else:
            text = {name: record.get(name) for name in self._find_text(record, shape, labels_field)}
            features = record.get(shape.features)
        id = fields.lookup(record, mapping.id) if mapping.id else record.get(shape.id)
        time = fields.lookup(record, mapping.time) if mapping.time else record.get(shape.ts)
        # A record that is refused must not settle the stream's separator.
        splitter = self._splitter if self._splitter.separator else LabelSplitter(None)
        event = Event(
            id=convert.to_id(id),
            text=convert.to_text(text),
            features=convert.to_features(features),
            labels=convert.to_labels(labels_field or "labels", labels, splitter),
            ts=convert.to_time(time, mapping.date_order),
        )
        # In someone else's schema, `rejected: true` means something else.
        ours = self._own_names and labels_field in (None, "labels") and list(text) in ([], ["text"])
        for name in shape.lists:
            if name != labels_field and (ours or type(record[name]) is list):
                setattr(event, name, convert.to_labels(name, record[name], splitter))
        if "partial" in record:
            event.partial = convert.to_partial(record["partial"], strict=ours)
        if not event.has_content:
            self._check_feedback(event, record, keyed)
        self._splitter = splitter
        if not isinstance(value, Converted):
            self._remember(event, list(text), labels_field)
        self._tries_plain = ours or (self._own_names and not self._text_fields)
        if ours and self._native:
            self._plain.widen(record, event)
        return event

    def _find_labels(self, record: dict[str, Any]) -> str | None:
        if "labels" in record:
            return "labels"
        if self._labels_field is None:
            return fields.guess_labels(set(record).difference(self.mapping.paths))
        return self._labels_field

    def _find_text(
        self, record: dict[str, Any], shape: fields.Shape, labels_field: str | None
    ) -> list[str]:
        """Recognise text fields, except in a record that keeps to streamxml's own names."""
        native = self._text_fields == ["text"]
        if "text" in record or "features" in record:
            if native or (not self._text_fields and labels_field in (None, "labels")):
                return ["text"]
        elif native and ("labels" in record or "rejected" in record):
            return []
        return [
            name for name in shape.text if name != labels_field and isinstance(record[name], str)
        ]

    def _check_feedback(self, event: Event, record: dict[str, Any], keyed: bool) -> None:
        if event.labels is None and event.rejected:
            event.labels, event.partial = [], True
        if event.labels is None or (event.id is None and not keyed):
            missing = "labels" if event.labels is None else "id to join its labels by"
            raise InputError(
                f"the record has no text or features, and no {missing}. Its fields are "
                f"{fields.listed(fields.leaf_paths(record))}: see --text-field and --feature-field"
            )

    def _remember(self, event: Event, text: list[str], labels_field: str | None) -> None:
        if text and event.has_content and not self._text_fields:
            self._text_fields = text
            if text != ["text"] and not self.mapping.names_content:
                log.info("reading text from %s (--text-field changes that)", fields.listed(text))
        settles = event.labels is not None and labels_field != self._labels_field
        if settles and labels_field == "labels" and not event.has_content:
            # Feedback may use our name for labels while the items have one of their own.
            settles = self._labels_field is None and self._text_fields == ["text"]
        if settles:
            self._labels_field = labels_field
            if labels_field != "labels" and not self.mapping.labels:
                log.info("reading labels from %r (--labels-field changes that)", labels_field)
        self._native = self._labels_field == "labels" and self._text_fields == ["text"]
