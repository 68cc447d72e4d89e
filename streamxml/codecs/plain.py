"""The fast path: common records, which msgspec checks alone.

Whatever it accepts, the decoder's general path would read the same, at several times the cost.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Protocol

import msgspec
from msgspec import Meta

from streamxml.codecs import convert, fields
from streamxml.codecs.values import LAST_EPOCH_SECOND, datetime_seconds
from streamxml.events import limits
from streamxml.events.event import Event

MAX_IGNORED = 32

_BACKSLASH = ord("\\")
_MEANINGFUL = {"id", "text", "features", "labels", "ts", "partial", *fields.LIST_FIELDS}
_Name = Annotated[str, Meta(min_length=1, max_length=limits.MAX_NAME_CHARS)]
_Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Seconds = Annotated[float, Meta(gt=-LAST_EPOCH_SECOND, lt=LAST_EPOCH_SECOND)]
_Scalar = str | int | float | bool | None
_Shallow = _Scalar | list[_Scalar] | dict[str, _Scalar]


class _Plain(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    id: _Name | _Integer | None = None
    text: Annotated[str, Meta(max_length=limits.MAX_TEXT_CHARS)] | None = None
    features: Annotated[dict[_Name, float], Meta(max_length=limits.MAX_FEATURES)] | None = None
    labels: Annotated[list[_Name], Meta(max_length=limits.MAX_LABELS)] | None = None
    ts: _Seconds | datetime | None = None


_LOOSE_FIELDS = [
    ("features", dict[str, _Shallow] | None, None),
    ("labels", Annotated[list[_Name | _Integer], Meta(max_length=limits.MAX_LABELS)] | None, None),
]
"""With categories and integer labels, which take a little work after msgspec's."""
_decode_plain = msgspec.json.Decoder(_Plain).decode


class Message(Protocol):
    value: bytes | None
    key: bytes | None
    timestamp: float | None
    source: str


def _has_nul(json: bytes) -> bool:
    return _BACKSLASH in json and b"\\u0000" in json  # One byte is much the faster search.


class PlainReader:
    def __init__(self) -> None:
        self._decode = _decode_plain
        self._ignored: list[str] = []
        self._loose = False

    def read(self, value: bytes) -> Event | None:
        """Return the event, or None if the record needs the general path."""
        if len(value) > limits.MAX_RECORD_BYTES or _has_nul(value):
            return None
        try:
            plain = self._decode(value)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        if plain.text is None and plain.features is None and None in (plain.id, plain.labels):
            return None
        event = Event(plain.id, plain.text, plain.features, plain.labels)
        if self._loose:
            event.features = convert.to_features(plain.features)
            event.labels = plain.labels and [f"{label}" for label in plain.labels]
        if (ts := plain.ts) is not None:
            event.ts = datetime_seconds(ts) if isinstance(ts, datetime) else ts
        return event

    def read_items(self, records: Sequence[Message]) -> list[Event] | None:
        """Read a whole batch, if each record is an item that needs no conversion."""
        values: list[Any] = [record.value for record in records]
        try:
            whole = b"".join(values)
            if self._loose or len(whole) > limits.MAX_RECORD_BYTES or _has_nul(whole):
                return None
            decoded = list(map(self._decode, values))
        except (msgspec.DecodeError, UnicodeDecodeError, TypeError):  # The last is a tombstone.
            return None
        events = []
        for plain, record in zip(decoded, records, strict=True):
            event = Event(plain.id, plain.text, plain.features, plain.labels)
            if event.text is None and event.features is None:
                return None
            if event.id is None:
                if record.key:
                    return None
                event.id = record.source
            if (ts := plain.ts) is None:
                event.ts = record.timestamp
            else:
                event.ts = datetime_seconds(ts) if isinstance(ts, datetime) else ts
            event.source = record.source
            events.append(event)
        return events

    def widen(self, record: dict[str, Any], event: Event) -> None:
        """From now on, accept records like this one, which the general path read as `event`."""
        before = len(self._ignored), self._loose
        as_sent = record.get("labels"), record.get("features")
        self._loose |= (event.labels, event.features) != as_sent
        for name in record:
            if name not in _MEANINGFUL and name not in self._ignored:
                self._ignore(name)
        if (len(self._ignored), self._loose) != before:
            extras = {f"extra{n}": name for n, name in enumerate(self._ignored)}
            members: list[Any] = [(member, _Shallow, None) for member in extras]
            members += _LOOSE_FIELDS if self._loose else []
            wider = msgspec.defstruct("Wider", members, bases=(_Plain,), rename=extras)
            self._decode = msgspec.json.Decoder(wider).decode  # type: ignore[assignment]

    def _ignore(self, name: str) -> None:
        """A stream's own extra field is passed over, but still checked to be sound."""
        spellable = name.isprintable() and '"' not in name and "\\" not in name
        if spellable and len(self._ignored) < MAX_IGNORED and fields.fold(name) not in _MEANINGFUL:
            self._ignored.append(name)
