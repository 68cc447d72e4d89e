"""The former names of Service's parts, until their callers have moved."""

import contextlib

from streamxml.events.event import EventBatch
from streamxml.service.health import SILENCE_SECONDS  # noqa: F401
from streamxml.service.service import NotReady, Service  # noqa: F401
from streamxml.service.stats import Stats


class Status(Service):
    lock = property(lambda self: self.task.lock if self.task else contextlib.nullcontext())
    counters = property(lambda self: self.stats)
    engine = property(lambda self: self.task and self.task.engine)

    def __getattr__(self, name):
        return getattr(self.stats if name in Stats.__struct_fields__ else self.health, name)

    def __setattr__(self, name, value):
        if name in Stats.__struct_fields__:
            setattr(self.stats, name, value)
        elif name in ("waiting", "stall_seconds"):
            setattr(self.health, name, value)
        else:
            super().__setattr__(name, value)

    def report(self):
        return self.task and self.task.report()

    def predict(self, events, explain=False):
        return self.loaded_task().predict(EventBatch.of(events), explain=explain)
