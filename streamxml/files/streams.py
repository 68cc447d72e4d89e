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
import zstandard

from streamxml.codecs.payload import Unreadable
from streamxml.errors import InputError
from streamxml.events.limits import MAX_RECORD_BYTES

log = logging.getLogger(__name__)

CHUNK_BYTES = 256 * 1024
MAGIC_BYTES = 10
SHOWN_BYTES = 1024
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)

# UTF-32's mark starts with UTF-16's, so it comes first. ASCII in UTF-16 shows without a mark too.
_WIDE_ENCODINGS = {
    "utf-32": re.compile(b"\xff\xfe\0\0|\0\0\xfe\xff"),
    "utf-16": re.compile(b"\xff\xfe(?:.[\0-\x1f]|.{0,400}\n\0)|\xfe\xff", re.DOTALL),
    "utf-16-le": re.compile(b"(?:[^\0]\0){3}"),
    "utf-16-be": re.compile(b"(?:\0[^\0]){3}"),
}
_NOT_WESTERN = re.compile(b"[\x81\x8d\x8f\x90\x9d\xfe\xff]|[\x80-\xff]{5}|[\xc2\xc3][^A-Z]")
"""Unassigned bytes, the rarest letters, runs of another script, and pieces of damaged UTF-8."""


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
        return io.BufferedReader(_Zstandard(raw), CHUNK_BYTES)
    if magic.startswith(b"\x04\x22\x4d\x18"):
        return lz4.frame.open(raw)
    if magic.startswith(b"PK\x03\x04"):
        return _only_member(zipfile.ZipFile(raw))
    return raw


class _Zstandard(io.RawIOBase):
    """Unlike the library's own reader, this one notices a file that was cut off."""

    STEP_BYTES = 512  # Bounds what one step can expand to.

    def __init__(self, raw: io.BufferedReader) -> None:
        self._raw = raw
        self._library = zstandard.ZstdDecompressor()
        self._frame = self._library.decompressobj()
        self._ready = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)):
            data = self._frame.unused_data or self._raw.read1(self.STEP_BYTES)
            if self._frame.eof:
                if not data:
                    return 0
                self._frame = self._library.decompressobj()
            if not data:
                raise EOFError("the compressed data is cut off")
            try:
                self._ready = io.BytesIO(self._frame.decompress(data))
            except zstandard.ZstdError as error:
                raise OSError(str(error)) from None
        return count


def _only_member(archive: zipfile.ZipFile) -> Any:
    names = [name for name in archive.namelist() if not re.search(r"^__MACOSX|/$", name)]
    if {"[Content_Types].xml", "mimetype"}.intersection(names):
        raise InputError("this is a spreadsheet's own format: save it as CSV")
    if len(names) != 1:
        raise InputError(f"the archive holds {len(names)} files: unpack the one to read")
    return archive.open(names[0])


def to_utf8(chunks: Iterator[bytes], encoding: str | None, is_file: bool) -> Iterator[bytes]:
    """Recode to UTF-8. Bytes that fit no encoding pass, so that only their record is refused."""
    head = next(chunks, b"")
    wide = (name for name, start in _WIDE_ENCODINGS.items() if start.match(head))
    if encoding is None and head.startswith(codecs.BOM_UTF8):
        encoding = "utf-8"
    encoding = encoding or next(wide, None)
    chunks = chain([head], chunks)
    if encoding is None and (is_file or not head.lstrip().startswith(b"{")):
        chunks = _guess_western(chunks)
    elif encoding is not None and codecs.lookup(encoding).name != "utf-8":
        chunks = _recode(chunks, encoding)
    head = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
    chunks = chain([head], chunks)
    if b"\n" not in head.rstrip() and b"\r" in head.rstrip():
        return (chunk.replace(b"\r", b"\n") for chunk in chunks)
    return chunks


def _guess_western(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Choose between UTF-8 and Windows-1252 at the first chunk that is not ASCII."""
    for chunk in chunks:
        if chunk.isascii():
            yield chunk
            continue
        # Not final: the chunk may end inside a character.
        text = codecs.getincrementaldecoder("utf-8")("replace").decode(chunk)
        invalid = text.count("\ufffd")
        valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
        if invalid > valid and not _NOT_WESTERN.search(chunk):
            log.info("reading the file as Windows-1252 (--encoding changes that)")
            yield from _recode(chain([chunk], chunks), "windows-1252")
        else:
            yield from chain([chunk], chunks)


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
        if not isinstance(rest, Unreadable):
            rest += lines[0]
            if len(rest) > MAX_RECORD_BYTES:
                reason = f"the line is over the limit of {MAX_RECORD_BYTES:,} bytes"
                rest = Unreadable(rest[:SHOWN_BYTES], reason)
        lines[0] = rest
        rest = lines.pop()
        if lines:
            yield lines
    if rest:
        yield [rest]
