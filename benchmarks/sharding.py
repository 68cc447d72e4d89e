"""Sharded learners on a real broker: what they outlast, and what a second one adds.

    python -m benchmarks.sharding [chaos] [speed]

`chaos` raises AssertionError if a promise is broken. The tests run a short form of it.
"""

import json
import os
import random
import signal
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.chaos import paced, physics, with_late_labels
from benchmarks.report import publish
from benchmarks.servers import broker_in_folder, committed, run_parts, send_at_once
from streamxml.state.folder import Folder
from streamxml.transport.kafka.client import Mark, partitions_of
from streamxml.transport.kafka.producer import send_commands
from streamxml.transport.kafka.settings import CLIENTS
from tests import shards
from tests.broker import DEADLINE_SECONDS, Broker, until
from tests.daemons import spawned

LEARNERS = 3
PARTITIONS = 12
CHAOS_EVENTS = 20_000
CHAOS_PLAN = [*["kill"] * 6, "leave", *["kill"] * 7, "freeze", *["kill"] * 7, "leave"]
IMPATIENT = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300, "delivery.timeout.ms": 5000}
"""These only shorten the wait for a learner that is gone, and for its transaction."""
ROUNDS = 3


class Group(ExitStack):
    """Topics, a state, and the learners between them. Leaving the block kills those."""

    def __init__(self, broker: Broker, folder: Path, *flags: str) -> None:
        super().__init__()
        self.broker, self.topic = broker, broker.topic(PARTITIONS)
        self.name, self.state = f"streamxml.{self.topic}", folder / self.topic
        self.flags = ["--sharded", "--topic", self.topic, "--state", self.state, *flags]
        self.flags += ["--bootstrap-servers", broker.address, "--metrics-addr", "off"]
        self.learners: list[subprocess.Popen] = []
        self._client = self.enter_context(broker.client())

    def add(self, *flags: str) -> subprocess.Popen:
        self.learners.append(self.enter_context(spawned("run", *self.flags, *flags)))
        return self.learners[-1]

    def await_members(self, count: int) -> None:
        until(lambda: self._is_up() and self.broker.members(self.name) == count, f"{count} members")

    def await_progress(self, items: int) -> None:
        def reached() -> bool:
            return self._is_up() and committed(self._client, self.name, self.topic) >= items

        until(reached, f"{items} items")

    def await_transactions(self) -> None:
        """A killed learner's open transaction hides all that follows it, until it times out."""
        names = partitions_of(
            self._client.describe([f"{self.topic}.predictions", f"{self.name}.order"])
        )
        offsets = partial(self._client.offsets, names)
        until(lambda: offsets(Mark.STABLE) == offsets(Mark.HIGH), "the last transactions")

    def _is_up(self) -> bool:
        codes = [learner.poll() for learner in self.learners]
        assert set(codes) <= {None}, f"the learners' exit codes are {codes}"
        return True

    def snapshots(self) -> list[set[int]]:
        return [set(Folder(self.state / f"partition-{n}").numbers()) for n in range(PARTITIONS)]


class Chaos:
    """Sends items, late labels and label commands a portion at a time, between disturbances."""

    def __init__(self, group: Group, events: list[dict], plan: Sequence[str]) -> None:
        self._group, self._plan, self._chance = group, plan, random.Random(0)
        self._feedback = group.broker.topic(PARTITIONS)
        group.flags += ["--feedback-topic", self._feedback]
        group.flags += [f"--client-option={name}={value}" for name, value in IMPATIENT.items()]
        self._labels = sorted({label for event in events for label in event["labels"]})
        self._unsent = with_late_labels(events)
        self._portion = len(self._unsent) // (2 * len(plan) + 2)
        self._items = 0

    def run(self) -> int:
        """Take each step of the plan, check the outcome, and return the number of predictions."""
        group = self._group
        for _ in range(LEARNERS):
            self._join()
        group.await_members(LEARNERS)
        for step in self._plan:
            self._send(self._portion)
            group.await_progress(self._items)
            self._command()
            with ThreadPoolExecutor() as pool:
                sending = pool.submit(self._send, self._portion)
                time.sleep(self._chance.uniform(0.05, 0.4))
                getattr(self, f"_{step}")(group.learners.pop(self._chance.randrange(LEARNERS)))
                sending.result()
        self._send(len(self._unsent))
        while group.learners:
            group.learners.pop().kill()
        assert group.add("--exit-at-end").wait(DEADLINE_SECONDS) == 0
        group.await_transactions()
        count = shards.verify(
            group.broker.read, group.state, group.topic, PARTITIONS, self._feedback
        )
        assert count == self._items
        return count

    def _join(self) -> None:
        self._group.add("--snapshot-interval", f"{self._chance.uniform(0.5, 8):.1f}s")

    def _kill(self, learner: subprocess.Popen) -> None:
        learner.kill()
        self._join()

    def _leave(self, learner: subprocess.Popen) -> None:
        learner.send_signal(signal.SIGTERM)
        assert learner.wait(DEADLINE_SECONDS) == 0
        self._group.await_members(LEARNERS - 1)
        self._join()
        self._group.await_members(LEARNERS)

    def _freeze(self, learner: subprocess.Popen) -> None:
        """Resume it only when the others have answered all that it had before it."""
        group = self._group
        learner.send_signal(signal.SIGSTOP)
        group.await_members(LEARNERS - 1)
        group.await_progress(self._items)
        before = group.snapshots()
        learner.send_signal(signal.SIGCONT)
        group.learners.append(learner)
        group.await_members(LEARNERS)
        for earlier, now in zip(before, group.snapshots(), strict=True):
            late = [number for number in now - earlier if number < max(earlier, default=0)]
            assert not late, "a learner saved a task that it had lost"

    def _send(self, count: int) -> None:
        """Both topics are keyed by id, so an item and its labels meet in one partition."""
        portion, self._unsent = self._unsent[:count], self._unsent[count:]
        items = [event for event in portion if "text" in event]
        self._items += len(items)
        self._group.broker.send(self._group.topic, paced(items), "confluent")
        self._group.broker.send(
            self._feedback, (x for x in portion if "text" not in x), "confluent"
        )

    def _command(self) -> None:
        label, to = self._chance.sample(self._labels, 2)
        command = json.dumps({"action": "merge", "label": label, "to": to}).encode()
        send_commands(self._group.broker.settings(), f"{self._group.topic}.control", [command])


def chaos() -> None:
    events = physics()[:CHAOS_EVENTS]

    def run(client: str) -> list[object]:
        with Group(broker, folder, "--client", client, "--memory", "32MiB") as group:
            predictions = Chaos(group, events, CHAOS_PLAN).run()
        steps = map(CHAOS_PLAN.count, ("kill", "leave", "freeze"))
        return [client, *steps, f"{len(events):,}", f"{predictions:,}", "identical"]

    with broker_in_folder() as (broker, folder), ThreadPoolExecutor() as pool:
        rows = list(pool.map(run, CLIENTS))
    header = ["Client", "Kills", "Leaves and joins", "Freezes", "Items", "Predictions"]
    publish("sharding-chaos", [*header, "Models and output"], rows)


def _cpu_seconds(process: subprocess.Popen) -> float:
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _backlog(group: Group, learners: int, records: list[bytes]) -> tuple[float, float, float]:
    """Return the seconds taken, and the CPU seconds of the busiest learner and the broker."""
    processes = [*(group.add() for _ in range(learners)), group.broker.process]
    group.await_members(learners)
    warm_up = records[: 100 * PARTITIONS]
    send_at_once(group.broker, group.topic, warm_up, PARTITIONS)
    group.await_progress(len(warm_up))
    until(lambda: all(group.snapshots()), "the first snapshots")
    send_at_once(group.broker, group.topic, records, PARTITIONS)
    began, before = time.perf_counter(), np.array(list(map(_cpu_seconds, processes)))
    group.await_progress(len(warm_up) + len(records))
    seconds = time.perf_counter() - began
    *of_learners, of_broker = np.array(list(map(_cpu_seconds, processes))) - before
    return seconds, max(of_learners), of_broker


def speed() -> None:
    """One learner and two take turns, and the figures are the medians of the rounds."""
    records, rows = [json.dumps(event).encode() for event in physics()], []
    with broker_in_folder() as (broker, folder):
        for client in CLIENTS:
            rounds = np.zeros((ROUNDS, 2, 3))
            for turn, others in np.ndindex(ROUNDS, 2):
                with Group(broker, folder, "--client", client, "--memory", "256MiB") as group:
                    rounds[turn, others] = _backlog(group, 1 + others, records)
            (one, two), ratios = np.median(rounds, axis=0), rounds[:, 0] / rounds[:, 1]
            by_clock, by_cpu, _ = np.median(ratios, axis=0)
            rates = (f"{len(records) / seconds:,.0f}" for seconds in (one[0], two[0]))
            spread = f"**{by_clock:.2f}** ({ratios[:, 0].min():.2f} to {ratios[:, 0].max():.2f})"
            cpu = f"{one[1]:.1f}", f"{two[1]:.1f}", f"**{by_cpu:.2f}**", f"{two[2]:.1f}"
            rows.append([client, *rates, spread, *cpu])
    header = ["Client", "One learner, events a second", "Two", "Ratio", "CPU seconds of one"]
    publish("sharding-speed", [*header, "Of the busier of two", "Ratio", "Of the broker"], rows)


def main() -> None:
    run_parts(__doc__, [chaos, speed])


if __name__ == "__main__":
    main()
