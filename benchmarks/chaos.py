"""Abuse a learner on a real broker, and check that nothing is lost or repeated.

    python -m benchmarks.chaos [restart] [kills] [outage]

Each part raises AssertionError if a promise is broken. The tests run short forms of them.
"""

import json
import lzma
import random
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

from benchmarks.datasets import DATA
from benchmarks.report import publish
from benchmarks.servers import broker_in_folder, committed, resident_mib, run_parts
from streamxml.codecs.predictions import to_json
from streamxml.codecs.reader import Reader
from streamxml.engine.engine import Engine
from streamxml.events.record import Record
from streamxml.transport.kafka.settings import CLIENTS
from tests.broker import DEADLINE_SECONDS, HOST, Broker, free_port, until
from tests.daemons import fingerprint, saved_engine, spawned

KILLS = 20
BROKER_RESTARTS = 2
EARLY_KILL_SHARE = 0.25
OUTAGE_SECONDS = 60
OUTAGE_EVENTS = 24_000
FLAGS = ("--memory", "64MiB")


def physics() -> list[dict]:
    files = (DATA / "se-physics" / f"{split}.jsonl.xz" for split in ("train", "test"))
    return [
        json.loads(x) for file in files for x in lzma.decompress(file.read_bytes()).splitlines()
    ]


class Job:
    """A topic, a state, and the command line of the learner between them."""

    def __init__(self, broker: Broker, folder: Path, partitions: int, *flags: str) -> None:
        self.broker = broker
        self.topic = broker.topic(partitions)
        self.state = folder / self.topic
        self.address = f"{HOST}:{free_port()}"
        self.flags = ["--topic", self.topic, "--state", self.state, *flags]
        self.flags += ["--bootstrap-servers", broker.address, "--metrics-addr", self.address]

    def start(self, *flags: str):
        return spawned("run", *self.flags, *flags)

    def await_progress(self, process: subprocess.Popen, events: int) -> None:
        def reached() -> bool:
            assert process.poll() is None, f"the learner exited with {process.returncode}"
            return committed(client, f"streamxml.{self.topic}", self.topic) >= events

        with self.broker.client() as client:
            until(reached, f"{events} events")

    def is_ready(self) -> bool:
        with suppress(OSError), urlopen(f"http://{self.address}/readyz", timeout=10):
            return True
        return False

    def verify(self, events: list[dict]) -> int:
        """Compare output and model with an undisturbed engine's, given the same order."""
        predictions = sorted(self.broker.predictions(self.topic), key=lambda p: p["model_version"])
        by_id = {event["id"]: event for event in events}
        assert sorted(p["id"] for p in predictions) == sorted(by_id), "not one prediction each"
        survivor = saved_engine(self.state)
        assert survivor.learned == len(events), f"learned {survivor.learned} of {len(events)}"
        offsets: dict[str, list[int]] = {}
        for prediction in predictions:
            partition, _, offset = prediction["source"].rpartition("/")
            offsets.setdefault(partition, []).append(int(offset))
        assert all(seen == sorted(seen) for seen in offsets.values()), "a partition out of order"
        undisturbed = Engine(survivor.settings)
        records = [Record(0, p["source"], json.dumps(by_id[p["id"]]).encode()) for p in predictions]
        again = to_json(undisturbed.process(Reader().read(records).events))
        assert list(map(json.loads, again)) == predictions
        assert fingerprint(undisturbed) == fingerprint(survivor), "the models differ"
        return len(predictions)


def stop(process: subprocess.Popen) -> None:
    process.send_signal(signal.SIGTERM)
    assert process.wait(DEADLINE_SECONDS) == 0


def restart_under_prometheus(job: Job, events: list[dict]) -> dict[str, float]:
    """SIGTERM half-way, restart, and return what a real Prometheus then says."""
    job.broker.send(job.topic, events)
    address, config = f"{HOST}:{free_port()}", job.state.with_suffix(".yml")
    scrape = {"job_name": "streamxml", "static_configs": [{"targets": [job.address]}]}
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}))
    command = ["prometheus", f"--config.file={config}", f"--web.listen-address={address}"]
    command += [f"--storage.tsdb.path={job.state.with_suffix('.tsdb')}", "--log.level=error"]

    def query(expression: str) -> list[float]:
        url = f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
        with suppress(OSError), urlopen(url, timeout=10) as response:
            return [float(row["value"][1]) for row in json.load(response)["data"]["result"]]
        return []

    with subprocess.Popen(command) as prometheus:
        try:
            with job.start() as learner:
                job.await_progress(learner, len(events) // 2)
                stop(learner)
            figures = {"learned at SIGTERM": saved_engine(job.state).learned}
            with job.start() as learner:
                job.await_progress(learner, len(events))
                finished = time.time()
                until(lambda: query(f"timestamp(up == 1) > {finished + 1}"), "a scrape")
                [figures["P@1"]] = query('streamxml_precision_at_k{k="1"}')
                [figures["PSP@5"]] = query('streamxml_psprecision_at_k{k="5"}')
                stop(learner)
        finally:
            prometheus.kill()
    return figures | {"predictions": job.verify(events)}


def _paced(events: list[dict]) -> Iterator[dict]:
    for number, event in enumerate(events):
        if number % 100 == 0:
            time.sleep(0.02)
        yield event


def kill_at_random(job: Job, events: list[dict], kills: int, restarts: int, seed: int = 0) -> int:
    """Kill -9 the learner, and the broker, while events are arriving or it is recovering."""
    chance, broker = random.Random(seed), job.broker
    with_restart = chance.sample(range(kills), restarts)
    portion, sent, startup = len(events) // (2 * kills + restarts + 1), 0, 0.0

    def send_portion() -> int:
        nonlocal sent
        start, sent = sent, sent + chance.randint(portion // 2, portion)
        broker.send(job.topic, _paced(events[start:sent]))
        return start

    for turn in range(kills):
        backlog, began = send_portion(), time.monotonic()
        with job.start("--snapshot-interval", f"{chance.uniform(0.1, 2):.2f}s") as learner:
            if startup and turn not in with_restart and chance.random() < EARLY_KILL_SHARE:
                time.sleep(startup * chance.uniform(0.7, 1))
                continue
            job.await_progress(learner, backlog + 1)
            startup = time.monotonic() - began
            if turn in with_restart:
                send_portion()
                broker.kill()
                broker.start()
                job.await_progress(learner, sent)
            send_portion()
            time.sleep(chance.uniform(0, 0.05))
    broker.send(job.topic, events[sent:])
    with job.start("--exit-at-end") as learner:
        assert learner.wait(DEADLINE_SECONDS) == 0
    return job.verify(events)


def outlast(job: Job, events: list[dict], frozen: bool) -> tuple[float, float]:
    """Take the broker away mid-stream. Return the learner's memory early and late in the wait."""
    job.broker.send(job.topic, events)
    with job.start() as learner:
        job.await_progress(learner, len(events) // 4)
        job.broker.process.send_signal(signal.SIGSTOP) if frozen else job.broker.kill()
        time.sleep(OUTAGE_SECONDS / 6)
        early = resident_mib(learner)
        time.sleep(OUTAGE_SECONDS * 5 / 6)
        late, was_ready = resident_mib(learner), job.is_ready()
        job.broker.process.send_signal(signal.SIGCONT) if frozen else job.broker.start()
        assert not was_ready, "ready without a broker"
        job.await_progress(learner, len(events))
        until(job.is_ready, "readiness")
        stop(learner)
    job.verify(events)
    return early, late


def restart() -> None:
    with broker_in_folder() as (broker, folder):
        figures = restart_under_prometheus(Job(broker, folder, 4), physics())
    row = [f"{figures[name]:,}" for name in ("learned at SIGTERM", "predictions")]
    row += [f"{figures[name]:.3f}" for name in ("P@1", "PSP@5")]
    header = ["Learned at SIGTERM", "Predictions", "Rolling P@1", "Rolling PSP@5"]
    publish("chaos-restart", header, [row])


def kills() -> None:
    rows, events = [], physics()
    with broker_in_folder() as (broker, folder):
        for seed, (client, partitions) in enumerate(zip(CLIENTS, (1, 4), strict=True)):
            job = Job(broker, folder, partitions, "--client", client, *FLAGS)
            count = kill_at_random(job, events, KILLS, BROKER_RESTARTS, seed)
            rows.append([client, partitions, KILLS, BROKER_RESTARTS, f"{count:,}", "identical"])
    header = ["Client", "Partitions", "kill -9", "Broker restarts", "Predicted and learned once"]
    publish("chaos-kills", [*header, "Model and output"], rows)


def outage() -> None:
    rows, events = [], physics()[:OUTAGE_EVENTS]
    with broker_in_folder() as (broker, folder):
        for client, frozen in zip(CLIENTS, (True, False), strict=True):
            memory = outlast(Job(broker, folder, 4, "--client", client, *FLAGS), events, frozen)
            rows.append([client, "frozen" if frozen else "killed", *(f"{m:.0f}" for m in memory)])
    publish("chaos-outage", ["Client", "Broker", "MiB after 10 s", "MiB after 60 s"], rows)


def main() -> None:
    run_parts(__doc__, [restart, kills, outage])


if __name__ == "__main__":
    main()
