"""Read events from a file or a pipe in any format, which is told from the content."""

import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain

from streamxml.codecs.decoder import Decoder
from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError
from streamxml.events.event import Event, EventBatch
from streamxml.files import BATCH_RECORDS, Batch, json_array, lines, parquet, streams, table

OnProgress = Callable[[int], None]

_LINE_READERS = {
    "jsonl": lines.read_jsonl,
    "libsvm": lines.read_libsvm,
    "fasttext": lines.read_fasttext,
    "text": lines.read_text,
}
_JSON_DOCUMENT = re.compile(rb"\s*(?:\[\s*\{|\{[ \t\r]*\n\s*\")")
_JSON_LINE = re.compile(rb"\s*\{\s*\"")


def display_name(path: str | os.PathLike[str]) -> str:
    return "stdin" if path == "-" else os.fsencode(path).decode(errors="replace")


def read_records(
    path: str | os.PathLike[str],
    mapping: FieldMapping | None = None,
    on_progress: OnProgress | None = None,
) -> Iterator[Batch]:
    """Yield batches of (line number, JSON record) for `Decoder(mapping)`. `-` is standard input.

    Memory is constant, and a batch from a pipe holds whatever has arrived. A faulty row becomes a
    record that the decoder refuses. A fault of the whole file raises InputError.
    `on_progress` is told how many bytes of a file have been read.
    """
    try:
        with ExitStack() as stack:
            raw = streams.open_raw(os.fspath(path), stack)
            for batch in _read(raw, mapping or FieldMapping(), stack):
                for start in range(0, len(batch), BATCH_RECORDS):
                    yield batch[start : start + BATCH_RECORDS]
                if on_progress and raw.seekable():
                    on_progress(raw.tell())
    except (InputError, *streams.READ_ERRORS) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{display_name(path)}: {reason}") from None


def read_events(
    path: str | os.PathLike[str],
    decoder: Decoder | None = None,
    on_progress: OnProgress | None = None,
    on_refusal: Callable[[InputError], None] | None = None,
) -> Iterator[list[Event]]:
    """Yield batches of events. A refused record raises InputError, unless `on_refusal` takes it."""
    decoder = decoder or Decoder()
    name = display_name(path)
    for batch in read_records(path, decoder.mapping, on_progress):
        events = []
        for line, value in batch:
            try:
                events.append(decoder.decode(value, source=f"{name}:{line}"))
            except InputError as error:
                refusal = InputError(f"{name}:{line}: {error}")
                if on_refusal is None:
                    raise refusal from None
                on_refusal(refusal)
        if events:
            yield events
    decoder.watch.finish()


def read_file(
    path: str | os.PathLike[str],
    reader: Reader | None = None,
    on_progress: OnProgress | None = None,
    on_refusal: Callable[[InputError], None] | None = None,
) -> Iterator[EventBatch]:
    decoder = (reader or Reader()).decoder
    return map(EventBatch.of, read_events(path, decoder, on_progress, on_refusal))


def _read(raw: io.BufferedReader, mapping: FieldMapping, stack: ExitStack) -> Iterator[Batch]:
    if mapping.format == "parquet" or raw.peek(len(parquet.MAGIC)).startswith(parquet.MAGIC):
        return parquet.read_parquet(raw)
    chunks = streams.to_utf8(streams.read_chunks(raw, stack), mapping.encoding, raw.seekable())
    head, found = b"", None
    for chunk in chunks:
        head += chunk
        found = _detect(head, mapping)
        if found or head.count(b"\n") > table.HEADER_LINES or len(head) > streams.CHUNK_BYTES:
            break
    found = found or mapping.format or _detect(head + b"\n", mapping) or _last_resort(head)
    chunks = chain([head], chunks)
    if found == "json":
        return json_array.read_json(chunks)
    if found == "csv":
        return table.read_table(streams.split_lines(chunks), head.split(b"\n"), mapping)
    return _LINE_READERS[found](streams.split_lines(chunks))


def _detect(head: bytes, mapping: FieldMapping) -> str | None:
    """Name the format, or return None if it takes more of the file to tell."""
    whole_lines = head.split(b"\n")[:-1]
    sample = [line for line in whole_lines if line.strip() and not line.startswith(b"#")]
    sample = sample[: table.HEADER_LINES]
    if mapping.format == "csv":
        return "csv" if table.find_header(whole_lines, mapping).recognised else None
    if mapping.format:
        return mapping.format
    if _JSON_DOCUMENT.match(head):
        return "json"
    if _JSON_LINE.match(head):
        return "jsonl"
    if not sample:
        return None
    if lines.XC_HEADER.fullmatch(sample[0]) or lines.LIBSVM_ROW.fullmatch(sample[0]):
        return "libsvm"
    if re.search(rb"(?:^|\s)" + lines.FASTTEXT_PREFIX.encode(), sample[0]):
        return "fasttext"
    if table.find_header(whole_lines, mapping).recognised:
        return "csv"
    return "jsonl" if any(map(_JSON_LINE.match, sample)) else None


def _last_resort(head: bytes) -> str:
    """Choose the reader whose refusal will say the most."""
    if b"\0" in head:
        raise InputError("this is not a text file, nor Parquet, nor compressed in a known way")
    if b"".join(head.split()) == b"[]":
        return "json"
    if head.lstrip()[:1] in (b"{", b"[", b""):
        return "jsonl"
    if any(delimiter.encode() in head for delimiter in table.DELIMITERS):
        return "csv"
    raise InputError("the format is not recognised. For one item a line, use --format text")
