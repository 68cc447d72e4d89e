"""Whether a cluster, its rights and its topics will do. Nothing here writes a record."""

from collections.abc import Iterator, Mapping

from streamxml.errors import InputError, SettingsError, StreamxmlError
from streamxml.transport.base import BrokerError
from streamxml.transport.kafka.client import Client, Topic, message_limit, partitions_of
from streamxml.transport.kafka.connection import create_topic, replication_factor
from streamxml.transport.kafka.failures import Denied, lacks
from streamxml.transport.kafka.settings import TopicSettings

Finding = StreamxmlError | str
"""An error, which stops a start, or a warning."""

DOWNTIME_SECONDS = 3600
"""The shortest stop that the inputs' retention should allow for."""
SMALL_MESSAGE_BYTES = 100_000


def learner_rights(settings: TopicSettings) -> dict[str, str]:
    """Return the right that a learner needs on each of its topics."""
    rights = dict.fromkeys([*settings.inputs, settings.control_topic], "Read")
    rights[settings.output_topic] = "Read" if settings.replicated else "Write"
    if settings.review_topic:
        rights[settings.review_topic] = "Write"
    if settings.sharded:
        rights[settings.order_topic] = "Write"
    return rights | {settings.dead_letter_topic: "Write"}


def replica_rights(settings: TopicSettings) -> dict[str, str]:
    return dict.fromkeys(settings.topics, "Read") | {settings.output_topic: "Write"}


def review(client: Client, settings: TopicSettings, rights: Mapping[str, str]) -> Iterator[Finding]:
    """Yield what is wrong with the cluster, and with the topics of `rights`. Every start asks."""
    topics: dict[str, Topic] = {}
    for name, right in rights.items():
        if lacks(client, name, right):
            yield Denied(right, f"the topic {name}")
            continue
        topics |= client.describe([name])
        if name in settings.inputs and name not in topics:
            yield InputError(
                f"the topic {name} does not exist: check the name, "
                "or fill it with `streamxml produce`"
            )
    yield from _internal_topics(client, settings)
    if settings.sharded:
        yield from unequal_widths(settings, topics)
    factor = replication_factor(client, [topics[x] for x in settings.inputs if x in topics])
    for name, topic in topics.items():
        config = client.config(name)
        yield from _replication(name, topic, config, factor)
        if not config:
            yield (
                f"the settings of the topic {name} cannot be checked: grant DescribeConfigs on it"
            )
        elif name in settings.inputs:
            yield from _input(name, config, settings.snapshot_interval)
        elif name == settings.control_topic:
            yield from _control(name, topic, config)
        else:
            yield from _destination(name, config)


def rehearse(client: Client, settings: TopicSettings) -> Iterator[Finding]:
    """Yield what only a learner's start would show, without disturbing one that is running."""
    visible = [name for name in learner_rights(settings) if _sees(client, name)]
    topics = client.describe(visible) if visible else {}
    inputs = {name: topics[name] for name in settings.inputs if name in topics}
    for name in visible:
        if name not in topics and name not in settings.inputs:
            try:
                create_topic(client, name, 1, {}, inputs.values(), dry_run=True)
            except BrokerError as error:
                yield error
    # Without its own topics, Kafka would keep the requests below waiting.
    if not inputs or any(_internal_topics(client, settings)):
        return
    try:
        has_run = bool(client.commits(settings.group, partitions_of(inputs)))
        client.try_group(settings.group, next(iter(inputs)))
        if settings.transactional and settings.sharded:
            client.start_producer(f"{settings.group}.check", 0)
        elif settings.transactional and has_run:
            yield (
                f"Write on the transactional id {settings.group} was not tried: the group has "
                "offsets, and trying would interrupt a learner that is running"
            )
        elif settings.transactional:
            client.start_producer(settings.group, 0)
    except BrokerError as error:
        yield error


def unequal_widths(settings: TopicSettings, topics: Mapping[str, Topic]) -> Iterator[SettingsError]:
    """A sharded learner's task has the partition with its own number in each of these topics."""
    first, control = settings.topics[0], settings.control_topic
    served = [settings.output_topic] if settings.replicated else []
    for name in [*settings.inputs, *served, settings.order_topic] if first in topics else ():
        if name in topics and topics[name].partitions != topics[first].partitions:
            yield SettingsError(
                f"--sharded needs as many partitions in {name} as in {first}, and they have "
                f"{topics[name].partitions} and {topics[first].partitions}: add to the narrower one"
            )
    if control in topics and topics[control].partitions > 1:
        yield SettingsError(f"--sharded needs a control topic of one partition, unlike {control}")


def _sees(client: Client, topic: str) -> bool:
    return not lacks(client, topic, "Describe")


def _internal_topics(client: Client, settings: TopicSettings) -> Iterator[Finding]:
    """Kafka creates these at first use. With too few brokers, clients wait for them in vain."""
    brokers, config = client.cluster()
    factors = {"__consumer_offsets": "offsets.topic.replication.factor"}
    if settings.transactional:
        factors["__transaction_state"] = "transaction.state.log.replication.factor"
    for topic, setting in factors.items():
        factor = int(config.get(setting, 1))
        if factor > brokers and _sees(client, topic) and not client.describe([topic]):
            yield BrokerError(
                f"Kafka cannot create its topic {topic}, since {setting} is {factor} and the "
                f"number of brokers is {brokers}: lower that setting, or start more brokers"
            )


def _replication(
    name: str, topic: Topic, config: Mapping[str, str], factor: int | None
) -> Iterator[str]:
    if factor and topic.replicas < factor:
        yield (
            f"the topic {name} has a replication factor of {topic.replicas}, not {factor}, so it "
            "outlasts the loss of fewer brokers: reassign its partitions to more replicas"
        )
    if topic.in_sync < (needed := int(config.get("min.insync.replicas", 1))):
        yield (
            f"a partition of the topic {name} has fewer replicas in sync ({topic.in_sync}) than "
            f"min.insync.replicas ({needed}), so writes may wait: bring its brokers back"
        )


def _input(name: str, config: Mapping[str, str], snapshot_interval: float) -> Iterator[str]:
    """An input is the write-ahead log, so it must keep all that came after the last snapshot."""
    needed_ms = round((snapshot_interval + DOWNTIME_SECONDS) * 1000)
    policy = config.get("cleanup.policy", "delete")
    if "delete" in policy and 0 <= int(config.get("retention.ms", -1)) < needed_ms:
        yield (
            f"the topic {name} may delete events that a restart has to replay: raise its "
            f"retention.ms from {config['retention.ms']} to at least {needed_ms}"
        )
    if "delete" in policy and int(config.get("retention.bytes", -1)) >= 0:
        yield (
            f"the topic {name} may delete events that a restart has to replay: see that its "
            f"retention.bytes, {config['retention.bytes']}, holds {needed_ms // 1000} s of them"
        )
    if "compact" in policy and int(config.get("min.compaction.lag.ms", 0)) < needed_ms:
        yield (
            f"the topic {name} may compact away events that a restart has to replay: raise its "
            f"min.compaction.lag.ms to at least {needed_ms}"
        )


def _control(name: str, topic: Topic, config: Mapping[str, str]) -> Iterator[str]:
    if topic.partitions > 1:
        yield f"the control topic {name} keeps its commands in order only with one partition"
    if "compact" in config.get("cleanup.policy", "") or config.get("retention.ms", "-1") != "-1":
        yield (
            f"the control topic {name} can lose label commands: "
            "set its cleanup.policy=delete and retention.ms=-1"
        )


def _destination(name: str, config: Mapping[str, str]) -> Iterator[str]:
    if "compact" in config.get("cleanup.policy", ""):
        yield (
            f"the topic {name} is compacted, so an input without a key would stop the stream: "
            "give every input a key, or set cleanup.policy=delete"
        )
    if (limit := message_limit(config)) < SMALL_MESSAGE_BYTES:
        yield (
            f"the topic {name} takes records of only {limit:,} bytes: "
            f"raise its max.message.bytes to at least {SMALL_MESSAGE_BYTES}"
        )
