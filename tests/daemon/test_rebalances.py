"""Rebalance a sharded learner at every step of commit and snapshot, in memory.

A second learner runs inside the first one's fault point, so the first is frozen meanwhile.
"""

import itertools
import json
import os
import shutil
import threading
from contextlib import suppress

import pytest

from streamxml.errors import StateError
from streamxml.service import loop, snapshots
from streamxml.state.folder import Folder
from streamxml.state.task_store import TaskStore
from streamxml.transport.kafka import log as kafka
from streamxml.transport.kafka.sharded import ShardedTransport
from tests import daemons, shards
from tests.faults import Killed, inject, until_done
from tests.memory_log import Membership, MemoryClient, MemoryLog

pytestmark = pytest.mark.slow

WIDTH = 2
GROUP = "streamxml.items"


class Brief(threading.Event):
    """Stops or kills a learner after two commits, or when it has looked up often enough."""

    def __init__(self, stats, kills):
        super().__init__()
        self._stats, self._kills, self._looks = stats, kills, itertools.count()

    def is_set(self):
        is_over = self._stats.commits >= 2 or next(self._looks) > 40
        if is_over and self._kills:
            raise Killed
        return is_over


class Simulation:
    """Two partitions of items and late feedback, and a label command that comes half-way."""

    def __init__(self, folder, faults, monkeypatch):
        self.folder, self.faults, self.at_url = folder, faults, False
        lock, rename = TaskStore._clear_leftovers, os.rename

        def noting_the_owner(store):
            lock(store)
            self.owners.setdefault(store.directory, []).append(store._tenure.number)

        def noting_a_late_save(source, target):
            rename(source, target)
            if source.parent.suffix == ".tenure":
                self.late_saves += int(source.parent.stem) < max(self.owners[target.parent])

        monkeypatch.setattr(TaskStore, "_clear_leftovers", noting_the_owner)
        monkeypatch.setattr(os, "rename", noting_a_late_save)

    def learner(self, **details):
        state, keeping = self.folder / "state", {"keep_snapshots": 2}
        if self.at_url:
            keeping |= {"state_is_cache": True, "publish_snapshots": str(state), "restore": True}
            state = self.folder / "cache"
        topics = {"feedback_topics": ("feedback",), "sharded": True, **details}
        learner = daemons.learner(self.log.connect, "items", state, keeping=keeping, **topics)
        learner.on_published = self._send_command
        return learner

    def _send_command(self, *_):
        if self.log.read("items.predictions") and not self.log.read("items.control"):
            command = {"action": "merge", "label": "label1", "to": "label2"}
            self.log.append("items.control/0", json.dumps(command).encode())

    def run(self, moment=0, disturbance=Killed):
        self.log = log = MemoryLog(poll_records=10)
        self.group, self.moment, self.owners, self.late_saves = (
            log.memberships[GROUP],
            moment,
            {},
            0,
        )
        log.commits_in_flight = moment % 4 < 2
        for topic in ("items", "feedback"):
            log.create(topic, WIDTH)
        for number, start in enumerate((0, 100)):
            items = [*daemons.events(8, start), *daemons.events(12, start + 8, labelled=False)]
            daemons.filled(items, f"items/{number}", log)
            daemons.filled(
                daemons.feedback(12 * (1 - number), start + 8), f"feedback/{number}", log
            )
        shutil.rmtree(self.folder, ignore_errors=True)

        self.faults.arm([moment], disturbance)
        try:
            until_done(self.faults, lambda: self.learner(exit_at_end=True).run())
        finally:  # A learner that was not fenced may well fail later. This is the graver fault.
            sources = [json.loads(x.value)["source"] for x in log.read("items.predictions")]
            assert len(sources) == len(set(sources)), "not one prediction each"
        moments = self.faults.now
        self.faults.arm(())
        self.group.expel_all()
        self.group.before_poll = lambda: None
        if not self._is_all_saved():
            self.learner(exit_at_end=True).run()
        log.end_abandoned()
        assert not self.late_saves, "a learner saved a task that it had lost"
        assert shards.verify(log.read, self.folder / "state", "items", WIDTH, "feedback") == 40
        assert log.read("items.control")
        return moments

    def _is_all_saved(self):
        """A learner that loses a task at the very end leaves its last records to a replay."""
        for number in range(WIDTH):
            saved = Folder(self.folder / "state" / f"partition-{number}").snapshots()
            names = f"items/{number}", f"feedback/{number}", "items.control/0"
            if not saved or any(saved[-1].checkpoint.offset(x) < self.log.end(x) for x in names):
                return False
        return True

    def at_every_step(self, disturbance, stride=2):
        """Every other moment is the one before a step, which is also after the step before."""
        moments = self.run()
        assert moments > 80
        for moment in range(1, moments + 1, stride):
            assert not self.fault_at(moment, disturbance), moment

    def fault_at(self, moment, disturbance):
        try:
            self.run(moment, disturbance)
        except (AssertionError, StateError) as error:
            return repr(error)
        return ""

    def visit(self):
        """Have another learner join, work in smaller batches, and then leave or be killed."""
        visitor, self.log.poll_records = self.learner(), 7
        with suppress(Killed):
            visitor.run(Brief(visitor.service.stats, kills=self.moment % 3 > 0))

    def freeze(self):
        self.group.expel_all()
        self.visit()

    def join(self):
        """The group keeps a seat for the visitor, which takes it once the first has moved over."""
        seat, polls = object(), itertools.count()

        def visit_in_time():
            if next(polls) == 4:
                self.group.members.remove(seat)
                self.visit()

        self.group.members.append(seat)
        self.group.before_poll = visit_in_time


@pytest.fixture
def simulation(tmp_path, monkeypatch):
    faults = inject(monkeypatch)
    monkeypatch.setattr(loop, "POLL_SECONDS", 0)
    monkeypatch.setattr(kafka, "SURVEY_SECONDS", 0)
    monkeypatch.setattr(snapshots.Snapshotter, "is_due", lambda self: self._stats.commits == 2)
    return Simulation(tmp_path / "run", faults, monkeypatch)


def test_a_learner_that_is_frozen_and_replaced_at_any_step_changes_nothing(simulation):
    simulation.at_every_step(simulation.freeze)


def test_a_learner_that_joins_and_leaves_at_any_step_changes_nothing(simulation):
    # A join takes effect at the next poll, so neighbouring moments give the same run.
    simulation.at_every_step(simulation.join, stride=14)


def test_a_kill_changes_nothing(simulation):
    simulation.at_every_step(Killed, stride=9)


def test_a_state_at_a_url_outlasts_a_frozen_learner(simulation):
    simulation.at_url = True
    simulation.at_every_step(simulation.freeze, stride=14)


def unsettled_commits(client, group, partitions, timeout):
    return client.commits(group, partitions)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "symptom"),
    [
        (Membership, "validate", lambda *_: None, "not one prediction each"),
        (MemoryClient, "decided_commits", unsettled_commits, "not one prediction each"),
        (TaskStore, "_tenures", lambda _: {}, "saved a task that it had lost"),
        (ShardedTransport, "_replay_recorded", lambda *_: (), "differ"),
    ],
    ids=["no generation", "no wait for transactions", "no fence on snapshots", "no order"],
)
def test_the_simulation_catches_broken_fencing(
    simulation, monkeypatch, owner, name, broken, symptom
):
    monkeypatch.setattr(owner, name, broken)
    moments = range(1, simulation.run() + 1, 2)
    assert any(symptom in simulation.fault_at(moment, simulation.freeze) for moment in moments)
