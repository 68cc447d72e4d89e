"""Open a file or a pipe as chunks of UTF-8, whatever its compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import logging
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import lz4.frame

from streamxml.errors import InputError
from streamxml.events.limits import MAX_RECORD_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

log = logging.getLogger(__name__)

CHUNK_BYTES = 256 * 1024
MAGIC_BYTES = 10
ZIP_MAGIC = b"PK\x03\x04"
SHOWN_BYTES = 1024
READ_ERRORS = (
    *(OSError, EOFError, RuntimeError),
    *(zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile),
)

ENCODINGS = ["cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
"""Those that are recognised besides UTF-8."""
LINE_TOO_LONG = InputError(f"the line is over the limit of {MAX_RECORD_BYTES:,} bytes")

_NOT_WESTERN = re.compile(b"[\x80-\xff]{5}|\xff\xfe")
"""Another script, or damage. Nearly any bytes are valid Windows-1252."""


class CutLine(bytes):
    """The start of a line that is too long."""


def open_raw(path: str, stack: ExitStack) -> io.BufferedReader:
    if path != "-":
        return stack.enter_context(Path(path).open("rb"))
    try:
        # Not sys.stdin's own buffer, whose lock a blocked reader would hold at exit.
        return stack.enter_context(open(sys.stdin.fileno(), "rb", closefd=False))
    except io.UnsupportedOperation:
        return io.BufferedReader(io.BytesIO(sys.stdin.buffer.read()))


def read_chunks(raw: io.BufferedReader, stack: ExitStack) -> Iterator[bytes]:
    """Yield decompressed bytes: whole chunks of a file, and whatever has arrived on a pipe."""
    stream = stack.enter_context(_decompress(raw))
    read = stream.read if raw.seekable() else stream.read1
    return iter(lambda: read(CHUNK_BYTES), b"")


def _decompress(raw: io.BufferedReader) -> Any:
    magic = raw.peek(MAGIC_BYTES)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(raw)
    if magic.startswith(b"\xfd7zXZ\0"):
        return lzma.open(raw)
    if re.match(rb"BZh\d1AY&SY", magic):
        return bz2.open(raw)
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return zstd.open(raw)
    if magic.startswith(b"\x04\x22\x4d\x18"):
        return lz4.frame.open(raw)
    if magic.startswith(ZIP_MAGIC):
        return _only_member(zipfile.ZipFile(raw))
    return raw


def _only_member(archive: zipfile.ZipFile) -> Any:
    names = [name for name in archive.namelist() if not re.search(r"^__MACOSX|/$", name)]
    if {"[Content_Types].xml", "mimetype"}.intersection(names):
        raise InputError("this is an office document other than xlsx: save it as xlsx or CSV")
    if len(names) != 1:
        raise InputError(f"the archive holds {len(names)} files: unpack the one to read")
    return archive.open(names[0])


def to_utf8(chunks: Iterator[bytes], encoding: str | None, is_file: bool) -> Iterator[bytes]:
    """Recode to UTF-8. Bytes that fit no encoding pass, so that only their record is refused."""
    head = next(chunks, b"")
    chunks = chain([head], chunks)
    is_piped_json = not is_file and head.lstrip().startswith(b'{"')
    if encoding is None and not is_piped_json:
        chunks = _recode_as_detected(chunks)
    elif encoding is not None and codecs.lookup(encoding).name != "utf-8":
        chunks = _recode(chunks, encoding)
    head = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
    chunks = chain([head], chunks)
    if b"\n" not in head.rstrip() and b"\r" in head.rstrip():
        return (chunk.replace(b"\r", b"\n") for chunk in chunks)
    return chunks


def _recode_as_detected(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Choose the encoding at the first chunk that is not plain ASCII."""
    for index, chunk in enumerate(chunks):
        may_be_wide = index == 0 and b"\0" in chunk
        if chunk.isascii() and not may_be_wide:
            yield chunk
            continue
        rest: Iterator[bytes] = chain([chunk], chunks)
        if (may_be_wide or not _is_mostly_utf8(chunk)) and (encoding := _detect(chunk)):
            log.info("reading the file as %s (--encoding changes that)", encoding)
            rest = _recode(rest, encoding)
        yield from rest


def _is_mostly_utf8(chunk: bytes) -> bool:
    """A damaged byte must cost its own record, and not turn the whole file to another encoding."""
    text = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode(chunk)
    invalid = len(chunk) - len(text.encode(errors="ignore"))
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return beyond_ascii >= 2 * invalid or chunk.startswith(codecs.BOM_UTF8)


def _detect(chunk: bytes) -> str | None:
    from charset_normalizer import from_bytes

    match = from_bytes(chunk, cp_isolation=[*ENCODINGS, "utf_8"]).best()
    if match is None or match.encoding == "utf_8":
        return None
    return None if match.encoding == "cp1252" and _NOT_WESTERN.search(chunk) else match.encoding


def _recode(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    try:
        yield from (text.encode() for text in codecs.iterdecode(chunks, encoding))
    except UnicodeError:
        raise InputError(f"the file is not valid {encoding}: set --encoding") from None


def split_lines(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Yield the lines that each chunk completes. An endless line does not fill the memory."""
    rest = b""
    for chunk in chunks:
        lines = chunk.split(b"\n")
        if not isinstance(rest, CutLine):
            rest += lines[0]
            if len(rest) > MAX_RECORD_BYTES:
                rest = CutLine(rest[:SHOWN_BYTES])
        lines[0] = rest
        rest = lines.pop()
        if lines:
            yield lines
    if rest:
        yield [rest]
