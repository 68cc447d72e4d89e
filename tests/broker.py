"""A real Apache Kafka for tests and benchmarks, and the plain ways to fill and read it."""

import json
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import closing, suppress

from kafka import KafkaAdminClient
from kafka.errors import RetriableError

from streamxml.transport.kafka.client import Mark, partitions_of
from streamxml.transport.kafka.connection import connect, ensure_topic
from streamxml.transport.kafka.producer import Sender
from streamxml.transport.kafka.settings import KafkaSettings
from tests.data import ROOT, skip_outside_ci

HOST = "127.0.0.1"
DEADLINE_SECONDS = 180
POLL_SECONDS = 0.05
STREAMXML = [sys.executable, "-m", "streamxml"]


def free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def until(condition, what="a condition", seconds=DEADLINE_SECONDS):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(POLL_SECONDS)
    return value


def require(program, package):
    if not shutil.which(program):
        skip_outside_ci(f"{program} is missing: apt install {package}")


class Broker:
    """deploy/local-kafka in a child process. As a context manager, it starts and is killed."""

    replicas = 1

    def __init__(self, directory, arguments=(), port=None):
        self.directory = directory
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self.arguments = list(arguments)
        self.log = directory / f"{self.port}.log"
        self.process = None

    def settings(self, client="confluent", **changes):
        fields = {"bootstrap_servers": self.address, "client": client, "timeout": 60}
        return KafkaSettings(**fields | changes)

    def start(self):
        self.launch()
        self.await_start()

    def launch(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, ROOT / "deploy" / "local-kafka", "--port", str(self.port)]
        command += ["--dir", self.directory, "--heap", "384m", *self.arguments]
        # After a kill, do not wait nine seconds for the dead broker's lease to run out.
        command += ["--set", "broker.session.timeout.ms=3000"]
        command += ["--set", "broker.heartbeat.interval.ms=300"]
        command += ["--set", "transaction.abort.timed.out.transaction.cleanup.interval.ms=1000"]
        command += ["--set", "group.min.session.timeout.ms=1000"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def await_start(self):
        until(self._is_listening, "the broker", seconds=600)
        connect(self.settings()).close()

    def _is_listening(self):
        assert self.process.poll() is None, self.log.read_text()[-3000:]
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def client(self):
        return closing(connect(self.settings()))

    def topic(self, partitions=1, name=None, config=None, replicas=None):
        name = name or f"t{uuid.uuid4().hex[:8]}"
        with closing(
            connect(self.settings(replication_factor=replicas or self.replicas))
        ) as client:
            ensure_topic(client, name, partitions, config or {})
        return name

    def send(self, topic, events, client="kafka-python", **details):
        """Send dicts as JSON keyed by their id, and anything else as it is."""
        patient = {"delivery.timeout.ms": str(DEADLINE_SECONDS * 1000)}
        with Sender(self.settings(client, options=patient), topic) as sender:
            for event in events:
                if isinstance(event, dict):
                    sender.send(json.dumps(event).encode(), str(event["id"]).encode(), **details)
                else:
                    sender.send(event, **details)

    def members(self, group):
        """Return how many members a consumer group has, or 0 until it is stable."""
        with KafkaAdminClient(bootstrap_servers=self.address) as admin, suppress(RetriableError):
            found = admin.describe_groups([group])[group]
            return len(found["members"]) if found["group_state"] == "Stable" else 0

    def read(self, topic):
        """Return a topic's committed records."""
        with self.client() as client:
            if not (names := partitions_of(client.describe([topic]))):
                return []
            starts, ends = client.offsets(names, Mark.FIRST), client.offsets(names, Mark.STABLE)
            records = []
            client.assign("test-reader", starts)
            deadline = time.monotonic() + DEADLINE_SECONDS
            while any((starts | client.positions())[name] < ends[name] for name in names):
                assert time.monotonic() < deadline, f"gave up reading {topic}"
                records += [record for batch in client.poll(0.1) for record in batch.records]
            return records

    def predictions(self, topic):
        return [json.loads(record.value) for record in self.read(f"{topic}.predictions")]
