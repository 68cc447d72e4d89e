"""A sharded learner's transport: the partitions that its consumer group gives it.

Task N reads partition N of each topic, and all the label commands. Its main partition is that of
the first topic, which is the one that the group deals out. Kafka does all the coordination:

- Every commit names the member's generation, so brokers refuse one from an earlier owner.
- A new owner reads the offsets only once no transaction can still change them.
- What it must know beside them is a note in the metadata of the main partition's offset.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain

import msgspec

from streamxml.state.checkpoint import Checkpoint, Position, TaskId
from streamxml.state.order import Run
from streamxml.state.task_store import Tenure
from streamxml.transport.base import Interrupted, Kind, Reassigned, RecordBatch, Revoked
from streamxml.transport.kafka import checks
from streamxml.transport.kafka.client import Assignment, Client, Commit, Mark, partitions_of, split
from streamxml.transport.kafka.commands import Commands
from streamxml.transport.kafka.connection import await_topics, ensure_topic
from streamxml.transport.kafka.log import OWNER_PREFIX, KafkaTransport, Offsets
from streamxml.transport.kafka.order import message_of, runs_in
from streamxml.transport.kafka.settings import TopicSettings

log = logging.getLogger(__name__)


class Note(msgspec.Struct):
    commands: int = 0
    """The task's offset in the control topic. The group itself has room for only one."""
    tenure: int = 0
    """Rises with each new owner."""
    snapshot: int = 0
    """The last snapshot number that an owner reserved."""
    is_saved: bool = False
    """Whether that owner had an earlier snapshot."""


class ShardedTransport(KafkaTransport):
    def __init__(self, connect: Callable[[], Client], settings: TopicSettings) -> None:
        super().__init__(connect, settings)
        self._topics = [topic for topic, kind in self.kinds.items() if kind is not Kind.CONTROL]
        """Those of which each task has a partition to learn from."""
        self.kinds[settings.order_topic] = Kind.ORDER
        self._control = f"{settings.control_topic}/0"
        self._assignment: Assignment | None = None
        self._notes: dict[TaskId, Note] = {}

    def _main(self, task: TaskId) -> str:
        return f"{self._settings.topics[0]}/{task}"

    def _order(self, task: TaskId) -> str:
        return f"{self._settings.order_topic}/{task}"

    def _partitions(self, task: TaskId) -> list[str]:
        return [f"{topic}/{task}" for topic in self._topics]

    def claim(self, timeout: float) -> Collection[TaskId] | None:
        if not self._connected:
            self._join()
        if (assignment := self._client.assignment(timeout)) is None:
            return None
        if assignment is not self._assignment:
            self._client.unassign()
            self._describe()
            self._assignment = assignment
        names = [name for task in assignment.partitions for name in self._partitions(task)]
        names.append(self._control)
        if (commits := self._client.decided_commits(self._settings.group, names, timeout)) is None:
            return None
        self._notes = {task: self._inherited_note(task, commits) for task in assignment.partitions}
        self._committed = {}
        for task, note in self._notes.items():
            done = {x: commits[x].offset if x in commits else 0 for x in self._partitions(task)}
            self._committed[task] = done | {self._control: note.commands}
        self._claim()
        return assignment.partitions

    def _join(self) -> None:
        settings = self._settings
        self._open_client(checks.learner_rights(settings))
        client, first = self._client, settings.topics[0]
        inputs = await_topics(client, settings.inputs)
        retention = {k: v for k, v in client.config(first).items() if k == "retention.ms"}
        config = retention | {"cleanup.policy": "delete"}
        width = inputs[first].partitions
        ensure_topic(client, settings.order_topic, width, config, inputs.values())
        transactional_id = f"{settings.group}.{self._owner.removeprefix(OWNER_PREFIX)}"
        self._prepare_topics(transactional_id, settings.order_topic)
        self._describe()
        if settings.exit_at_end:
            self._finish = self._finish or client.offsets(self._identities, Mark.STABLE)
        client.join(settings.group, first)

    def _describe(self) -> None:
        topics = await_topics(self._client, self.kinds)
        for error in checks.unequal_widths(self._settings, topics):
            raise error
        self._identities = partitions_of(topics)

    def _inherited_note(self, task: TaskId, commits: Mapping[str, Commit]) -> Note:
        last = commits.get(self._main(task), Commit(0, ""))
        if last.owner.startswith(OWNER_PREFIX) and last.note.startswith('{"'):
            note = msgspec.json.decode(last.note, type=Note)
        else:  # A learner that was not sharded may have read the commands this far.
            note = Note(commands=commits[self._control].offset if self._control in commits else 0)
        note.tenure += last.owner != self._owner
        return note

    def tenure(self, task: TaskId) -> Tenure:
        return Tenure(self._notes[task].tenure, self._notes[task].snapshot)

    def open(self, checkpoints: Mapping[TaskId, Checkpoint]) -> Collection[TaskId]:
        return self._resume(checkpoints, self._committed)

    def _learn_again(self, task: TaskId, firsts: Offsets) -> None:
        """It is no fault if the task has moved before its first snapshot."""
        note, main = self._notes[task], self._main(task)
        missing = f"{main} has no snapshot in this --state, which all learners must share"
        if note.is_saved and firsts[main]:
            self._gap(f"{missing}, and the log has lost its start", firsts[main])
        elif note.is_saved or firsts[main] or note.tenure == 1:
            log.warning("%s: learning again from what the log holds, without publishing", missing)

    def _read_from(self, starts: Mapping[TaskId, Offsets]) -> None:
        if not starts:
            return
        self._commands = Commands(self._control, {x: starts[x][self._control] for x in starts})
        offsets = {name: at for task in starts for name, at in starts[task].items()}
        offsets[self._control] = min(self._commands.positions.values())

        orders = list(map(self._order, starts))
        firsts = self._client.offsets(orders, Mark.FIRST)
        self._order_ends = self._client.offsets(orders, Mark.HIGH)
        for task, name in zip(starts, orders, strict=True):
            saved = self._saved[task].get(name)
            offset = saved.offset if saved and saved.identity == self._identities[name] else 0
            offsets[name] = min(max(offset, firsts[name]), self._order_ends[name])
        self._reader.add(offsets)

    def _offsets(self, task: TaskId) -> Offsets:
        offsets = {name: self._reader.position(name) for name in self._partitions(task)}
        return offsets | {self._control: self._commands.positions[task]}

    def positions(self, task: TaskId) -> dict[str, Position]:
        """The order topic has a position too, after which the next replay finds its order."""
        name = self._order(task)
        order = Position(self._reader.position(name), self._identities[name])
        return super().positions(task) | {name: order}

    def record_order(self, task: TaskId, runs: Sequence[Run]) -> None:
        """Add to the transaction the order of the runs that it commits."""
        main = self._main(task)
        if any(name != main for name, _ in runs):
            message = message_of([(main, self._committed[task][main]), *runs])
            self._begin()
            self._client.send(self._settings.order_topic, task, [message])

    def replay(self, task: TaskId, order: Iterable[Run]) -> Iterator[RecordBatch]:
        """The order comes from its topic. A long replay must not hold up the group's rebalance."""
        for batch in chain(self._replay_recorded(task), super().replay(task, order)):
            yield batch
            self._require_assignment()

    def _replay_recorded(self, task: TaskId) -> Iterator[RecordBatch]:
        """Stop once only the main partition is left: a dead learner's transaction may be next."""
        main, name = self._main(task), self._order(task)
        others = {x: end for x, end in self._committed[task].items() if x != main}
        batches = self._reader.read_to(name, self._order_ends[name])
        while any(self._offsets(task)[x] < end for x, end in others.items()):
            if (batch := next(batches, None)) is None:
                return
            yield from self._follow(task, runs_in(batch.records))
            yield self._nothing(task)

    def _read_to(self, task: TaskId, partition: str, end: int) -> Iterator[RecordBatch]:
        if partition != self._control:
            yield from super()._read_to(task, partition, end)
            return
        for batch in super()._read_to(task, partition, end):
            self._commands.add(batch)
            yield self._nothing(task)
        yield from self._commands.take(task, end)

    def _nothing(self, task: TaskId) -> RecordBatch:
        """Return an empty batch, which lets the loop look up while a replay waits."""
        main = self._main(task)
        return RecordBatch(main, [], self._reader.position(main))

    def poll(self, timeout: float) -> list[RecordBatch] | None:
        if self._is_committed():
            self._require_assignment()
        return super().poll(timeout)

    def _read(self, timeout: float) -> list[RecordBatch]:
        if not self._committed:
            time.sleep(timeout)
            return []
        batches = self._commands.take_all()
        for batch in super()._read(0 if batches else timeout):
            if batch.kind is Kind.CONTROL:
                self._commands.add(batch)
                batches += self._commands.take_all()
            elif batch.kind is not Kind.ORDER:
                batch.task = split(batch.partition)[1]
                batches.append(batch)
        return batches

    def _require_assignment(self) -> None:
        if self._client.assignment(0) is not self._assignment:
            self._assignment = None
            raise Reassigned

    def _has_finished(self) -> bool:
        """Wait for the whole group, since another learner's tasks may yet come to this one."""
        if not (super()._has_finished() and self._is_committed()):
            return False
        ends = {x: end for x, end in self._finish.items() if end and split(x)[0] in self._topics}
        commits = self._client.commits(self._settings.group, ends) if ends else {}
        return all(name in commits and commits[name].offset >= end for name, end in ends.items())

    def _add(self, partitions: list[str]) -> None:
        raise Interrupted(f"the group has new partitions to deal out: {', '.join(partitions)}")

    def _commits(self, offsets: Mapping[TaskId, Offsets]) -> dict[str, Commit]:
        """Whatever has moved in a task, its main partition is committed too, with the note."""
        commits: dict[str, Commit] = {}
        for task in filter(offsets.get, offsets):
            committed, main = self._committed[task], self._main(task)
            moved = offsets[task].keys() - {self._control}
            commits |= {name: Commit(committed[name], self._owner) for name in moved}
            note = self._notes[task]
            note.commands = committed[self._control]
            commits[main] = Commit(committed[main], self._owner, msgspec.json.encode(note).decode())
        return commits

    def reserve_snapshot(self, task: TaskId, least: int) -> int:
        """Return a number that no other owner can get. Only a task's owner can commit for one.

        Nothing may be uncommitted.
        """
        note = self._notes[task]
        note.snapshot, note.is_saved = max(least, note.snapshot + 1), least > 1
        self._commit_now({task: self._committed[task]})
        return note.snapshot

    def _require_ownership(self) -> bool:
        self._confirm(self._client, list(self._notes))
        return False

    def confirm_claims(self) -> None:
        self.confirm_claim(*self._notes)

    def confirm_claim(self, *tasks: TaskId) -> None:
        """As `confirm_claims`, for some tasks, and on a connection of its own for any thread."""
        with closing(self._connect()) as client:
            self._confirm(client, tasks)

    def _confirm(self, client: Client, tasks: Collection[TaskId]) -> None:
        mains = list(map(self._main, tasks))
        commits = client.commits(self._settings.group, mains) if mains else {}
        if lost := [name for name, commit in commits.items() if commit.owner != self._owner]:
            raise Revoked(f"another learner has taken {', '.join(sorted(lost))}")

    def lag(self) -> dict[str, int]:
        lag = super().lag()
        return {name: lag[name] for task in self._committed for name in self._committed[task]}
