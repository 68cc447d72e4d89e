"""Three real brokers with access control, and the ways in which an operator disturbs them."""

import random
import socket
from contextlib import ExitStack, suppress
from functools import cached_property

from confluent_kafka import KafkaException
from confluent_kafka import admin as ck

from tests.broker import DEADLINE_SECONDS, HOST, Broker, until

BROKERS = 3
USER = "streamxml"
LOGIN_GAP, CONTROLLER_GAP = 100, 200


def _free_base_port():
    """Return a port that is free, with all those that the cluster derives from it."""
    while True:
        base = random.SystemRandom().randrange(10_000, 30_000)
        with suppress(OSError), ExitStack() as held:
            for gap in (0, LOGIN_GAP, CONTROLLER_GAP):
                for port in range(base + gap, base + gap + BROKERS):
                    held.enter_context(socket.create_server((HOST, port)))
            return base


class Cluster(Broker):
    """Is filled and read as one broker is. Its topics have three replicas; its default is one."""

    replicas = BROKERS

    def __init__(self, directory):
        base = _free_base_port()
        arguments = [f"--port={base}", f"--brokers={BROKERS}"]
        arguments += [f"--access-control={base + LOGIN_GAP}", "--set=min.insync.replicas=2"]
        arguments += ["--set=controller.quorum.fetch.timeout.ms=3000"]
        self.nodes = {
            n + 1: Broker(directory, [*arguments, f"--only={n + 1}"], base + n)
            for n in range(BROKERS)
        }
        self.address = ",".join(node.address for node in self.nodes.values())
        self.login_address = f"{HOST}:{base + LOGIN_GAP}"

    def settings(self, client="confluent", **changes):
        return super().settings(client, **{"timeout": 30} | changes)

    def start(self):
        for node in self.nodes.values():
            node.launch()
        for node in self.nodes.values():
            node.await_start()
        self.await_health()

    def kill(self):
        for node in self.nodes.values():
            node.kill()

    @cached_property
    def admin(self):
        quiet = {"log_level": 0, "reconnect.backoff.max.ms": 200}
        return ck.AdminClient({"bootstrap.servers": self.address} | quiet)

    def await_health(self):
        """Wait until every broker is up and every replica is in sync."""

        def healthy():
            with suppress(KafkaException):
                metadata = self.admin.list_topics(timeout=2)
                partitions = [p for t in metadata.topics.values() for p in t.partitions.values()]
                in_sync = all(len(p.isrs) == len(p.replicas) for p in partitions)
                return len(metadata.brokers) == BROKERS and in_sync

        until(healthy, "a healthy cluster")

    def leader(self, topic):
        """Return the broker that leads a topic's first partition."""
        return self.nodes[self.admin.list_topics(topic, 30).topics[topic].partitions[0].leader]

    def restart(self, node):
        node.process.wait(DEADLINE_SECONDS)
        node.start()
        self.await_health()

    def restart_in_turn(self):
        """A rolling restart: each broker hands over its partitions, stops and catches up again."""
        for node in self.nodes.values():
            node.process.terminate()
            self.restart(node)

    def user(self, client):
        """Return settings that log in as the user whose rights are limited."""
        login = {"security_protocol": "SASL_PLAINTEXT", "sasl_username": USER}
        login |= {"sasl_password": USER, "bootstrap_servers": self.login_address}
        return self.settings(client, **login)

    def grant(self, rights):
        """Each right is (operation, kind of resource, name). A name that ends in * is a prefix."""
        bindings = [ck.AclBinding(*_fields(*right)) for right in rights]
        self._await_rights(self.admin.create_acls(bindings))

    def revoke(self, rights):
        filters = [ck.AclBindingFilter(*_fields(*right)) for right in rights]
        self._await_rights(self.admin.delete_acls(filters))

    def _await_rights(self, futures):
        """Brokers apply changes in order, so one that knows a later topic knows the rights."""
        for future in futures.values():
            future.result(DEADLINE_SECONDS)
        marker = self.topic(replicas=1)
        for node in self.nodes.values():
            metadata = _only_from(node.address)
            until(lambda metadata=metadata: marker in metadata().topics, "the rights to spread")
        self.admin.delete_topics([marker])[marker].result(DEADLINE_SECONDS)


def _only_from(address):
    """A new client's first request goes to its bootstrap server."""
    return lambda: ck.AdminClient({"bootstrap.servers": address}).list_topics(timeout=30)


def _fields(operation, kind, name):
    pattern = "PREFIXED" if name.endswith("*") else "LITERAL"
    operation = operation.replace("Configs", "_Configs").upper()
    kind = kind.upper().replace(" ", "_")
    return kind, name.removesuffix("*"), pattern, f"User:{USER}", "*", operation, "ALLOW"
