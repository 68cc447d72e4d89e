"""What an input has shown of itself: where an event's parts are, and how they are spelled."""

import enum
import functools
from collections import defaultdict
from typing import Any

import msgspec

from streamxml.codecs import fields
from streamxml.codecs.documents import Documents
from streamxml.codecs.settings import NO_FLAGS, FieldMapping
from streamxml.errors import InputError
from streamxml.events.event import Event

OWN_TEXT = ("text",)
TOPICS = ""
"""The name of the one schema that a process's topics share."""
CACHED_CHARS = 2000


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
    """Whether every value is a string. The next four parts are inferred only for a table."""
    date_order: str | None = None
    day_numbers: bool | None = None
    """Whether times are a spreadsheet's count of days."""
    decimal: str | None = None
    likely_decimal: str | None = None
    """The mark to assume until a number shows one."""
    legacy: bool = False
    """Whether release 0.1.0 began this state, whose records must go on reading as they did."""


class Layout(msgspec.Struct, frozen=True):
    """The paths of an event's parts, in records that have one set of field names."""

    text: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    labels: str | None = None
    id: str | None = None
    time: str | None = None
    optional: tuple[str, ...] = ()
    """Which other fields of an `Event` are present."""
    named_content: bool = False
    """Whether flags name the text and features, as opposed to their being recognised."""
    own_names: bool = False
    """Whether the record is in streamxml's names. Elsewhere `rejected` may mean anything."""

    @property
    def has_content(self) -> bool:
        return bool(self.text or self.features)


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
    return groups, faults


@functools.lru_cache(maxsize=256)
def layout_of(
    names: tuple[str, ...], mapping: FieldMapping, schema: Schema, purpose: Purpose
) -> Layout:
    """Return how to read a record with these fields, or raise InputError if that is in doubt."""
    named = set(map(fields.fold, mapping.paths))
    free = [name for name in names if fields.fold(name) not in named]
    if purpose is Purpose.QUESTIONS:
        labels = "labels" if "labels" in free else None
    else:
        labels = _labels_field(names, free, mapping, schema)

    if mapping.names_content:
        text = fields.present(mapping.text, names)
        features = fields.present(mapping.features, names)
    else:
        text = _text_fields(names, labels, schema)
        features = () if schema.table else tuple(fields.matching(names, ("features",))[:1])

    if purpose is Purpose.QUESTIONS:
        if mapping.names_content and not (text or features):
            return layout_of(names, NO_FLAGS, schema, purpose)
    elif purpose is Purpose.FEEDBACK and not _is_whole_item(text, features, mapping, schema):
        if labels or "labels" in names or "rejected" in names:
            text = features = ()
    elif schema.text == OWN_TEXT and not mapping.names_content:
        _check_text_is_own(text, names)

    # Feedback may be in the documented form, whatever names the items have.
    is_item = bool(text or features)
    if not (is_item or labels) and "labels" in names:
        labels = "labels"
    time_names = fields.TIME_NAMES if schema.table else ("ts",)
    is_own = schema.table or (labels in (None, "labels") and text in ((), OWN_TEXT))
    return Layout(
        text=text,
        features=features,
        labels=labels,
        id=_named_or_recognised(mapping.id, names, free, fields.ID_NAMES, is_item),
        time=_named_or_recognised(mapping.time, names, free, time_names, is_item),
        optional=tuple(name for name in Event.__struct_fields__ if name in free and name != labels),
        named_content=mapping.names_content,
        own_names=is_own and not mapping.paths,
    )


def _labels_field(
    names: tuple[str, ...], free: list[str], mapping: FieldMapping, schema: Schema
) -> str | None:
    if mapping.labels:
        return mapping.labels if fields.present([mapping.labels], names) else None
    for name in ("labels", schema.labels):
        if name in free:
            return name
    found = fields.guess_labels(free)
    if found and schema.labels and fields.fold(found) != fields.fold(schema.labels):
        if schema.legacy:
            return None
        raise InputError(
            f"this input's labels are in {schema.labels!r}, and the record has {found!r} instead: "
            "say which holds labels with --labels-field"
        )
    return found


def _text_fields(names: tuple[str, ...], labels: str | None, schema: Schema) -> tuple[str, ...]:
    """Return every recognised text field, or `text` alone in streamxml's own names."""
    is_own = schema.text == OWN_TEXT or (not schema.text and labels in (None, "labels"))
    if is_own and not schema.table and ("text" in names or "features" in names):
        return OWN_TEXT if "text" in names else ()
    return tuple(name for name in fields.matching(names, fields.TEXT_NAMES) if name != labels)


def _check_text_is_own(text: tuple[str, ...], names: tuple[str, ...]) -> None:
    """Among events in our own names, `{"title", "labels"}` could be an item or noted feedback."""
    if text and "text" not in map(fields.fold, text) and ("labels" in names or "rejected" in names):
        raise InputError(
            f"this input's text is in 'text', and the record has {fields.listed(text)} instead, "
            "so it could be an item or feedback: name every field of text with --text-field"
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


def from_state(saved: dict[str, Any]) -> dict[str, Schema]:
    """Return each input's schema by its name. Release 0.1.0 saved one for all inputs."""
    if "text" not in saved:
        return msgspec.convert(saved.get("schemas", {}), dict[str, Schema])
    text = tuple(saved["text"])
    return {TOPICS: Schema(text, saved["labels"], bool(text), saved["separator"], legacy=True)}
