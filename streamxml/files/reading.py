"""Read events from a file or a pipe in any format, which is told from the content."""

import io
import os
import re
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import NO_FLAGS, FieldMapping
from streamxml.errors import InputError
from streamxml.events.event import EventBatch
from streamxml.events.record import InputFile, Record, Table
from streamxml.files import (
    Rows,
    arff,
    delimited,
    json_array,
    lines,
    parquet,
    streams,
    table,
    workbook,
)

FilePath = str | os.PathLike[str]
OnProgress = Callable[[int], None]

SAMPLE_RECORDS = 1000
SAMPLE_BYTES = 2**20
"""A file's schema is inferred from about this much of its start."""
MOST_RECORDS = 6000
_GATHERED_RECORDS, _LONG_RECORD_BYTES = 3000, 1024

LINE_READERS = {
    "jsonl": lines.read_jsonl,
    "libsvm": lines.read_libsvm,
    "fasttext": lines.read_fasttext,
    "vw": lines.read_vw,
    "text": lines.read_text,
}
_JSON_DOCUMENT = re.compile(rb"\s*(?:\[\s*\{|\{[ \t\r]*\n\s*\")")
_JSON_LINE = re.compile(rb"\s*\{\s*\"")


class _Contents(NamedTuple):
    batches: Iterator[Rows]
    table: Table | None = None
    own_names: bool = False


def display_name(path: FilePath) -> str:
    return "stdin" if path == "-" else os.fsencode(path).decode(errors="replace")


def full_name(path: FilePath) -> str:
    """Return the name of a file in a saved state."""
    return "-" if path == "-" else display_name(Path(path).resolve())


def read_records(
    path: FilePath,
    mapping: FieldMapping | None = None,
    on_progress: OnProgress | None = None,
    name: str = "",
) -> Generator[list[Record], None, None]:
    """Yield batches of records for `Reader(mapping)`. `-` is standard input.

    Memory is constant, and a batch from a pipe holds whatever has arrived. A faulty row becomes a
    record that the reader refuses. A fault of the whole file raises InputError.
    `on_progress` is told how many bytes of a file have been read. Sources bear `name`, if given.
    """
    name = name or display_name(path)

    def records(rows: Rows, file: InputFile | None) -> list[Record]:
        return [
            Record(line, f"{name}:{line}", value, None, None, None, parsed, file)
            for line, value, parsed in rows
        ]

    try:
        with ExitStack() as stack:
            raw = streams.open_raw(os.fspath(path), stack)
            contents = _open(raw, mapping or NO_FLAGS, stack)
            batches = _gathered(contents.batches, waits=raw.seekable())
            first = next(batches)
            sample = records(first[:SAMPLE_RECORDS], None)
            file = InputFile(full_name(path), sample, contents.table, contents.own_names)
            for rows in chain([first], batches):
                for start in range(0, len(rows), MOST_RECORDS):
                    yield records(rows[start : start + MOST_RECORDS], file)
                if on_progress and raw.seekable():
                    on_progress(raw.tell())
    except (InputError, *streams.READ_ERRORS) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{name}: {reason}") from None


def read_file(
    path: FilePath,
    reader: Reader | None = None,
    on_progress: OnProgress | None = None,
    on_refusal: Callable[[InputError], None] | None = None,
) -> Iterator[EventBatch]:
    """Yield batches of events. A refused record raises InputError, unless `on_refusal` takes it."""
    reader = reader or Reader()
    for records in read_records(path, reader.mapping, on_progress):
        events, _, refusals = reader.read(records)
        for record, reason in refusals:
            refusal = InputError(f"{record.source}: {reason}")
            if on_refusal is None:
                raise refusal
            on_refusal(refusal)
        if events:
            yield events
    reader.watch.finish()


def _gathered(batches: Iterator[Rows], waits: bool) -> Iterator[Rows]:
    """Yield a first batch that holds the sample, and then short records a few thousand at a time.

    A model's pipeline fills and drains for each. Unless it `waits`, rows go on as they arrive.
    """
    gathered: Rows = []
    size, has_sample = 0, False
    try:
        for rows in filter(None, batches):
            gathered += rows
            size += sum([len(value) for _, value, _ in rows])
            are_long = has_sample and size > _LONG_RECORD_BYTES * len(gathered)
            if len(gathered) >= _GATHERED_RECORDS or size > SAMPLE_BYTES or are_long or not waits:
                yield gathered
                gathered, size, has_sample = [], 0, True
    except (InputError, *streams.READ_ERRORS):
        yield gathered  # The rows before a fault are read first.
        raise
    yield gathered


def _open(raw: io.BufferedReader, mapping: FieldMapping, stack: ExitStack) -> _Contents:
    magic = raw.peek(len(parquet.MAGIC))
    if mapping.format == "parquet" or magic.startswith(parquet.MAGIC):
        return _Contents(parquet.read_parquet(raw))
    if magic.startswith(streams.ZIP_MAGIC) or mapping.format == "xlsx":
        if not raw.seekable():
            raise InputError(
                "a workbook or a zip archive cannot be read from a pipe: name the file"
            )
        if workbook.is_workbook(zipfile.ZipFile(raw)):
            header, batches = workbook.read_workbook(raw, mapping)
            return _Contents(batches, header)
        raw.seek(0)
    chunks = streams.to_utf8(streams.read_chunks(raw, stack), mapping.encoding, raw.seekable())
    found, head = find_format(chunks, mapping)
    if found == "json" or (found == "jsonl" and not mapping.format):
        is_cut = found == "json" or b"\n" not in head.strip()
        if (start := json_array.wrapped_array(head, mapping, is_cut)) is not None:
            return _Contents(json_array.read_wrapped(head, start, chunks, mapping))
    chunks = chain([head], chunks)
    if found == "json":
        return _Contents(json_array.read_json(chunks))
    blocks = streams.split_lines(chunks)
    if found == "csv":
        header, batches = delimited.read_delimited(blocks, head.split(b"\n"), mapping)
        return _Contents(batches, header)
    if found == "arff":
        return _Contents(arff.read_arff(blocks, mapping), own_names=True)
    return _Contents(LINE_READERS[found](blocks), own_names=found != "jsonl")


def find_format(chunks: Iterator[bytes], mapping: FieldMapping) -> tuple[str, bytes]:
    """Return the format of a text, and the bytes that were taken from `chunks` to tell."""
    head, found = b"", None
    for chunk in chunks:
        head += chunk
        found = _detect(head, mapping)
        if found or head.count(b"\n") > table.HEADER_LINES or len(head) > streams.CHUNK_BYTES:
            break
    return found or mapping.format or _detect(head + b"\n", mapping) or _last_resort(head), head


def _detect(head: bytes, mapping: FieldMapping) -> str | None:
    """Name the format, or return None if it takes more of the file to tell."""
    whole_lines = head.split(b"\n")[:-1]
    sample = [line for line in whole_lines if line.strip() and not line.startswith(b"#")]
    sample = sample[: table.HEADER_LINES]
    if mapping.format == "csv" or (mapping.no_header and not mapping.format):
        return "csv" if delimited.find_header(whole_lines, mapping).recognised else None
    if mapping.format:
        return mapping.format
    if _JSON_DOCUMENT.match(head):
        return "json"
    if _JSON_LINE.match(head):
        return "jsonl"
    if _JSON_DOCUMENT.match(head.partition(b"\n")[2]) and head.startswith((b"`", b"/", b"#")):
        return "json"  # Under a code fence or a comment, which its reader will point out.
    if arff.START.match(head):
        return "arff"
    if not sample:
        return None
    if lines.XC_HEADER.fullmatch(sample[0]) or lines.LIBSVM_ROW.fullmatch(sample[0]):
        return "libsvm"
    if re.search(rb"(?:^|\s)" + lines.FASTTEXT_PREFIX.encode(), sample[0]):
        return "fasttext"
    if lines.VW_ROW.match(sample[0]):
        return "vw"
    if delimited.find_header(whole_lines, mapping).recognised:
        return "csv"
    return "jsonl" if any(map(_JSON_LINE.match, sample)) else None


def _last_resort(head: bytes) -> str:
    """Choose the reader whose refusal will say the most."""
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("this is an old or encrypted workbook: save it as plain xlsx or CSV")
    if b"\0" in head:
        raise InputError("this is not a text file, Parquet or xlsx, nor compressed in a known way")
    if b"".join(head.split()) == b"[]":
        return "json"
    if head.lstrip()[:1] in (b"{", b"[", b""):
        return "jsonl"
    if any(delimiter.encode() in head for delimiter in delimited.DELIMITERS):
        return "csv"
    raise InputError("the format is not recognised. For one item a line, use --format text")
