"""Fault points around every step of commit and snapshot, for the simulations."""

import os
from pathlib import Path

import msgspec

from streamxml.items.database import ItemDatabase
from streamxml.service import loop, snapshots
from streamxml.state import background, format
from streamxml.state.order import OrderLog
from streamxml.transport.base import Interrupted
from streamxml.transport.kafka import log as kafka
from tests.memory_log import MemoryClient

CLIENT_STEPS = ["start_producer", "begin", "send", "flush", "send_offsets"]
CLIENT_STEPS += ["commit_transaction", "commit_offsets"]
DISK_STEPS = [(format, "write"), (os, "fsync"), (Path, "rename"), (Path, "unlink")]
DISK_STEPS += [(OrderLog, "append")]


class Killed(BaseException):
    """Nothing in the service catches it, and no step runs after it."""


class Faults:
    """Counts the moments around each step, and fails at the chosen ones.

    In place of an error to raise, `arm` takes a function, during which the loop stands frozen.
    """

    def __init__(self):
        self.arm(())

    def arm(self, moments, error=Killed):
        self.moments, self.error, self.now, self.dead = set(moments), error, 0, False

    def around(self, function, on_disk):
        def step(*arguments, **keywords):
            self._tick(on_disk)
            result = function(*arguments, **keywords)
            self._tick(on_disk)
            return result

        return step

    def _tick(self, on_disk):
        if self.dead:
            raise Killed
        if on_disk and self.error is Interrupted:
            return
        self.now += 1
        if self.now not in self.moments:
            return
        if not isinstance(self.error, type):
            return self.error()
        self.dead = self.error is Killed
        raise self.error


class InlineThread:
    def __init__(self, target, args, name=None):
        self.start = lambda: target(*args)

    def join(self):
        pass

    def is_alive(self):
        return False


class PlainDatabase:
    """An ItemDatabase in a dict, saved as one file. Opening RocksDB at each step would be slow."""

    def __init__(self, folder=None, saved=None):
        self._data = msgspec.msgpack.decode((saved / "data").read_bytes()) if saved else {}
        self.open = self.close = self.compact = lambda: None

    def get(self, keys):
        return [self._data.get(key) for key in keys]

    def write(self, changes):
        self._data.update(changes)

    def save(self, target):
        target.mkdir()
        (target / "data").write_bytes(msgspec.msgpack.encode(self._data))


def inject(monkeypatch):
    """Take clocks and concurrency out of the loop, and put a fault point around each step."""
    faults = Faults()
    monkeypatch.setattr(kafka, "COMMIT_SECONDS", dict.fromkeys(kafka.COMMIT_SECONDS, 0))
    monkeypatch.setattr(loop, "BACKOFF_SECONDS", 0)
    monkeypatch.setattr(background, "fork", lambda job: job)
    monkeypatch.setattr(snapshots, "Thread", InlineThread)
    monkeypatch.setattr(snapshots.Snapshotter, "is_due", lambda self: self._stats.commits % 3 == 2)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    steps = [*DISK_STEPS, (ItemDatabase, "save"), (PlainDatabase, "save")]
    for owner, name in [*((MemoryClient, name) for name in CLIENT_STEPS), *steps]:
        step = faults.around(getattr(owner, name), on_disk=owner is not MemoryClient)
        monkeypatch.setattr(owner, name, step)
    return faults


def until_done(faults, job):
    """Start a job again each time that it is killed, or that a command fails."""
    while True:
        faults.dead = False
        try:
            return job()
        except (Killed, Interrupted):
            continue
