"""Abuse a learner on real brokers, and check that nothing is lost or repeated.

    python -m benchmarks.chaos [restart] [kills] [outage]

Each part raises AssertionError if a promise is broken. The tests run short forms of them.
"""

import json
import lzma
import random
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

from benchmarks.datasets import DATA
from benchmarks.report import publish
from benchmarks.servers import broker_in_folder, committed, resident_mib, run_parts
from streamxml.codecs.predictions import to_json
from streamxml.codecs.reader import Reader
from streamxml.engine.engine import Engine
from streamxml.transport.kafka.settings import CLIENTS
from tests.broker import DEADLINE_SECONDS, HOST, Broker, free_port, until
from tests.cluster import Cluster
from tests.daemons import fingerprint, saved_engine, spawned

KILLS = 20
KILL_EVENTS = 20_000
LATE_EVENTS = 500
"""The most items by which a label, or its correction, comes late."""
EARLY_KILL_SHARE = 0.25
OUTAGE_SECONDS = 60
OUTAGE_EVENTS = 24_000
FLAGS = ("--memory", "64MiB")


def physics() -> list[dict]:
    files = (DATA / "se-physics" / f"{split}.jsonl.xz" for split in ("train", "test"))
    return [
        json.loads(x) for file in files for x in lzma.decompress(file.read_bytes()).splitlines()
    ]


def with_late_labels(events: list[dict], seed: int = 0) -> list[dict]:
    """Send half of the items bare, and their labels later: a fifth of those wrong at first."""
    chance, timed = random.Random(seed), []
    for at, event in enumerate(events):
        if chance.random() < 0.5:
            timed.append((at, event))
            continue
        timed.append((at, {"id": event["id"], "text": event["text"]}))
        wrong = [chance.choice(events)["labels"]] if chance.random() < 0.2 else []
        for labels in [*wrong, event["labels"]]:
            at += chance.randint(1, LATE_EVENTS)
            timed.append((at, {"id": event["id"], "labels": labels}))
    return [event for _, event in sorted(timed, key=lambda pair: pair[0])]


class Job:
    """A topic, a state, and the command line of the learner between them."""

    def __init__(
        self, broker: Broker, folder: Path, partitions: int, *flags: str, config: dict | None = None
    ) -> None:
        self.broker = broker
        self.partitions = partitions
        self.topic = broker.topic(partitions, config=config)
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
        """Compare output and model with an undisturbed engine's. Return the predictions' number.

        With several partitions every event must be labelled, so that the versions of the
        predictions give the order in which they were read.
        """
        records, predictions = self.broker.read(self.topic), self.broker.predictions(self.topic)
        assert len(records) == len(events)
        items = sorted(event["id"] for event in events if "text" in event)
        assert sorted(p["id"] for p in predictions) == items, "not one prediction each"
        if self.partitions > 1:
            predictions.sort(key=lambda p: p["model_version"])
            by_source = {record.source: record for record in records}
            records = [by_source[p["source"]] for p in predictions]
            for number in range(self.partitions):
                seen = [x.offset for x in records if x.source.startswith(f"{self.topic}/{number}/")]
                assert seen == sorted(seen), "a partition out of order"
        survivor = saved_engine(self.state)
        undisturbed = Engine(survivor.settings)
        again = to_json(undisturbed.process(Reader().read(records).events))
        assert list(map(json.loads, again)) == predictions, "the predictions differ"
        assert fingerprint(undisturbed) == fingerprint(survivor), "the models differ"
        assert undisturbed.report().joins == survivor.report().joins, "the joins differ"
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


def paced(events: list[dict]) -> Iterator[dict]:
    for number, event in enumerate(events):
        if number % 100 == 0:
            time.sleep(0.02)
        yield event


Streams = dict[Job, list[dict]]
Outage = Callable[[], AbstractContextManager[None]]
"""A failure of the cluster. Inside its block, the learners must make progress."""


@contextmanager
def broker_restarted(broker: Broker) -> Iterator[None]:
    broker.kill()
    broker.start()
    yield


@contextmanager
def leader_killed(cluster: Cluster, topic: str) -> Iterator[None]:
    """The leaders of Kafka's own topics are the group and the transaction coordinators."""
    node = cluster.leader(topic)
    node.kill()
    yield
    cluster.restart(node)


@contextmanager
def restarted_in_turn(cluster: Cluster) -> Iterator[None]:
    with ThreadPoolExecutor() as pool:
        rolling = pool.submit(cluster.restart_in_turn)
        yield
        rolling.result()


def two_streams(broker: Broker, folder: Path, events: list[dict], *flags: str) -> Streams:
    """Late and corrected labels on one partition, whose order is known, and labelled on four."""
    late, labelled = (Job(broker, folder, partitions, *flags) for partitions in (1, 4))
    return {late: with_late_labels(events), labelled: events}


def kill_at_random(streams: Streams, kills: int, outages: Sequence[Outage]) -> list[int]:
    """Kill -9 each stream's learner while events arrive or it recovers, and fail the cluster.

    Each start is on the other client. Return each stream's number of predictions.
    """
    chance, sent, startup = random.Random(0), dict.fromkeys(streams, 0), 0.0
    planned = dict(zip(chance.sample(range(kills), len(outages)), outages, strict=True))
    portions = 2 * kills + 2 * len(outages) + 1

    def send_portion() -> None:
        for job, events in streams.items():
            most = len(events) // portions
            start, sent[job] = sent[job], sent[job] + chance.randint(most // 2, most)
            job.broker.send(job.topic, paced(events[start : sent[job]]), "confluent")

    for turn in range(kills):
        backlog = dict(sent)
        send_portion()
        with ExitStack() as killed:
            began, learners = time.monotonic(), {}
            for number, job in enumerate(streams):
                flags = ["--client", CLIENTS[(turn + number) % 2]]
                flags += ["--snapshot-interval", f"{chance.uniform(0.1, 2):.2f}s"]
                learners[job] = killed.enter_context(job.start(*flags))
            if startup and turn not in planned and chance.random() < EARLY_KILL_SHARE:
                time.sleep(startup * chance.uniform(0.7, 1))
                continue
            for job, learner in learners.items():
                job.await_progress(learner, backlog[job] + 1)
            startup = time.monotonic() - began
            if turn in planned:
                send_portion()
                with planned[turn]():
                    send_portion()
                    for job, learner in learners.items():
                        job.await_progress(learner, sent[job])
            send_portion()
            time.sleep(chance.uniform(0, 0.05))
    for job, events in streams.items():
        job.broker.send(job.topic, events[sent[job] :], "confluent")
        with job.start("--exit-at-end") as learner:
            assert learner.wait(DEADLINE_SECONDS) == 0
    return [job.verify(events) for job, events in streams.items()]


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
    with broker_in_folder(Cluster) as (cluster, folder):
        streams = two_streams(cluster, folder, physics()[:KILL_EVENTS], *FLAGS)
        leaders = [next(iter(streams)).topic, "__transaction_state"]
        outages = [partial(leader_killed, cluster, topic) for topic in leaders]
        counts = kill_at_random(streams, KILLS, [*outages, partial(restarted_in_turn, cluster)])
        rows = []
        for (job, events), count in zip(streams.items(), counts, strict=True):
            joins = saved_engine(job.state).report().joins
            figures = len(events), joins["joined"], joins["corrected"], count
            rows.append([job.partitions, *(f"{x:,}" for x in figures), "identical"])
    header = ["Partitions", "Records", "Late labels", "Corrections", "Predictions"]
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
