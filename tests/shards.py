"""What must hold of a sharded group's output and state, whatever happened to its learners."""

import json
from collections import Counter, defaultdict

from streamxml.codecs.reader import Reader
from streamxml.engine.engine import Engine
from streamxml.service.task import Task
from streamxml.transport.base import Kind, RecordBatch
from streamxml.transport.kafka.order import runs_in
from tests.daemons import fingerprint, saved_engine


def by_partition(records):
    found = defaultdict(list)
    for record in records:
        found[record.source.rpartition("/")[0]].append(record)
    return found


def verify(read, state, topic, width, feedback=None):
    """Compare each partition with a task that was never disturbed, and count the predictions.

    That task is given the records in the order that the group committed. `read` returns a topic's
    committed records.
    """
    control, order = f"{topic}.control", f"streamxml.{topic}.order"
    names = [topic, control, order, f"{topic}.predictions", *filter(None, [feedback])]
    records = by_partition(record for name in names for record in read(name))
    count = 0
    for number in range(width):
        main = f"{topic}/{number}"
        kinds = {main: Kind.EVENTS, f"{feedback}/{number}": Kind.FEEDBACK}
        kinds[f"{control}/0"] = Kind.CONTROL
        survivor = saved_engine(state / f"partition-{number}")
        undisturbed, expected = Task(Engine(survivor.settings), Reader()), []
        unread = {name: records[name] for name in kinds}
        for name, end in [*runs_in(records[f"{order}/{number}"]), (main, float("inf"))]:
            run = [record for record in unread[name] if record.offset < end]
            unread[name] = unread[name][len(run) :]
            expected += undisturbed.process(RecordBatch(name, run, 0, kinds[name])).predictions
        assert not any(unread.values()), f"the order of {main} leaves records out"

        published = [json.loads(x.value) for x in records[f"{topic}.predictions/{number}"]]
        surplus = Counter(x["source"] for x in published)
        surplus.subtract(json.loads(prediction)["source"] for prediction in expected)
        assert not any(surplus.values()), f"not one prediction each: {+surplus}, less {-surplus}"
        assert published == list(map(json.loads, expected)), f"the predictions of {main} differ"
        assert fingerprint(survivor) == fingerprint(undisturbed.engine), f"{main}'s model differs"
        assert survivor.report().joins == undisturbed.report().joins, f"{main}'s joins differ"
        assert survivor.label_commands() == undisturbed.engine.label_commands()
        survivor.database.close()
        count += len(published)
    return count
