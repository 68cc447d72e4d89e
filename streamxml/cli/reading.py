"""Read a file for a command: with a progress bar, and an account of what was refused."""

import logging
import re
import sys
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING

from streamxml.cli.terminal import file_progress
from streamxml.errors import InputError
from streamxml.events.event import EventBatch

if TYPE_CHECKING:
    from streamxml.codecs.reader import Reader

log = logging.getLogger(__name__)

REFUSALS_SHOWN = 10
_STEERING = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
"""What JSON leaves unescaped although it can steer a terminal or reorder its text."""


class Refusals:
    """Counts refused records, and shows the first few."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, error: InputError) -> None:
        self.count += 1
        if self.count <= REFUSALS_SHOWN:
            log.warning("%s", error)

    def fail_if_any(self, outcome: str) -> None:
        if self.count:
            raise InputError(f"records that could not be read and {outcome}: {self.count:,}")


def read_input(
    verb: str, path: str, reader: "Reader", refusals: Refusals | None
) -> Generator[EventBatch, None, None]:
    """Yield batches of events. Without `refusals`, the first bad record is an error."""
    from streamxml.files.reading import read_file

    with file_progress(verb, path) as advance:
        yield from read_file(path, reader, advance, refusals)


def write_json_lines(lines: Iterable[bytes]) -> None:
    text = b"\n".join([*lines, b""]).decode()
    sys.stdout.buffer.write(_STEERING.sub(lambda char: f"\\u{ord(char[0]):04x}", text).encode())
    sys.stdout.buffer.flush()
