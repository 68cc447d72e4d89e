"""The part of a Kafka client that streamxml uses. Partitions are named `topic/number`."""

import enum
import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple, Protocol

from streamxml.errors import SettingsError
from streamxml.events.record import Headers
from streamxml.transport.base import RecordBatch

POLL_RECORDS = 2000
FETCH_WAIT_MS = 100
MAX_REQUEST_BYTES = 1 << 24
"""Above any topic's usual limit, so that the topic decides what is too large."""
DELIVERY_SECONDS = 30

# The settings that both libraries have, under their names in Kafka's own clients.
COMMON = {
    "client.id": "streamxml",
    "allow.auto.create.topics": False,
    "reconnect.backoff.max.ms": 1000,
}
CONSUMER = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 1000}
PRODUCER = {
    "retry.backoff.ms": 5,
    "delivery.timeout.ms": DELIVERY_SECONDS * 1000,
    "transaction.timeout.ms": DELIVERY_SECONDS * 1000,
}
READ_COMMITTED = {"enable.auto.commit": False, "isolation.level": "read_committed"}
"""The guarantees rest on these, so `--client-option` cannot change them."""

Message = tuple[bytes | None, bytes | None, Headers | None]
"""Key, value and headers."""


class Mark(enum.Enum):
    """A place in a partition."""

    FIRST = enum.auto()
    STABLE = enum.auto()
    """The end of what can be read: every transaction before it is decided."""
    HIGH = enum.auto()
    """The high watermark: the end of what is stored."""


class Topic(NamedTuple):
    id: str
    partitions: int


class Commit(NamedTuple):
    offset: int
    owner: str
    """Which process committed it, kept in the offset's metadata."""


class Client(Protocol):
    """Every call raises Interrupted for what may pass, and BrokerError for what will not."""

    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        """Return those of the topics that exist."""

    def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        """Create a topic, unless it exists."""

    def offsets(self, partitions: Collection[str], mark: Mark) -> dict[str, int]: ...

    def commits(self, group: str, partitions: Collection[str]) -> dict[str, Commit]:
        """Return the group's offsets, without waiting for open transactions."""

    def assign(self, group: str, positions: Mapping[str, int]) -> None:
        """Read these partitions too, without joining the group."""

    def subscribe(self, group: str, topics: Collection[str]) -> None:
        """Join the group, and read the partitions it hands out from its offsets."""

    def pause(self, partitions: Collection[str]) -> None: ...

    def resume(self, partitions: Collection[str]) -> None: ...

    def poll(self, timeout: float) -> list[RecordBatch]:
        """Return committed records as soon as there are any."""

    def positions(self) -> dict[str, int]:
        """Return where reading stands, which may be past markers and aborted records."""

    def start_producer(self, transactional_id: str | None, linger_ms: int) -> None:
        """With an id, fence its earlier producers and settle their open transaction."""

    def begin(self) -> None: ...

    def send(self, topic: str, partition: int | None, messages: Iterable[Message]) -> None: ...

    def flush(self) -> None:
        """Wait until all that was sent is stored, and raise if any of it was not."""

    def send_offsets(self, offsets: Mapping[str, int], owner: str) -> None:
        """Add the group's offsets to the open transaction."""

    def commit_transaction(self) -> None: ...

    def commit_offsets(self, offsets: Mapping[str, int], owner: str) -> None:
        """Commit the group's offsets outside any transaction."""

    def close(self) -> None:
        """Let go of everything, without waiting for what was not flushed. Never raises."""


def split(partition: str) -> tuple[str, int]:
    topic, _, number = partition.rpartition("/")
    return topic, int(number)


def partitions_of(topics: Mapping[str, Topic]) -> dict[str, str]:
    """Return each partition's name, with its topic's id."""
    return {f"{name}/{n}": t.id for name, t in topics.items() for n in range(t.partitions)}


def oauth_hook(name: str) -> Callable[[], tuple[str, float]]:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"cannot load the OAuth hook {name!r}: {error}") from error
