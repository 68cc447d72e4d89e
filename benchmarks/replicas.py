"""Predict-only throughput of one replica and of two, on a real broker.

python -m benchmarks.replicas
"""

import json
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.chaos import physics
from benchmarks.datasets import load
from benchmarks.report import publish
from benchmarks.servers import broker_in_folder, committed, send_at_once
from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import EventBatch
from streamxml.state.store import Store
from streamxml.transport.kafka.settings import CLIENTS
from tests.broker import Broker, until
from tests.daemons import spawned

PARTITIONS = 4
COPIES = {"kafka-python": 1, "confluent": 2}
"""How many times the data set is sent, so that each run lasts some seconds."""


def throughput(broker: Broker, state: Path, client: str, replicas: int, items: list) -> float:
    topic = broker.topic(PARTITIONS)
    group = f"streamxml.{topic}.replicas"
    flags = ["--topic", topic, "--state", state, "--client", client, "--metrics-addr", "off"]
    with ExitStack() as stack:
        for _ in range(replicas):
            stack.enter_context(spawned("serve", *flags, "--bootstrap-servers", broker.address))
        until(lambda: broker.members(group) == replicas, "the replicas")
        send_at_once(broker, topic, items, PARTITIONS)
        began, watcher = time.perf_counter(), stack.enter_context(broker.client())
        until(lambda: committed(watcher, group, topic) >= len(items), "the predictions")
        return len(items) / (time.perf_counter() - began)


def main() -> None:
    items = [json.dumps(event | {"labels": None}).encode() for event in physics()]
    rows = []
    with broker_in_folder() as (broker, folder):
        engine = Engine(EngineSettings())
        engine.process(EventBatch.of(load("se-physics").train))
        Store(folder / "state").save(engine)
        for client in CLIENTS:
            sent = items * COPIES[client]
            one, two = (throughput(broker, folder / "state", client, n, sent) for n in (1, 2))
            rows.append([client, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}"])
    publish("replicas", ["Client", "One replica, items a second", "Two replicas", "Ratio"], rows)


if __name__ == "__main__":
    main()
