"""The part of a Kafka client that streamxml uses. Partitions are named `topic/number`."""

import enum
import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, Self

from streamxml.errors import SettingsError
from streamxml.events.record import Headers
from streamxml.transport.base import RecordBatch
from streamxml.transport.kafka.settings import KafkaSettings

POLL_RECORDS = 2000
POLL_BYTES = 1 << 23
CHUNK_RECORDS = 100
CHUNK_BYTES = 1 << 21
"""A poll takes about this much from the library at a time, until it has POLL_BYTES."""
FETCH_WAIT_MS = 100
MAX_REQUEST_BYTES = 1 << 24
"""Above any topic's usual limit, so that the topic decides what is too large."""
MESSAGE_BYTES = 1_000_000
"""Just under the default of a topic's max.message.bytes."""
NO_SUCH_PARTITION = (1 << 31) - 1

# The settings that both libraries have, under their names in Kafka's own clients.
COMMON = {
    "client.id": "streamxml",
    "allow.auto.create.topics": False,
    "reconnect.backoff.max.ms": 1000,
}
CONSUMER = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 1000}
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
    """Empty if the brokers do not give one."""
    partitions: int
    replicas: int = 1
    in_sync: int = 1
    """Like `replicas`, the fewest that any partition has."""
    rights: frozenset[str] = frozenset()
    """This user's, such as READ. Empty if the brokers do not say."""


class Cluster(NamedTuple):
    brokers: int
    config: Mapping[str, str]
    """The settings of one broker. Empty without the right DescribeConfigs on the cluster."""


class Commit(NamedTuple):
    offset: int
    owner: str
    """Which process committed it, kept in the offset's metadata."""
    note: str = ""
    """What that process left there for the partition's next owner. It has no semicolon."""

    @classmethod
    def of(cls, offset: int, metadata: str) -> Self:
        """confluent-kafka writes a NUL after the metadata, and reads past the end of others'."""
        owner, *rest = metadata.split(";")
        return cls(offset, owner, rest[0] if len(rest) > 1 else "")

    @property
    def metadata(self) -> str:
        return f"{self.owner};{self.note};" if self.note else self.owner


class Assignment(NamedTuple):
    """What a group has given to one member. Each rebalance makes a new one."""

    partitions: list[int]
    membership: Any
    """The library's record of the member and its generation, which fences a commit."""


class Client(Protocol):
    """Every call raises Interrupted for what may pass, and BrokerError for what will not."""

    settings: KafkaSettings

    def cluster(self) -> Cluster: ...

    def describe(self, topics: Collection[str]) -> dict[str, Topic]:
        """Return those of the topics that exist. Raise Denied if one may not be seen."""

    def config(self, topic: str) -> dict[str, str]:
        """Return a topic's settings, or nothing if the cluster will not give them."""

    def create(
        self, topic: str, partitions: int, replicas: int, config: Mapping[str, str], dry_run: bool
    ) -> None:
        """Create a topic, unless it exists. With -1 for `replicas`, the brokers choose."""

    def offsets(self, partitions: Collection[str], mark: Mark) -> dict[str, int]: ...

    def commits(self, group: str, partitions: Collection[str]) -> dict[str, Commit]:
        """Return the group's offsets, without waiting for open transactions."""

    def decided_commits(
        self, group: str, partitions: Collection[str], timeout: float
    ) -> dict[str, Commit] | None:
        """Return the group's offsets, or None while an open transaction may yet change one."""

    def try_group(self, group: str, topic: str) -> None:
        """Raise Denied if this user may not commit for a group. Nothing is committed.

        It offers an offset for a partition that does not exist. Brokers check the right first.
        """

    def assign(self, group: str, positions: Mapping[str, int]) -> None:
        """Read these partitions too, without joining the group."""

    def unassign(self) -> None:
        """Stop reading what was assigned, and drop all that was fetched ahead."""

    def join(self, group: str, topic: str) -> None:
        """Join the group for a share of a topic's partitions, which `assign` can then read."""

    def assignment(self, timeout: float) -> Assignment | None:
        """Return this member's share, or None if a rebalance outlasts the timeout.

        The member gives up partitions only during this call, unless it is expelled. Offsets are
        committed under the last assignment that was returned.
        """

    def subscribe(self, group: str, topics: Collection[str]) -> None:
        """Join the group, and read the partitions it hands out from its offsets."""

    def pause(self, partitions: Collection[str]) -> None: ...

    def resume(self, partitions: Collection[str]) -> None: ...

    def poll(self, timeout: float, most: int = POLL_RECORDS) -> list[RecordBatch]:
        """Return up to `most` committed records, as soon as there are any."""

    def positions(self) -> dict[str, int]:
        """Return where reading stands, which may be past markers and aborted records."""

    def start_producer(
        self, transactional_id: str | None, linger_ms: int, batch_bytes: int = MESSAGE_BYTES
    ) -> None:
        """With an id, fence its earlier producers and settle their open transaction."""

    def begin(self) -> None: ...

    def send(
        self,
        topic: str,
        partition: int | None,
        messages: Iterable[Message],
        timestamp: float | None = None,
    ) -> None:
        """Without a `timestamp`, in seconds since the epoch, records bear the present time."""

    def flush(self) -> None:
        """Wait until all that was sent is stored, and raise if any of it was not."""

    def send_offsets(self, commits: Mapping[str, Commit]) -> None:
        """Add the group's offsets to the open transaction."""

    def commit_transaction(self) -> None: ...

    def commit_offsets(self, commits: Mapping[str, Commit]) -> None:
        """Commit the group's offsets outside any transaction."""

    def close(self) -> None:
        """Let go of everything, without waiting for what was not flushed. Never raises."""


def producer_config(settings: KafkaSettings, linger_ms: int, batch_bytes: int) -> dict[str, Any]:
    delivery_ms = round(settings.delivery_seconds * 1000)
    return {
        "linger.ms": linger_ms,
        "batch.size": batch_bytes - batch_bytes // 10,  # The libraries only estimate a batch.
        "retry.backoff.ms": 5,
        "delivery.timeout.ms": delivery_ms,
        "transaction.timeout.ms": delivery_ms,
    }


def next_chunk(records: int, size: int) -> int:
    """Return how many records to take at once, if they are like these, which have `size` bytes.

    The libraries count only records, and reading a text takes about ten times its size.
    """
    return max(min(CHUNK_BYTES * records // max(size, 1), CHUNK_RECORDS), 1)


def message_limit(config: Mapping[str, str]) -> int:
    """Return the size of the largest batch to send to a topic with these settings."""
    return min(int(config.get("max.message.bytes", MESSAGE_BYTES)), MESSAGE_BYTES)


def split(partition: str) -> tuple[str, int]:
    topic, _, number = partition.rpartition("/")
    return topic, int(number)


def partitions_of(topics: Mapping[str, Topic]) -> dict[str, str]:
    """Return each partition's name, with its topic's id."""
    return {f"{name}/{n}": t.id for name, t in topics.items() for n in range(t.partitions)}


def oauth_hook(name: str) -> Callable[[], tuple[Any, ...]]:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"cannot load the OAuth hook {name!r}: {error}") from error
