"""One record a line: JSON Lines, XC and libsvm, fastText, Vowpal Wabbit, and plain text."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from streamxml.codecs.values import shown
from streamxml.errors import InputError
from streamxml.events.record import Parsed
from streamxml.files import Rows
from streamxml.files.streams import LINE_TOO_LONG, CutLine

log = logging.getLogger(__name__)

XC_HEADER = re.compile(rb"\s*(\d+)\s+\d+\s+\d+\s*")
LIBSVM_ROW = re.compile(rb"(?:[^\s:,]+(?:, ?[^\s:,]+)*)?(?:(?:^|\s+)\d+:[-+.\deE]+)+\s*(?:#.*)?")
VW_ROW = re.compile(rb"\d+(?:,\d+)* +(?:'[^\s|]*\s*)?\|")
_VW_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?")
FASTTEXT_PREFIX = "__label__"
BLANK = b" \t\r\x1a"
"""With the end-of-file mark that some Windows programs still write."""


def read_jsonl(blocks: Iterable[list[bytes]]) -> Iterator[Rows]:
    first = 1
    for lines in blocks:
        yield [
            (number, line, LINE_TOO_LONG if type(line) is CutLine else None)
            for number, line in enumerate(lines, first)
            if line.strip(BLANK)
        ]
        first += len(lines)


def read_libsvm(blocks: Iterable[list[bytes]]) -> Iterator[Rows]:
    """Read multi-label libsvm. The XC repository's format is the same under a line of counts."""
    promised, count = None, 0
    for rows in read_jsonl(blocks):
        rows = [row for row in rows if not row[1].startswith(b"#")]
        if rows and promised is None and not count and (head := XC_HEADER.fullmatch(rows[0][1])):
            promised, rows = int(head[1]), rows[1:]
        count += len(rows)
        yield parse_lines(rows, _libsvm_event)
    if promised not in (None, count):
        log.warning("the file's first line counts %d rows, but it has %d", promised, count)


def read_fasttext(blocks: Iterable[list[bytes]]) -> Iterator[Rows]:
    return (parse_lines(rows, _fasttext_event) for rows in read_jsonl(blocks))


def read_vw(blocks: Iterable[list[bytes]]) -> Iterator[Rows]:
    return (parse_lines(rows, _vw_event) for rows in read_jsonl(blocks))


def read_text(blocks: Iterable[list[bytes]]) -> Iterator[Rows]:
    return (parse_lines(rows, lambda line: {"text": line.strip()}) for rows in read_jsonl(blocks))


def parse_lines(rows: Rows, parse: Callable[[str], dict[str, Any]]) -> Rows:
    def parsed(line: bytes) -> Parsed:
        try:
            return parse(line.decode())
        except UnicodeDecodeError:
            return InputError("the line is not valid UTF-8: set --encoding")
        except InputError as error:
            return error.with_traceback(None)

    return [(number, line, fault or parsed(line)) for number, line, fault in rows]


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


def _vw_event(line: str) -> dict[str, Any]:
    """Read `3,7 'tag |namespace word name:0.5`. Words are text, and the tag is the id."""
    head, bar, body = line.partition("|")
    before_tag, _, tag = head.partition("'")
    if not bar or ":" in before_tag or len(before_tag.split()) > 1:
        raise InputError("the line is not in Vowpal Wabbit's multi-label form, such as 3,7 | words")
    words, features = [], {}
    for section in body.split("|"):
        namespace = "" if section[:1].isspace() else next(iter(section.split()), "")
        prefix = namespace and namespace.partition(":")[0] + "."
        for word in section.removeprefix(namespace).split():
            name, _, number = word.rpartition(":")
            if name and _VW_NUMBER.fullmatch(number):
                features[prefix + name] = float(number)
            else:
                words.append(word)
    return {
        "id": tag.strip() or None,
        "text": " ".join(words) if words or not features else None,
        "features": features or None,
        "labels": list(filter(None, before_tag.strip().split(","))) or None,
    }
