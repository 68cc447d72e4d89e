"""Small streams, and ways to run the loop over them in this process or another."""

import hashlib
import json
import random
import subprocess
import threading
from contextlib import contextmanager
from functools import partial

from streamxml.engine.settings import EngineSettings
from streamxml.model.settings import ModelSettings
from streamxml.service.learning import learning_loop
from streamxml.service.settings import LearnerSettings
from streamxml.service.unlearning_plans import planning
from streamxml.state.checkpoint import WHOLE, Origin
from streamxml.state.store import Store
from streamxml.transport.archive import Archive
from streamxml.transport.kafka.connection import connect
from streamxml.transport.kafka.log import KafkaTransport
from streamxml.transport.kafka.settings import TopicSettings
from streamxml.transport.kafka.sharded import ShardedTransport
from tests.broker import DEADLINE_SECONDS, STREAMXML
from tests.memory_log import MemoryLog

SMALL = EngineSettings(model=ModelSettings(name="fast"), memory=8 << 20, top_k=3)
SMALL_FLAGS = ["--model", "fast", "--memory", "8MiB", "--top-k", "3", "--metrics-addr", "off"]


def events(count, start=0, labelled=True):
    """Generated items whose text gives away their one label."""
    for number in range(start, start + count):
        choices = random.Random(number)
        kind = choices.randrange(8)
        event = {"id": f"e{number}", "text": f"word{kind} other{kind} noise{choices.randrange(50)}"}
        yield event | {"labels": [f"label{kind}"]} if labelled else event


def feedback(count, start=0):
    return [{"id": event["id"], "labels": event["labels"]} for event in events(count, start)]


def filled(items, partition="t/0", log=None, **details):
    log = log or MemoryLog(**details)
    log.create(partition.split("/")[0])
    for item in items:
        log.append(partition, json.dumps(item).encode() if isinstance(item, dict) else item)
    return log


def published(log):
    return [json.loads(record.value) for record in log.read("t.predictions")]


def write_lines(path, items, mode="w"):
    with path.open(mode) as file:
        file.writelines(json.dumps(item) + "\n" for item in items)
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def fingerprint(engine):
    """A digest of every model's whole state."""
    digest = hashlib.sha256()
    for name, array in sorted(engine.state()[1].items()):
        if name.startswith("model."):
            digest.update(array.tobytes())
    return engine.learned, digest.hexdigest()


def saved_engine(state):
    return Store(state).load()[0]


def learner(cluster, topic, state=None, settings=SMALL, keeping=None, mapping=None, **topics):
    """`cluster` is KafkaSettings, or a function that returns a client."""
    client = cluster if callable(cluster) else partial(connect, cluster)
    names = (topic,) if isinstance(topic, str) else tuple(topic)
    kind = ShardedTransport if topics.get("sharded") else KafkaTransport
    transport = kind(client, TopicSettings(topics=names, **topics))
    origin = Origin(topics={name: kind.name for name, kind in transport.kinds.items()})
    keeping = LearnerSettings(state=state, origin=origin, **keeping or {})
    return learning_loop(transport, settings, mapping, keeping)


def drain(*arguments, **topics):
    """Run a learner to the end of its topics, and return its service."""
    loop = learner(*arguments, exit_at_end=True, **topics)
    with running(loop) as run:
        run.join(DEADLINE_SECONDS)
        assert not run.is_alive(), "the learner did not reach the end"
    return loop.service


def unlearn(connect, state, *, times=None, ids=None, held_only=False, accept_loss=False):
    """Undo the labels of `times`, or forget `ids`, and return the plan, or each partition's."""
    with planning(state, lambda checkpoint: Archive(checkpoint, connect), accept_loss) as planner:
        plans = planner.undo(*times) if times else planner.forget(ids, held_only)
        for task, plan in plans.items():
            planner.unlearners[task].carry_out(plan)
    return plans.get(WHOLE, plans)


def files_of(folder):
    """Return the content of every file under a folder."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class _Run(threading.Thread):
    def __init__(self, loop):
        super().__init__(daemon=True)
        self.loop, self.stop, self.error = loop, threading.Event(), None

    def run(self):
        try:
            self.loop.run(self.stop)
        except BaseException as error:
            self.error = error


@contextmanager
def running(loop):
    """Run a loop in a thread. Leaving the block stops it, and raises whatever it raised."""
    run = _Run(loop)
    run.start()
    try:
        yield run
    finally:
        run.stop.set()
        run.join(DEADLINE_SECONDS)
        if run.error:
            raise run.error
    assert not run.is_alive(), "the loop did not stop"


@contextmanager
def spawned(*arguments, **details):
    """Run the command in a child process, which is killed when the block ends."""
    with subprocess.Popen([*STREAMXML, *map(str, arguments)], **details) as process:
        try:
            yield process
        finally:
            process.kill()
