"""The fast path: common records, which msgspec checks alone.

Whatever it accepts, the decoder's general path would read the same, at several times the cost.
"""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from streamxml.events import convert, fields, limits
from streamxml.events.schema import Event
from streamxml.events.values import LAST_EPOCH_SECOND, datetime_seconds

MAX_IGNORED = 32

_BACKSLASH = ord("\\")
_MEANINGFUL = {"id", "text", "features", "labels", "ts", "partial", *fields.LIST_FIELDS}
_Name = Annotated[str, Meta(min_length=1, max_length=limits.MAX_NAME_CHARS)]
_Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Seconds = Annotated[float, Meta(gt=-LAST_EPOCH_SECOND, lt=LAST_EPOCH_SECOND)]
_Scalar = str | int | float | bool | None
_Shallow = _Scalar | list[_Scalar] | dict[str, _Scalar]


class _Plain(msgspec.Struct, forbid_unknown_fields=True):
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


class PlainReader:
    def __init__(self) -> None:
        self._decode = _decode_plain
        self._ignored: list[str] = []
        self._loose = False

    def read(self, value: bytes) -> Event | None:
        """Return the event, or None if the record needs the general path."""
        # Looking for one byte is much the faster search.
        if len(value) > limits.MAX_RECORD_BYTES or (_BACKSLASH in value and b"\\u0000" in value):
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
