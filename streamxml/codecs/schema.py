"""What an input has shown of itself: where an event's parts are, and how they are spelled."""

import enum
import functools
from collections import defaultdict
from typing import Any

import msgspec

from streamxml.codecs import fields
from streamxml.codecs.documents import Documents
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.event import Event

OWN_TEXT = ("text",)
NOTE_NAMES = ("description", "message")
"""Among items that have `text`, these are a remark on feedback."""
TOPICS = ""
"""The name of the one schema that a process's topics share."""
CACHED_CHARS = 2000
_OPTIONAL_NAMES = tuple(name for name in Event.__struct_fields__ if name != "tenant")


class Purpose(enum.Enum):
    """What records are read as."""

    EVENTS = enum.auto()
    FEEDBACK = enum.auto()
    """They are from a feedback topic."""
    QUESTIONS = enum.auto()
    """Each must be an item, in the inputs' names or else in streamxml's own."""


class Schema(msgspec.Struct, frozen=True, omit_defaults=True):
    """Each part is inferred once and never changes. A flag overrules it."""

    text: tuple[str, ...] = ()
    """The text fields of the first item."""
    labels: str | None = None
    """The labels field of the first labelled item."""
    has_items: bool = False
    separator: str | None = None
    table: bool = False
    """Whether every value is a string. Dates and decimals are inferred only for a table."""
    date_order: str | None = None
    day_numbers: bool | None = None
    """Whether times are a spreadsheet's count of days."""
    decimal: str | None = None
    likely_decimal: str | None = None
    """The mark to assume until a number shows one."""
    indicators: bool | None = None
    """Whether several labels fields hold 0 and 1, as opposed to labels."""
    whole_labels: bool = False
    """Whether a table's labels are all whole numbers, so that `3.0` is `3`."""
    label_words: tuple[str, ...] = ()
    """Words for a missing value that are labels in this file, such as `NA`."""
    vector_length: int | None = None
    legacy: bool = False
    """Whether release 0.1.0 began this state, whose records must go on reading as they did."""


class Layout(msgspec.Struct, frozen=True):
    """The paths of an event's parts, in records that have one set of field names."""

    text: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    id: str | None = None
    time: str | None = None
    vector: str | None = None
    tenant: str | None = None
    optional: tuple[str, ...] = ()
    """Which other fields of an `Event` are present."""
    named_features: bool = False
    """Whether flags name the features, as opposed to their being in one object."""
    own_names: bool = False
    """Whether the record is in streamxml's names. Elsewhere `rejected` may mean anything."""
    doubt: str | None = None
    """A warning of a field that is left out here, and would be read in another input."""

    @property
    def paths(self) -> tuple[str, ...]:
        single = filter(None, (self.id, self.time, self.vector, self.tenant))
        return (*self.text, *self.features, *self.labels, *single, *self.optional)

    @property
    def has_content(self) -> bool:
        return bool(self.text or self.features or self.vector)


def rows_by_layout(
    documents: Documents, mapping: FieldMapping, schema: Schema, purpose: Purpose
) -> tuple[dict[Layout, list[int]], dict[int, str]]:
    """Return the rows that have each layout, and the reason for each row that has none."""
    groups: dict[Layout, list[int]] = defaultdict(list)
    faults = dict(documents.faults)
    for names, rows in documents.rows_by_names.items():
        is_small = len("".join(names)) + len(names) < CACHED_CHARS
        find = layout_of if is_small else layout_of.__wrapped__
        try:
            groups[find(names, mapping, schema, purpose)] += rows
        except InputError as error:
            faults |= dict.fromkeys(rows, str(error))
    return {layout: sorted(rows) for layout, rows in groups.items()}, faults


@functools.lru_cache(maxsize=256)
def layout_of(
    names: tuple[str, ...], mapping: FieldMapping, schema: Schema, purpose: Purpose
) -> Layout:
    """Return how to read a record with these fields, or raise InputError if that is in doubt."""
    named = set(map(fields.fold, mapping.paths))
    free = [name for name in names if fields.fold(name) not in named]
    own_labels: tuple[str, ...] = ("labels",) if "labels" in names else ()
    if purpose is Purpose.QUESTIONS:
        labels = () if mapping.labels else own_labels
    else:
        labels = _labels_fields(names, free, mapping, schema)

    text = fields.present(mapping.text, names)
    features = named_features = fields.present(mapping.features, names)
    if not mapping.names_content or (purpose is Purpose.QUESTIONS and not (text or features)):
        text = _text_fields(names, labels, schema)
    if not (features or schema.table) and (
        purpose is Purpose.QUESTIONS or not mapping.names_content
    ):
        features = tuple(fields.matching(names, ("features",))[:1])

    vector = next(iter(fields.present(filter(None, [mapping.vector]), names)), None)

    doubt = None if labels or purpose is Purpose.QUESTIONS else _other_labels(free, mapping, schema)
    is_verdict = bool(own_labels) or "rejected" in names
    if purpose is Purpose.FEEDBACK and not _is_whole_item(text, features, mapping, schema):
        if labels or is_verdict:
            text, features, vector = (), (), None
    elif purpose is Purpose.EVENTS and is_verdict and _is_other_text(text, mapping, schema):
        doubt, text = _note_on_feedback(text, schema), ()

    # Feedback may be in the documented form, whatever names the items have.
    is_item = bool(text or features or vector)
    labels = labels or (() if is_item else own_labels)
    time_names = fields.TIME_NAMES if schema.table else ("ts",)
    is_own = schema.table or (labels in ((), ("labels",)) and text in ((), OWN_TEXT))
    return Layout(
        text=text,
        features=features,
        labels=labels,
        id=_named_or_recognised(mapping.id, names, free, fields.ID_NAMES, is_item),
        time=_named_or_recognised(mapping.time, names, free, time_names, is_item),
        vector=vector,
        tenant=_tenant_field(mapping.tenant, names, is_item and purpose is not Purpose.QUESTIONS),
        optional=tuple(x for x in _OPTIONAL_NAMES if x in free and x not in labels),
        named_features=bool(named_features),
        own_names=is_own and set(mapping.paths) <= {mapping.tenant},
        doubt=doubt,
    )


def _labels_fields(
    names: tuple[str, ...], free: list[str], mapping: FieldMapping, schema: Schema
) -> tuple[str, ...]:
    if mapping.labels:
        found = fields.present(mapping.label_fields, names)
        return (*found, *(other for name in found for other in fields.repeats(name, names)))
    first = _recognised_labels(free, schema)
    others = fields.numbered_labels(free, first) if schema.table and not schema.legacy else []
    return (first, *others) if first else tuple(others)


def _recognised_labels(names: list[str], schema: Schema) -> str | None:
    for name in ("labels", schema.labels):
        if name in names and not (schema.table and name != "labels"):
            return name
    if schema.labels and not schema.table:
        return next(iter(fields.matching(names, (fields.fold(schema.labels),))), None)
    found = fields.guess_labels(names)
    if found or schema.labels or schema.legacy:
        return found
    # The names that spaCy and Prodigy use.
    return "cats" if "cats" in names else "accept" if {"accept", "answer"} <= {*names} else None


def _other_labels(names: list[str], mapping: FieldMapping, schema: Schema) -> str | None:
    """An input has one labels field. In an item without it, `tags` is whatever its sender means."""
    others = fields.matching(names, fields.LABEL_NAMES)
    if mapping.labels or not others:
        return None
    return (
        f"reading items that have {fields.listed(others)} as unlabelled: this input's labels are "
        f"in {schema.labels!r}. Name every field that holds labels with --labels-field"
    )


def _text_fields(
    names: tuple[str, ...], labels: tuple[str, ...], schema: Schema
) -> tuple[str, ...]:
    """Return every recognised text field, or `text` alone in streamxml's own names."""
    is_own = schema.text == OWN_TEXT or (not schema.text and labels in ((), ("labels",)))
    if is_own and not schema.table and ("text" in names or "features" in names):
        return OWN_TEXT if "text" in names else ()
    usual = fields.TABLE_TEXT_NAMES if schema.table and not schema.legacy else fields.TEXT_NAMES
    return tuple(name for name in fields.matching(names, usual) if name not in labels)


def _is_other_text(text: tuple[str, ...], mapping: FieldMapping, schema: Schema) -> bool:
    """Whether the input's items have `text`, and this record has other text fields instead."""
    is_own = schema.text == OWN_TEXT and not mapping.names_content
    return is_own and bool(text) and "text" not in map(fields.fold, text)


def _note_on_feedback(text: tuple[str, ...], schema: Schema) -> str:
    """Return the warning for labels beside a note, among items that have `text`.

    Raises InputError for `{"title", "labels"}`, which is as likely to be an item.
    """
    advice = "name every field of text with --text-field"
    if not (schema.legacy or len(fields.matching(text, NOTE_NAMES)) == len(text)):
        raise InputError(
            f"this input's text is in 'text', and the record has {fields.listed(text)} instead, "
            f"so it could be an item or feedback: {advice}"
        )
    return (
        f"reading labelled records that have {fields.listed(text)} as feedback: this input's text "
        f"is in 'text'. If they are items, {advice}"
    )


def _is_whole_item(
    text: tuple[str, ...], features: tuple[str, ...], mapping: FieldMapping, schema: Schema
) -> bool:
    """Whether a record has all that an item has, as opposed to a field or two of one."""
    if mapping.names_content:
        return bool(text) and text == mapping.text
    return bool(features) or set(text) >= set(schema.text or OWN_TEXT)


def _named_or_recognised(
    path: str | None,
    names: tuple[str, ...],
    free: list[str],
    usual_names: tuple[str, ...],
    is_item: bool,
) -> str | None:
    if path and (is_item or fields.present([path], names)):
        return path
    if usual_names[0] in names:
        return usual_names[0]
    return next(iter(fields.matching(free, usual_names)), None)


def _tenant_field(path: str | None, names: tuple[str, ...], is_item: bool) -> str | None:
    """Feedback and questions may say `tenant`, as predictions do, whatever the items say."""
    if path and not is_item and "tenant" in names and not fields.present([path], names):
        return "tenant"
    return path


def from_state(saved: dict[str, Any]) -> dict[str, Schema]:
    """Return each input's schema by its name. Release 0.1.0 saved one for all inputs."""
    if "text" not in saved:
        return msgspec.convert(saved.get("schemas", {}), dict[str, Schema])
    text = tuple(saved["text"])
    return {TOPICS: Schema(text, saved["labels"], bool(text), saved["separator"], legacy=True)}
