"""What the benchmarks on a real broker share."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import Producer

from streamxml.transport.base import Interrupted
from streamxml.transport.kafka.client import Client, partitions_of
from tests.broker import Broker


@contextmanager
def broker_in_folder(kind: type[Broker] = Broker) -> Iterator[tuple[Broker, Path]]:
    with tempfile.TemporaryDirectory() as name, kind(Path(name, "kafka")) as broker:
        yield broker, Path(name)


def committed(client: Client, group: str, topic: str) -> int:
    """Return the sum of a group's offsets, or 0 while its coordinator is starting."""
    try:
        commits = client.commits(group, partitions_of(client.describe([topic])))
        return sum(commit.offset for commit in commits.values())
    except Interrupted:
        return 0


def send_at_once(broker: Broker, topic: str, values: list[bytes], partitions: int) -> None:
    """One transaction makes a whole backlog appear at once, with no producer left running."""
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": topic})
    producer.init_transactions()
    producer.begin_transaction()
    for number, value in enumerate(values):
        producer.produce(topic, value, partition=number % partitions)
        if number % 10_000 == 0:
            producer.flush()
    producer.commit_transaction()


def resident_mib(process: subprocess.Popen) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])) / 1024


def run_parts(description: str | None, parts: list[Callable[[], None]]) -> None:
    """Run the parts that the command line names, or all of them."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(usage=description)
    parser.add_argument("parts", nargs="*")
    chosen = parser.parse_args().parts or list(named)
    if unknown := set(chosen) - named.keys():
        parser.error(f"there is no part {', '.join(unknown)}")
    for name in chosen:
        named[name]()
