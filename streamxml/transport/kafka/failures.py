"""What is done about each of Kafka's errors, whichever client reports it.

- Retry in place. Both libraries do so for fetches, sends and the steps of a transaction, until
  the delivery timeout. `repeatable` does it for the other requests, until the broker timeout.
- Abort and replay, once those retries run out or the transaction cannot go on: `Interrupted`.
  The loop logs it, counts it and fails readiness until it has connected again.
- Stop, when only a person can mend it: any other `BrokerError`, with the right or the setting.
"""

import enum
import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar, cast

import msgspec

from streamxml.transport.base import BrokerError, Interrupted
from streamxml.transport.kafka.client import Client

Method = TypeVar("Method", bound=Callable[..., Any])

RETRY_SECONDS = 0.1


class Code(enum.IntEnum):
    """The error codes of Kafka's protocol that no retry mends."""

    CORRUPT_MESSAGE = 2
    MESSAGE_TOO_LARGE = 10
    INVALID_TOPIC_EXCEPTION = 17
    RECORD_LIST_TOO_LARGE = 18
    INVALID_REQUIRED_ACKS = 21
    INCONSISTENT_GROUP_PROTOCOL = 23
    INVALID_GROUP_ID = 24
    INVALID_SESSION_TIMEOUT = 26
    INVALID_COMMIT_OFFSET_SIZE = 28
    TOPIC_AUTHORIZATION_FAILED = 29
    GROUP_AUTHORIZATION_FAILED = 30
    CLUSTER_AUTHORIZATION_FAILED = 31
    INVALID_TIMESTAMP = 32
    UNSUPPORTED_SASL_MECHANISM = 33
    UNSUPPORTED_VERSION = 35
    INVALID_PARTITIONS = 37
    INVALID_REPLICATION_FACTOR = 38
    INVALID_CONFIG = 40
    UNSUPPORTED_FOR_MESSAGE_FORMAT = 43
    POLICY_VIOLATION = 44
    INVALID_TRANSACTION_TIMEOUT = 50
    TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53
    SASL_AUTHENTICATION_FAILED = 58
    UNSUPPORTED_COMPRESSION_TYPE = 76
    GROUP_MAX_SIZE_REACHED = 81
    FENCED_INSTANCE_ID = 82
    INVALID_RECORD = 87


PERMANENT = frozenset(Code)
ADVICE: dict[int | None, str] = {
    Code.CORRUPT_MESSAGE: "a batch is damaged, or a record for a compacted topic has no key",
    Code.MESSAGE_TOO_LARGE: "the record is too large: raise the topic's max.message.bytes",
    Code.INVALID_TOPIC_EXCEPTION: "a topic's name may only have letters, digits, '.', '_' and '-'",
    Code.RECORD_LIST_TOO_LARGE: "the batch is too large: raise the topic's segment.bytes",
    Code.INVALID_REQUIRED_ACKS: "remove --client-option acks",
    Code.INCONSISTENT_GROUP_PROTOCOL: "another kind of program uses the group: change --group",
    Code.INVALID_GROUP_ID: "change --group",
    Code.INVALID_SESSION_TIMEOUT: "set --client-option session.timeout.ms within the brokers' "
    "group.min.session.timeout.ms and group.max.session.timeout.ms",
    Code.INVALID_COMMIT_OFFSET_SIZE: "raise the max.message.bytes of __consumer_offsets",
    Code.CLUSTER_AUTHORIZATION_FAILED: "before Kafka 2.8, grant IdempotentWrite on the cluster",
    Code.INVALID_TIMESTAMP: "check this host's clock, and message.timestamp.after.max.ms",
    Code.UNSUPPORTED_SASL_MECHANISM: "change --sasl-mechanism",
    Code.UNSUPPORTED_VERSION: "the brokers lack a feature: try --guarantee at-least-once",
    Code.INVALID_PARTITIONS: "create the topic by hand",
    Code.INVALID_REPLICATION_FACTOR: "start more brokers, or lower --replication-factor",
    Code.INVALID_CONFIG: "create the topic by hand",
    Code.UNSUPPORTED_FOR_MESSAGE_FORMAT: "raise the topic's message.format.version",
    Code.POLICY_VIOLATION: "the cluster has a policy against it: create the topic by hand",
    Code.INVALID_TRANSACTION_TIMEOUT: "set --client-option transaction.timeout.ms within the "
    "brokers' transaction.max.timeout.ms",
    Code.UNSUPPORTED_COMPRESSION_TYPE: "change the topic's or the client's compression.type",
    Code.GROUP_MAX_SIZE_REACHED: "run fewer replicas, or raise the brokers' group.max.size",
    Code.FENCED_INSTANCE_ID: "give each replica its own group.instance.id",
    Code.INVALID_RECORD: "with cleanup.policy=compact every record needs a key, and it has its "
    "input's: give the inputs keys, or set cleanup.policy=delete",
}


class LoginRefused(BrokerError):
    def __init__(self) -> None:
        super().__init__("the broker refused the login: check the SASL user, password or token")


class Denied(BrokerError):
    def __init__(self, right: str, resource: str) -> None:
        super().__init__(f"this user lacks the right {right} on {resource}")


class Unanswered(Interrupted):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"a transaction's coordinator did not answer in {seconds:g} s")


class Report(NamedTuple):
    """An error as a library gives it. Its own errors have no code, or one below 0."""

    code: int | None
    detail: str
    topic: str | None = None


class Uses(msgspec.Struct):
    """What a client has used so far. Kafka's refusals seldom say which resource they mean."""

    group: str = ""
    transactional_id: str | None = None
    topics: set[tuple[str, str]] = set()
    """Each with the right that it takes."""


def hidden(topic: str, uses: Uses) -> Denied:
    """Return the error for a topic that this user may not see.

    Read and Write each bring Describe with them, so a right that was in use is the one to grant.
    """
    rights = sorted(right for name, right in uses.topics if name == topic)
    return Denied(" and ".join(rights) or "Describe", f"the topic {topic}")


def lacks(client: Client, topic: str, right: str) -> bool:
    """Return whether the cluster says that this user does not have a right on a topic."""
    try:
        found = client.describe([topic]).get(topic)
    except Denied:
        return True
    return bool(found and found.rights and right.upper() not in found.rights)


def classify(reports: Sequence[Report], client: Client, uses: Uses) -> BrokerError:
    """Return the error to raise. One permanent report outweighs the others, which it caused."""
    code, detail, _ = next((x for x in reports if x.code in PERMANENT), reports[0])
    # kafka-python can fail every waiting record with the error of one.
    topic = " or ".join(sorted({x.topic for x in reports if x.topic and x.code == code}))
    match code:
        case Code.SASL_AUTHENTICATION_FAILED:
            return LoginRefused()
        case Code.GROUP_AUTHORIZATION_FAILED:
            return Denied("Read", f"the group {uses.group}")
        case Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
            return Denied("Write", f"the transactional id {uses.transactional_id}")
        case Code.TOPIC_AUTHORIZATION_FAILED:
            used = sorted(uses.topics)
            suspects = [use for use in used if lacks(client, *use)] or used
            names = " or ".join(f"{right} on the topic {name}" for name, right in suspects)
            return BrokerError(f"this user lacks the right {names or detail}")
    if code in ADVICE:
        request = f"a record for the topic {topic}" if topic else "a request"
        return BrokerError(f"Kafka refused {request} ({detail}): {ADVICE[code]}")
    return Interrupted(f"sending to the topic {topic}: {detail}" if topic else detail)


def translated(method: Method) -> Method:
    """Classify the library's errors that leave a client's method.

    The client has `uses`, and `reports(error)`, which is empty for an error of another origin.
    """

    @functools.wraps(method)
    def call(client: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return method(client, *arguments, **keywords)
        except Exception as error:
            if reports := client.reports(error):
                raise classify(reports, client, client.uses) from error
            raise

    return cast(Method, call)


def repeatable(method: Method) -> Method:
    """As `translated`, for a request that may be made again after the client's `refresh()`."""
    attempt = translated(method)

    @functools.wraps(method)
    def call(client: Any, *arguments: Any, **keywords: Any) -> Any:
        deadline = time.monotonic() + client.settings.timeout
        while True:
            try:
                return attempt(client, *arguments, **keywords)
            except Interrupted:
                if time.monotonic() > deadline:
                    raise
            time.sleep(RETRY_SECONDS)
            client.refresh()

    return cast(Method, call)


def in_background(step: Callable[..., object], *arguments: object) -> Future[object]:
    """Begin a step of a transaction that the library could wait on for ever.

    It runs in a thread, which is safe to leave behind: the next producer fences this one.
    """
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(step(*arguments))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="kafka transaction", daemon=True).start()
    return outcome


def within(seconds: float, step: Callable[..., object], *arguments: object) -> None:
    """Take such a step, and give it up after `seconds`."""
    try:
        in_background(step, *arguments).result(seconds)
    except TimeoutError:
        raise Unanswered(seconds) from None
