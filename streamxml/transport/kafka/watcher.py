"""Find given items' predictions on the output topic, whichever process publishes them.

Each item is sent with a header, which its prediction inherits. An item may get no prediction, as
when `--upsert` has seen it before. That is known once the publishers have committed past the item,
and the output has been read as far as it then reached.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, contextmanager, suppress

from streamxml.events.record import Record
from streamxml.transport.base import Interrupted
from streamxml.transport.kafka.client import Client, Mark, partitions_of
from streamxml.transport.kafka.group import GROUP_SUFFIX
from streamxml.transport.kafka.settings import TopicSettings

HEADER = "streamxml.request"
POLL_SECONDS = 0.1
SURVEY_SECONDS = 0.5
"""How often to ask whether the predictions that are missing can still come."""
IDLE_SECONDS = 60.0
"""Reading the whole output takes time from the stream, so it stops when nobody has waited."""


class Watch:
    """One request's wait. Its future gets the predictions that were published, in order."""

    def __init__(self, items: int) -> None:
        self.tag = uuid.uuid4().hex.encode()
        self.predictions: Future[list[bytes]] = Future()
        self.items = items
        self.found: dict[int, bytes] = {}
        self.is_sent = False
        self.input_ends: dict[str, int] | None = None
        """Offsets that are past the items."""
        self.output_ends: dict[str, int] | None = None
        """Offsets that are past their predictions."""

    def finish(self, error: Exception | None = None) -> None:
        with suppress(InvalidStateError):  # Its client has left.
            if error:
                self.predictions.set_exception(error)
            else:
                self.predictions.set_result([self.found[place] for place in sorted(self.found)])


class Watcher:
    """Reads the output in a thread of its own, for as long as somebody waits."""

    def __init__(self, connect: Callable[[], Client], topics: TopicSettings) -> None:
        self._connect = connect
        self._topics = topics
        self._lock = threading.Lock()
        self._watches: dict[bytes, Watch] = {}
        self._reading: threading.Thread | None = None
        self._read_until = 0.0

    @staticmethod
    def header(tag: bytes, place: int) -> tuple[str, bytes]:
        return HEADER, b"%s/%d" % (tag, place)

    @contextmanager
    def watching(self, items: int) -> Iterator[Watch]:
        """Send the items inside the block."""
        watch = Watch(items)
        with self._lock:
            self._read_until = time.monotonic() + IDLE_SECONDS
            if self._reading is None:
                self._reading = threading.Thread(
                    target=self._read, args=[self._open()], name="watcher", daemon=True
                )
                self._reading.start()
            self._watches[watch.tag] = watch
        try:
            yield watch
        except BaseException:
            watch.predictions.cancel()
            raise
        watch.is_sent = True

    def close(self) -> None:
        self._read_until = 0.0
        if reading := self._reading:
            reading.join(2 * SURVEY_SECONDS)

    def _open(self) -> Client:
        client = self._connect()
        try:
            self._outputs = _partitions(client, self._topics.output_topic)
            self._starts = client.offsets(self._outputs, Mark.STABLE)
            client.assign(self._topics.group, self._starts)
        except BaseException:
            client.close()
            raise
        return client

    def _read(self, client: Client) -> None:
        next_survey = 0.0
        with closing(client):
            try:
                while self._goes_on():
                    for batch in client.poll(POLL_SECONDS):
                        for record in batch.records:
                            self._deliver(record)
                    if time.monotonic() > next_survey:
                        self._survey(client)
                        next_survey = time.monotonic() + SURVEY_SECONDS
            except Exception as error:
                with self._lock:
                    self._stop(error)

    def _goes_on(self) -> bool:
        with self._lock:
            self._watches = {t: w for t, w in self._watches.items() if not w.predictions.done()}
            if is_over := time.monotonic() > self._read_until:
                self._stop(Interrupted("the output is no longer read"))
            return not is_over

    def _stop(self, error: Exception) -> None:
        for watch in self._watches.values():
            watch.finish(error)
        self._reading = None

    def _deliver(self, record: Record) -> None:
        tag, _, place = (dict(record.headers or ()).get(HEADER) or b"").partition(b"/")
        if (watch := self._watches.get(tag)) and record.value:
            watch.found[int(place)] = record.value
            if len(watch.found) == watch.items:
                watch.finish()

    def _survey(self, client: Client) -> None:
        """Finish the watches whose missing predictions will never come."""
        with self._lock:
            watches = [watch for watch in self._watches.values() if watch.is_sent]
        if not watches:
            return
        outputs = _partitions(client, self._topics.output_topic)
        if added := dict.fromkeys(outputs - self._outputs, 0):
            client.assign(self._topics.group, added)
            self._outputs, self._starts = outputs, self._starts | added
        inputs = _partitions(client, self._topics.topics[0])
        input_ends = client.offsets(inputs, Mark.HIGH)
        group = self._topics.group + GROUP_SUFFIX * self._topics.replicated
        committed = {name: c.offset for name, c in client.commits(group, inputs).items()}
        output_ends = client.offsets(outputs, Mark.HIGH)
        positions = self._starts | client.positions()
        for watch in watches:
            watch.input_ends = watch.input_ends or input_ends
            if _reach(committed, watch.input_ends):
                watch.output_ends = watch.output_ends or output_ends
                if _reach(positions, watch.output_ends):
                    watch.finish()


def _partitions(client: Client, topic: str) -> set[str]:
    if names := set(partitions_of(client.describe([topic]))):
        return names
    raise Interrupted(f"the topic {topic} does not exist yet")


def _reach(offsets: Mapping[str, int], ends: Mapping[str, int]) -> bool:
    return all(offsets.get(name, 0) >= end for name, end in ends.items())
