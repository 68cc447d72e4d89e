"""What the daemon costs on a real broker.

python -m benchmarks.daemon [cpu] [latency] [partitions] [snapshot] [memory]
"""

import itertools
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import confluent_kafka
import kafka
import numpy as np

from benchmarks.chaos import Job, physics, stop
from benchmarks.ours import predict_and_learn
from benchmarks.report import publish
from benchmarks.servers import broker_in_folder, resident_mib, run_parts
from streamxml.engine.settings import MIB, EngineSettings
from streamxml.model.settings import ModelSettings
from streamxml.service.learning import learning_loop
from streamxml.service.process import quiet_collector
from streamxml.service.settings import LearnerSettings
from streamxml.state.store import Store
from streamxml.transport.files import StreamTransport
from streamxml.transport.kafka.client import POLL_RECORDS
from streamxml.transport.kafka.connection import connect
from streamxml.transport.kafka.kafka_python import BATCH_BYTES
from streamxml.transport.kafka.producer import Sender
from streamxml.transport.kafka.publisher import TRANSACTION_LINGER_MS
from streamxml.transport.kafka.settings import CLIENTS, GUARANTEES
from tests.broker import Broker, until
from tests.daemons import learner, spawned

MODELS = ("ensemble", "fast")
ROUNDS = 3
RATE = 1000
SPARSE_RATE = 100
WARM_UP_SECONDS = 3
LATENCY_SECONDS = 10
SNAPSHOT_BUDGET = 2048 * MIB
"""The filling events bring the model to over half of this."""
FILLING_EVENTS = 470_000
SNAPSHOTS = 2
MEMORY_EVENTS = 5_000_000
MEMORY_BUDGET = "256MiB"
MEMORY_SAMPLES = 10


def _cost(work: Callable[[], object], events: int) -> tuple[float, float]:
    """Return CPU microseconds per event over all threads, and events a second."""
    with quiet_collector():
        cpu, wall = time.process_time(), time.perf_counter()
        work()
        return (time.process_time() - cpu) / events * 1e6, events / (time.perf_counter() - wall)


def _bare_kafka_python(address: str, topic: str, output: str, count: int) -> None:
    common = {"bootstrap_servers": address, "metrics_enabled": False}
    with (
        kafka.KafkaConsumer(topic, auto_offset_reset="earliest", **common) as consumer,
        kafka.KafkaProducer(
            linger_ms=TRANSACTION_LINGER_MS, batch_size=BATCH_BYTES, **common
        ) as out,
    ):
        while count:
            for message in itertools.chain(*consumer.poll(100, POLL_RECORDS).values()):
                out.send(output, message.value, message.key, partition=message.partition)
                count -= 1


def _bare_confluent(address: str, topic: str, output: str, count: int) -> None:
    common = {"bootstrap.servers": address}
    consumer = confluent_kafka.Consumer(common | {"group.id": output, "enable.auto.commit": False})
    consumer.assign([confluent_kafka.TopicPartition(topic, 0, 0)])
    out = confluent_kafka.Producer(common | {"linger.ms": TRANSACTION_LINGER_MS})
    while count:
        for message in consumer.consume(POLL_RECORDS, 0.1):
            out.produce(output, message.value(), message.key(), message.partition())
            count -= 1
        out.poll(0)
    out.flush()
    consumer.close()


def cpu() -> None:
    """The three take turns and each round has its own ratio, since the machine's speed varies."""
    records, rows = physics(), []
    count, lines = len(records), [json.dumps(record).encode() for record in records]
    with broker_in_folder() as (broker, _), on_one_core():
        topic = broker.topic()
        broker.send(topic, records, "confluent")
        for client, copy in zip(CLIENTS, (_bare_kafka_python, _bare_confluent), strict=True):
            for name in MODELS:
                settings, rounds = EngineSettings(model=ModelSettings(name=name)), []
                for _ in range(ROUNDS):
                    alone = predict_and_learn(lines, name)
                    bare, _ = _cost(
                        partial(copy, broker.address, topic, broker.topic(), count), count
                    )
                    whole, rate = _cost(_daemon_run(broker, client, topic, settings), count)
                    rounds.append((alone, bare, whole, rate, whole / (alone + bare)))
                *costs, rate, ratio = np.median(rounds, axis=0)
                ratios = [figures[-1] for figures in rounds]
                spread = f"**{ratio:.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"
                rows.append([client, name, *(f"{c:.1f}" for c in costs), spread, f"{rate:,.0f}"])
    header = ["Client", "Model", "Model alone, µs", "Bare loop, µs", "Daemon, µs", "Ratio"]
    publish("daemon-cpu", [*header, "Events a second"], rows)


@contextmanager
def on_one_core() -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(before)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _daemon_run(broker: Broker, client: str, topic: str, settings: EngineSettings) -> Callable:
    output = broker.topic()
    details = {"output_topic": output, "group": output, "exit_at_end": True}
    return learner(broker.settings(client), topic, settings=settings, **details).run


def _delays(job: Job, events: list[dict], rate: int) -> np.ndarray:
    """Send at a steady rate. Return the seconds until each prediction could be read."""
    count = rate * (WARM_UP_SECONDS + LATENCY_SECONDS)
    values = [json.dumps(event | {"id": n}).encode() for n, event in enumerate(events[:count])]
    sent, seen = np.zeros(count), np.zeros(count)
    common = {"bootstrap.servers": job.broker.address, "socket.nagle.disable": True}
    # A request for each event would queue up in the broker, and that would be measured instead.
    producer = confluent_kafka.Producer(common | {"linger.ms": 2, "max.in.flight": 1})

    def send() -> None:
        began = time.perf_counter()
        for number, value in enumerate(values):
            time.sleep(max(began + number / rate - time.perf_counter(), 0))
            sent[number] = time.perf_counter()
            producer.produce(job.topic, value, partition=number % job.partitions)
        producer.flush()

    at_once = job.broker.settings(options={"fetch.min.bytes": "1"})
    with closing(connect(at_once)) as reader:
        reader.assign("latency", {f"{job.topic}.predictions/{n}": 0 for n in range(job.partitions)})
        threading.Thread(target=send, daemon=True).start()
        while not seen.all():
            for batch in reader.poll(1):
                now = time.perf_counter()
                seen[[json.loads(record.value)["id"] for record in batch.records]] = now
    return (seen - sent)[rate * WARM_UP_SECONDS :]


def _percentiles(job: Job, events: list[dict], rate: int) -> np.ndarray:
    """Return the median and the 99th percentile of a new learner's delays, in milliseconds."""
    with job.start() as process:
        job.broker.send(job.topic, [events[-1] | {"id": 0}])
        job.await_progress(process, 1)
        until(lambda: any(job.state.glob("*.snapshot")), "the first snapshot")
        delays = _delays(job, events, rate)
        stop(process)
    return np.percentile(delays, [50, 99]) * 1000


def latency() -> None:
    events, rows = physics(), []
    with broker_in_folder() as (broker, folder):
        for guarantee, client in itertools.product(GUARANTEES, CLIENTS):
            job = Job(broker, folder, 1, "--client", client, "--guarantee", guarantee)
            rows.append([guarantee, client, *(f"{x:.1f}" for x in _percentiles(job, events, RATE))])
    publish("daemon-latency", ["Guarantee", "Client", "p50, ms", "p99, ms"], rows)


def partitions() -> None:
    """Each client has its own broker, whose small heap would not hold the topics of both."""
    events, rows = physics(), []
    for client in CLIENTS:
        with broker_in_folder() as (broker, folder):
            jobs = (Job(broker, folder, count, "--client", client) for count in (4, 1000))
            few, many = (_percentiles(job, events, SPARSE_RATE)[0] for job in jobs)
            rows.append([client, f"{few:.0f}", f"{many:.0f}", f"**{many / few:.1f}**"])
    header = ["Client", "Median with 4 partitions, ms", "With 1,000, ms", "Ratio"]
    publish("daemon-partitions", header, rows)


def _novel(number: int, words: int) -> bytes:
    """An event with a new id, a new label and new words. One in four waits for feedback."""
    text = " ".join(f"w{number}x{n}" for n in range(words))
    labels = f'["l{number}", "common{number % 100}"]' if number % 4 else "null"
    return f'{{"id": {number}, "text": "usual{number % 100} {text}", "labels": {labels}}}'.encode()


def snapshot() -> None:
    """Fill a model, then time the gaps between small batches' answers while it is saved."""
    settings, answered = EngineSettings(memory=SNAPSHOT_BUDGET, hold_memory=16 * MIB), []
    # With their times, these would expire all that the filling left held, and that would be timed.
    records = [json.dumps(event | {"ts": None}).encode() for event in physics()[:20_000]]

    def filling() -> Iterator[list]:
        for start in range(0, FILLING_EVENTS, 1000):
            yield [(n, _novel(n, 30)) for n in range(start, start + 1000)]

    def steady() -> Iterator[list]:
        for start in itertools.cycle(range(0, len(records), 20)):
            if loop.service.stats.snapshots >= SNAPSHOTS:
                return
            yield list(enumerate(records[start : start + 20]))

    with tempfile.TemporaryDirectory() as name, quiet_collector():
        keeping = LearnerSettings(state=Path(name), keep_snapshots=1)
        learning_loop(StreamTransport("fill", filling(), len), settings, settings=keeping).run()
        sink = StreamTransport("steady", steady(), lambda _: answered.append(time.perf_counter()))
        keeping = LearnerSettings(state=Path(name), keep_snapshots=1, snapshot_interval=5)
        loop = learning_loop(sink, settings, settings=keeping)
        loop.run()
        gaps = np.diff(answered[10:]) * 1000
        on_disk = Store(name).snapshots()[-1].path.stat().st_blocks * 512
        flags = [
            "--state",
            name,
            "--memory",
            settings.memory,
            "--hold-memory",
            settings.hold_memory,
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        began = time.perf_counter()
        with spawned("run", "--input", "-", "--metrics-addr", "off", *flags, **pipes) as process:
            process.stdin.write(records[0] + b"\n")
            assert process.stdout.readline()
            recovery = time.perf_counter() - began
    header = ["Model, MiB", "On disk, MiB", "Usual gap, ms", "Longest pause, ms", "Restart, s"]
    in_memory = loop.service.task.report().memory["models"]
    sizes = [f"{size / MIB:,.0f}" for size in (in_memory, on_disk)]
    times = [f"{np.median(gaps):.1f}", f"{gaps.max():.0f}", f"{recovery:.1f}"]
    publish("daemon-snapshot", header, [sizes + times])


def memory() -> None:
    step, resident = MEMORY_EVENTS // MEMORY_SAMPLES, []
    flags = ["--client", "confluent", "--model", "fast", "--memory", MEMORY_BUDGET]
    with broker_in_folder() as (broker, folder):
        job = Job(broker, folder, 4, *flags, "--snapshot-interval", "30s")
        with job.start() as process, Sender(broker.settings(), job.topic) as sender:
            for end in range(step, MEMORY_EVENTS + 1, step):
                for number in range(end - step, end):
                    sender.send(_novel(number, 2), partition=number // 1000 % 4)
                sender.flush()
                job.await_progress(process, end)
                resident.append(f"{resident_mib(process):.0f}")
            stop(process)
    counts = [f"{step * (n + 1) / 1e6:g}" for n in range(MEMORY_SAMPLES)]
    publish("daemon-memory", ["Million events", *counts], [["Resident MiB", *resident]])


def main() -> None:
    run_parts(__doc__, [cpu, latency, partitions, snapshot, memory])


if __name__ == "__main__":
    main()
