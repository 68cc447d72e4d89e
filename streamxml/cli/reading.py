"""Read a file for a command: with a progress bar, and an account of what was refused."""

import logging
from collections.abc import Generator
from typing import TYPE_CHECKING

from streamxml.cli.terminal import file_progress
from streamxml.errors import InputError
from streamxml.events.event import EventBatch

if TYPE_CHECKING:
    from streamxml.codecs.reader import Reader

log = logging.getLogger(__name__)

REFUSALS_SHOWN = 10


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
