"""How to reach a cluster, and which topics to use."""

from pathlib import Path

import msgspec

from streamxml.errors import SettingsError

CLIENTS = ("kafka-python", "confluent")
PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
GUARANTEES = ("exactly-once", "at-least-once")
CONTROL_SUFFIX = ".control"
DELIVERY_TIMEOUT = "delivery.timeout.ms"
DELIVERY_MS = 30_000


class KafkaSettings(msgspec.Struct, frozen=True, kw_only=True):
    bootstrap_servers: str = "localhost:9092"
    client: str = "kafka-python"
    security_protocol: str = "PLAINTEXT"
    ssl_ca: Path | None = None
    ssl_cert: Path | None = None
    ssl_key: Path | None = None
    ssl_key_password: str | None = None
    sasl_mechanism: str = "PLAIN"
    sasl_username: str | None = None
    sasl_password: str | None = None
    oauth_hook: str | None = None
    """`module:function`, which returns a token, its expiry in seconds since the epoch, and
    optionally a principal and a dict of SASL extensions."""
    options: dict[str, str] = {}
    """Passed to the client as they are, under its own names."""
    timeout: float = 10.0
    """The seconds to wait for the cluster to answer."""
    replication_factor: int | None = None
    """For the topics that are created. By default it is the input's."""

    def __post_init__(self) -> None:
        if self.timeout <= 0:
            raise SettingsError(f"the broker timeout must be positive, not {self.timeout}")
        if self.replication_factor is not None and not 0 < self.replication_factor < 1 << 15:
            raise SettingsError(f"the replication factor cannot be {self.replication_factor}")
        if not self.options.get(DELIVERY_TIMEOUT, "1").isdecimal():
            raise SettingsError(f"{DELIVERY_TIMEOUT} is a number of milliseconds")
        if (self.ssl_ca or self.ssl_cert or self.ssl_key) and not self.uses_tls:
            raise SettingsError("certificates need --security-protocol SSL or SASL_SSL")
        if self.ssl_key and not self.ssl_cert:
            raise SettingsError("--ssl-key needs --ssl-cert")
        if not self.uses_sasl:
            if self.sasl_username or self.sasl_password or self.oauth_hook:
                raise SettingsError("a login needs --security-protocol SASL_SSL or SASL_PLAINTEXT")
        elif (self.sasl_mechanism == "OAUTHBEARER") != bool(self.oauth_hook):
            raise SettingsError("--sasl-mechanism OAUTHBEARER and --oauth-hook go together")
        elif not self.oauth_hook and not (self.sasl_username and self.sasl_password):
            raise SettingsError(f"SASL {self.sasl_mechanism} needs a user name and a password")

    def __repr__(self) -> str:
        return f"KafkaSettings({self.bootstrap_servers!r})"  # never the secrets

    @property
    def delivery_seconds(self) -> float:
        """How long a record or a step of a transaction is retried in place."""
        return (int(self.options.get(DELIVERY_TIMEOUT, 0)) or DELIVERY_MS) / 1000

    @property
    def uses_tls(self) -> bool:
        return self.security_protocol.endswith("SSL")

    @property
    def uses_sasl(self) -> bool:
        return self.security_protocol.startswith("SASL")


class TopicSettings(msgspec.Struct, kw_only=True):
    """Names that are left empty are derived from the first input topic's."""

    topics: tuple[str, ...]
    feedback_topics: tuple[str, ...] = ()
    output_topic: str = ""
    dead_letter_topic: str = ""
    control_topic: str = ""
    review_topic: str = ""
    """Where items go for a person to label. There is none unless it is named."""
    group: str = ""
    guarantee: str = "exactly-once"
    replicated: bool = False
    """Whether replicas publish the predictions, and the learner reads them back to score them."""
    sharded: bool = False
    """Whether the group's learners share the partitions, with a task for each number."""
    skip_gaps: bool = False
    exit_at_end: bool = False
    snapshot_interval: float = 300.0
    """The seconds of input that a restart may have to replay, for checking its retention."""

    def __post_init__(self) -> None:
        if not self.topics:
            raise SettingsError("name at least one input topic with --topic")
        first = self.topics[0]
        self.output_topic = self.output_topic or f"{first}.predictions"
        self.dead_letter_topic = self.dead_letter_topic or f"{first}.dead-letter"
        self.control_topic = self.control_topic or first + CONTROL_SUFFIX
        self.group = self.group or f"streamxml.{first}"
        roles = dict.fromkeys(self.inputs, "an input")
        for topic, role in [
            (self.output_topic, "the output topic"),
            (self.dead_letter_topic, "the dead-letter topic"),
            (self.control_topic, "the control topic"),
            (self.review_topic, "the review topic"),
        ]:
            if roles.setdefault(topic, role) != role:
                raise SettingsError(f"{topic} is {role}, and cannot also be {roles[topic]}")

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.topics, *self.feedback_topics)

    @property
    def order_topic(self) -> str:
        """Where sharded learners record in which order each task read its partitions."""
        return f"{self.group}.order"

    @property
    def transactional(self) -> bool:
        return self.guarantee == "exactly-once"
