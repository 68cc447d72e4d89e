"""What unusual backlogs cost a learner, on a real broker.

python -m benchmarks.backlogs [large] [fetches] [replicated]
"""

import json
import re
import time
from collections.abc import Iterable
from pathlib import Path

from confluent_kafka import Producer

from benchmarks.chaos import Job, physics
from benchmarks.report import publish
from benchmarks.servers import broker_in_folder, run_parts
from streamxml.transport.kafka.confluent import FETCH_BYTES
from streamxml.transport.kafka.settings import CLIENTS
from tests.broker import Broker
from tests.daemons import drain, events, saved_engine, spawned

LARGE_RECORDS = 2500
LARGE_BYTES = 500_000
SMALL_BATCH_BYTES = 1 << 14
"""The default of Kafka's Java producer."""
FETCH_ROUNDS = 3
OLD_ITEMS = 150_000
OLD_DAYS = 60
FEEDBACK_DELAY = 100
"""The items between one and its feedback."""


def fill(
    broker: Broker, topic: str, timed: Iterable[tuple[float, dict]], **options: object
) -> None:
    """Send each event with the record time that comes with it."""
    dotted = {name.replace("_", "."): value for name, value in options.items()}
    producer = Producer({"bootstrap.servers": broker.address} | dotted)
    for number, (seconds, event) in enumerate(timed):
        producer.produce(topic, json.dumps(event), str(event["id"]), timestamp=int(seconds * 1000))
        if number % 1000 == 0:
            producer.flush()
    producer.flush()


def peak_mib(job: Job) -> float:
    """Run a learner to the end of its topic, and return the most memory that it had."""
    # Linux's own figure for a child, from wait4, starts at the peak of its parent.
    with job.start("--exit-at-end") as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            if found := re.search(r"VmHWM:\s*(\d+)", status):
                peak_kib = int(found[1])
            time.sleep(0.02)
    assert process.returncode == 0
    return peak_kib / 1024


def large() -> None:
    rows = []
    with broker_in_folder() as (broker, folder):
        for client in CLIENTS:
            peaks = []
            for filler in ("", " word" * (LARGE_BYTES // 5)):
                job = Job(broker, folder, 4, "--client", client, "--memory", "128MiB")
                padded = (x | {"text": x["text"] + filler} for x in events(LARGE_RECORDS))
                fill(broker, job.topic, ((time.time(), x) for x in padded), compression_type="zstd")
                peaks.append(f"{peak_mib(job):.0f}")
                assert saved_engine(job.state).learned == LARGE_RECORDS
            rows.append([client, *peaks])
    publish("backlogs-large", ["Client", "Peak MiB, small records", "Records of 500 kB"], rows)


def fetches() -> None:
    """The sizes take turns, and each keeps its best round."""
    records, rates = physics(), dict.fromkeys((FETCH_BYTES, 1 << 20), 0.0)
    with broker_in_folder() as (broker, _):
        topic = broker.topic(4)
        fill(broker, topic, ((time.time(), x) for x in records), batch_size=SMALL_BATCH_BYTES)
        for size in list(rates) * FETCH_ROUNDS:
            options = {"fetch.max.bytes": str(size)}
            settings, output = broker.settings(options=options), broker.topic()
            began = time.perf_counter()
            drain(settings, topic, output_topic=output, group=output)
            rates[size] = max(rates[size], len(records) / (time.perf_counter() - began))
    rows = [[f"{size >> 10:,} KiB", f"{rate:,.0f}"] for size, rate in rates.items()]
    publish("backlogs-fetches", ["`fetch.max.bytes`", "Events a second"], rows)


def old_items_and_feedback() -> Iterable[tuple[float, dict]]:
    step, labelled = OLD_DAYS * 86_400 / OLD_ITEMS, list(events(OLD_ITEMS))
    began = time.time() - (OLD_DAYS + 1) * 86_400
    for number in range(OLD_ITEMS + FEEDBACK_DELAY):
        if number < OLD_ITEMS:
            yield began + number * step, labelled[number] | {"labels": None}
        if number >= FEEDBACK_DELAY:
            answered = labelled[number - FEEDBACK_DELAY]
            yield began + number * step, {"id": answered["id"], "labels": answered["labels"]}


def replicated() -> None:
    """A replica answers the whole backlog today, and then the learner reads both topics."""
    rows = []
    with broker_in_folder() as (broker, folder):
        for client in CLIENTS:
            flags = ["--client", client, "--memory", "64MiB", "--replicated"]
            job = Job(broker, folder, 4, *flags, config={"retention.ms": "-1"})
            peak_mib(job)  # A replica needs a first snapshot.
            fill(broker, job.topic, old_items_and_feedback())
            flags = ["--topic", job.topic, "--state", job.state, "--client", client]
            flags += ["--bootstrap-servers", broker.address, "--metrics-addr", "off"]
            with spawned("serve", *flags, "--exit-at-end") as replica:
                assert replica.wait() == 0
            peak = peak_mib(job)
            engine = saved_engine(job.state)
            counts = OLD_ITEMS, engine.learned, engine.report().models[0].total.events
            rows.append([client, *(f"{count:,}" for count in counts), f"{peak:.0f}"])
    publish("backlogs-replicated", ["Client", "Items", "Learned", "Scored", "Peak MiB"], rows)


def main() -> None:
    run_parts(__doc__, [large, fetches, replicated])


if __name__ == "__main__":
    main()
