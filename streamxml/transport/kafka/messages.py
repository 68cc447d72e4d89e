"""Predictions and dead letters as Kafka records, made to fit their topics."""

from streamxml.events.record import Headers, Record
from streamxml.transport.base import MAX_KEY_BYTES
from streamxml.transport.kafka.client import Message

DEAD_LETTER_BYTES = 900_000
CARRIED_BYTES = 64_000
REASON_BYTES = 2000
HEADER_OVERHEAD_BYTES = 8
FRAME_BYTES = 256
"""Room for a batch's and a record's own fields, and for the header that says that it was cut."""

VALUE_HEADERS = (
    "__value_schema_id",  # Confluent's serialisers
    "__typeid__",  # Spring
    "__contenttypeid__",
    "__keytypeid__",
    "apicurio.value.",
    "ce_dataschema",  # CloudEvents
    "ce_datacontenttype",
    "content-type",
    "contenttype",
    "content-encoding",
    "content-length",
)
"""How the names of headers begin, in lower case, that say how to read the input's value."""


def prediction_headers(headers: Headers, limit: int) -> Headers:
    """Return those of an input's headers that hold for its prediction too, and fit beside it."""
    true = [header for header in headers if not header[0].lower().startswith(VALUE_HEADERS)]
    return _fitting(true, limit)


def value_room(limit: int) -> int:
    """Return the size of a value that fits a topic's `limit` beside any key and headers."""
    key, headers = min(MAX_KEY_BYTES, limit // 8), min(CARRIED_BYTES, limit // 4)
    return limit - limit // 100 - FRAME_BYTES - key - headers


def dead_letter(record: Record, reason: str, limit: int) -> Message:
    """Return the record with its source and reason, cut to a topic's `limit` in bytes."""
    key = record.key and record.key[: min(MAX_KEY_BYTES, limit // 8)]
    short_reason = reason.encode(errors="replace")[: min(REASON_BYTES, limit // 8)]
    headers = [
        *_fitting(record.headers or (), limit),
        ("streamxml.source", record.source.encode()),
        ("streamxml.reason", short_reason.decode(errors="ignore").encode()),
    ]
    # Compression makes random bytes a little longer, so a hundredth is left free.
    room = limit - limit // 100 - FRAME_BYTES - len(key or b"") - sum(map(_size, headers))
    room = max(min(room, DEAD_LETTER_BYTES), 0)
    value = record.value or b""
    if len(value) > room:
        headers.append(("streamxml.truncated-from", str(len(value)).encode()))
    return key, value[:room], headers


def _fitting(headers: Headers, limit: int) -> Headers:
    kept, room = [], min(CARRIED_BYTES, limit // 4)
    for header in headers:
        if (size := _size(header)) <= room:
            kept.append(header)
            room -= size
    return kept


def _size(header: tuple[str, bytes | None]) -> int:
    name, value = header
    return len(name.encode()) + len(value or b"") + HEADER_OVERHEAD_BYTES
