"""A file as release 0.1.0 decoded and cut it, to find the line at which its position stands.

That position counts records, and its checksum covers them as converted to JSON. Today the same
file may be cut into other records, and the checksum covers its own bytes. Lines are what the two
have in common. Nothing here may follow a change in how files are read.
"""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, islice

import msgspec
from crc32c import crc32c
from msgspec.structs import replace

from streamxml.codecs import fields
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.files import Rows, json_array, legacy_table, parquet, streams
from streamxml.files.legacy_table import Cut
from streamxml.files.reading import LINE_READERS, find_format

log = logging.getLogger(__name__)

_FAULTS = (InputError, *streams.READ_ERRORS)
_WIDE_ENCODINGS = {
    "utf-32": re.compile(b"\xff\xfe\0\0|\0\0\xfe\xff"),
    "utf-16": re.compile(b"\xff\xfe(?:.[\0-\x1f]|.{0,400}\n\0)|\xfe\xff", re.DOTALL),
    "utf-16-le": re.compile(b"(?:[^\0]\0){3}"),
    "utf-16-be": re.compile(b"(?:\0[^\0]){3}"),
}


def last_line_read(path: str, mapping: FieldMapping, count: int, identity: str) -> int | None:
    """Return the line after which to go on, or None if the position is not that release's.

    Rows that an unclosed quote took in at the end were never read, so they are still to come.
    """
    for encoding in _encodings(path, mapping):
        checksum = 0
        broken: list[str] = []
        with suppress(*_FAULTS), ExitStack() as stack:
            records = _cut(path, replace(mapping, encoding=encoding), count, stack)
            for number, record in enumerate(islice(records, count), 1):
                if number == count and identity in _checksums(record, checksum):
                    _warn_of(broken, path)
                    return _end_of(record, mapping)
                checksum = crc32c(record.value, checksum)
                if record.is_broken and record.last_line > record.first_line:
                    broken.append(f"{record.first_line} to {record.last_line}")
    return None


def with_its_header(path: str, mapping: FieldMapping) -> FieldMapping | None:
    """Return a mapping that keeps a header which today is taken for data, if there is one.

    That is a row with one known name under a full row, unless a flag gives the name.
    """
    with suppress(*_FAULTS), ExitStack() as stack:
        found, head = find_format(_decode(path, mapping, stack), mapping)
        header = legacy_table.find_header(head, mapping)
        text = fields.matching(header.names, legacy_table.TEXT_NAMES)
        if found == "csv" and text and header.recognised == 1 < header.line and not mapping.paths:
            log.warning(
                "%s: line %d stays the header, as release 0.1.0 took it. If it is a row of data, "
                "read the file again with --text-field, --labels-field and --skip-gaps",
                *(path, header.line),
            )
            return replace(mapping, text=(text[0].strip(),))
    return None


def _checksums(last: Cut, checksum: int) -> Iterator[str]:
    """Yield what the checksum may be. An unclosed quote also takes in the lines added since."""
    first, *others = last.value.split(b"\n") if last.is_broken else [last.value]
    for part in (first, *(b"\n" + line for line in others)):
        checksum = crc32c(part, checksum)
        yield f"{checksum:08x}"


def _end_of(last: Cut, mapping: FieldMapping) -> int:
    if json_array.wrapped_array(last.value, mapping, is_cut=False) is not None:
        return last.first_line - 1  # It was refused, with every item in it.
    return last.first_line if last.is_broken else last.last_line


def _warn_of(broken: list[str], path: str) -> None:
    if broken:
        log.warning(
            "%s: release 0.1.0 refused the lines %s for their quotes. To have them learned, "
            "mend them and add them at the end",
            *(path, fields.listed(broken)),
        )


def _cut(path: str, mapping: FieldMapping, count: int, stack: ExitStack) -> Iterator[Cut]:
    raw = streams.open_raw(path, stack)
    if raw.peek(len(parquet.MAGIC)).startswith(parquet.MAGIC):
        return _as_json(parquet.read_parquet(raw), converts=False)
    chunks = _decode(path, mapping, stack)
    found, head = find_format(chunks, mapping)
    chunks = chain([head], chunks)
    if found == "json":
        return _as_json(json_array.read_json(chunks), converts=False)
    if found == "csv":
        return legacy_table.cut(streams.split_lines(chunks), head, mapping, count)
    read = LINE_READERS.get(found, LINE_READERS["jsonl"])
    return _as_json(read(streams.split_lines(chunks)), converts=True)


def _as_json(batches: Iterable[Rows], converts: bool) -> Iterator[Cut]:
    for line, value, parsed in chain.from_iterable(batches):
        is_converted = converts and isinstance(parsed, dict)
        yield Cut(line, line, msgspec.json.encode(parsed) if is_converted else value)


def _decode(path: str, mapping: FieldMapping, stack: ExitStack) -> Iterator[bytes]:
    chunks = streams.read_chunks(streams.open_raw(path, stack), stack)
    return streams.to_utf8(chunks, mapping.encoding, is_file=True)


def _encodings(path: str, mapping: FieldMapping) -> list[str]:
    """Return those that the file may have been read in. The checksum tells which it was."""
    if mapping.encoding:
        return [mapping.encoding]
    with ExitStack() as stack:
        head = next(streams.read_chunks(streams.open_raw(path, stack), stack), b"")
    wide = [name for name, start in _WIDE_ENCODINGS.items() if start.match(head)]
    return wide[:1] or ["utf-8", "windows-1252"]
