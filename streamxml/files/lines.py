"""Formats with one record a line: JSON Lines, XC and libsvm, fastText, and plain text."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from streamxml.codecs.payload import Converted, Unreadable
from streamxml.codecs.values import shown
from streamxml.errors import InputError
from streamxml.files import Batch

log = logging.getLogger(__name__)

XC_HEADER = re.compile(rb"\s*(\d+)\s+\d+\s+\d+\s*")
LIBSVM_ROW = re.compile(rb"(?:[^\s:,]+(?:, ?[^\s:,]+)*)?(?:(?:^|\s+)\d+:[-+.\deE]+)+\s*(?:#.*)?")
FASTTEXT_PREFIX = "__label__"
BLANK = b" \t\r\x1a"
"""With the end-of-file mark that some Windows programs still write."""


def read_jsonl(blocks: Iterable[list[bytes]]) -> Iterator[Batch]:
    first = 1
    for lines in blocks:
        yield [record for record in enumerate(lines, first) if record[1].strip(BLANK)]
        first += len(lines)


def read_libsvm(blocks: Iterable[list[bytes]]) -> Iterator[Batch]:
    """Read multi-label libsvm. The XC repository's format is the same under a line of counts."""
    promised, rows = None, 0
    for batch in read_jsonl(blocks):
        batch = [record for record in batch if not record[1].startswith(b"#")]
        if batch and promised is None and not rows and (head := XC_HEADER.fullmatch(batch[0][1])):
            promised, batch = int(head[1]), batch[1:]
        rows += len(batch)
        yield _convert(batch, _libsvm_event)
    if promised not in (None, rows):
        log.warning("the file's first line counts %d rows, but it has %d", promised, rows)


def read_fasttext(blocks: Iterable[list[bytes]]) -> Iterator[Batch]:
    return (_convert(batch, _fasttext_event) for batch in read_jsonl(blocks))


def read_text(blocks: Iterable[list[bytes]]) -> Iterator[Batch]:
    return (_convert(batch, lambda line: {"text": line.strip()}) for batch in read_jsonl(blocks))


def _convert(batch: Batch, parse: Callable[[str], dict[str, Any]]) -> Batch:
    def record(line: bytes) -> bytes:
        if isinstance(line, Unreadable):
            return line
        try:
            return Converted(msgspec.json.encode(parse(line.decode())))
        except UnicodeDecodeError:
            return Unreadable(line, "the line is not valid UTF-8: set --encoding")
        except InputError as error:
            return Unreadable(line, str(error))

    return [(number, record(line)) for number, line in batch]


def _libsvm_event(line: str) -> dict[str, Any]:
    labels: list[str] = []
    features: dict[str, float] = {}
    for word in line.partition(" #")[0].split():
        name, colon, number = word.rpartition(":")
        if not colon and not features:
            labels += filter(None, word.split(","))
        elif name != "qid":
            try:
                features[name] = float(number)
            except ValueError:
                features[name] = math.nan
            if not name or not math.isfinite(features[name]):
                raise InputError(f"{shown(word)} is not a feature and its value, such as 7:0.5")
    return {"features": features, "labels": labels}


def _fasttext_event(line: str) -> dict[str, Any]:
    words = line.split()
    labels = [w.removeprefix(FASTTEXT_PREFIX) for w in words if w.startswith(FASTTEXT_PREFIX)]
    text = " ".join(word for word in words if not word.startswith(FASTTEXT_PREFIX))
    return {"text": text, "labels": labels or None}
