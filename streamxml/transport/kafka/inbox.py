"""Put events on the stream's topics for applications that have no Kafka client."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from streamxml.transport.base import Interrupted
from streamxml.transport.kafka.client import Client, Message
from streamxml.transport.kafka.connection import connect
from streamxml.transport.kafka.settings import KafkaSettings, TopicSettings
from streamxml.transport.kafka.watcher import Watcher

PATIENCE_SECONDS = 10
"""How long a sender waits for those before it, as when the cluster is down."""


class Submission(NamedTuple):
    key: bytes | None
    value: bytes
    is_item: bool
    """Whether it has content, and so gets a prediction. Otherwise it is feedback."""


class Inbox:
    """Any thread may use it. It connects when it is first used, and never touches the engine."""

    def __init__(self, kafka: KafkaSettings, topics: TopicSettings) -> None:
        self._item_topic = topics.topics[0]
        self._feedback_topic = (topics.feedback_topics or topics.topics)[0]
        self._connect = partial(connect, kafka)
        self._watcher = Watcher(self._connect, topics)
        self._lock = threading.Lock()
        self._client: Client | None = None

    def send(self, submissions: Sequence[Submission]) -> None:
        """Return once the broker has them all."""
        with self._producer() as client:
            self._send(client, submissions, tag=None)

    def send_and_watch(self, submissions: Sequence[Submission]) -> Future[list[bytes]]:
        """Send, and return the future of the items' predictions. Cancel it to stop watching."""
        items = sum(submission.is_item for submission in submissions)
        with self._producer() as client, self._watcher.watching(items) as watch:
            self._send(client, submissions, watch.tag)
        return watch.predictions

    def close(self) -> None:
        self._watcher.close()
        if self._client:
            self._client.close()

    @contextmanager
    def _producer(self) -> Iterator[Client]:
        """One request at a time has the client, so that each failure is that request's own."""
        if not self._lock.acquire(timeout=PATIENCE_SECONDS):
            raise Interrupted("earlier events still wait for the broker")
        try:
            if self._client is None:
                self._client = self._connect()
                self._client.start_producer(None, 0)
            yield self._client
        except BaseException:
            if self._client:
                self._client.close()
            self._client = None
            raise
        finally:
            self._lock.release()

    def _send(self, client: Client, submissions: Sequence[Submission], tag: bytes | None) -> None:
        for place, (key, value, is_item) in enumerate(submissions):
            headers = [Watcher.header(tag, place)] if tag and is_item else None
            message: Message = key, value, headers
            client.send(self._item_topic if is_item else self._feedback_topic, None, [message])
        client.flush()
