"""Changes to the state of a stopped learner that need no replay."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from streamxml.errors import SettingsError, StateError
from streamxml.events.commands import LabelCommand
from streamxml.state import partitions
from streamxml.state.checkpoint import WHOLE, Checkpoint, Rollback
from streamxml.state.folder import Snapshot
from streamxml.state.order import COMMANDS, OrderLog
from streamxml.state.store import Store

_BY_TOPIC = (
    "every partition of a sharded state takes label commands from the control topic: give --topic "
    "in place of --state. Learners that are stopped apply them at their next start"
)


def amend(store: Store, commands: Sequence[LabelCommand]) -> Snapshot:
    """Apply label commands, as a new snapshot."""
    if WHOLE not in partitions.states_in(store.directory):
        raise SettingsError(_BY_TOPIC)
    with store.lock():
        engine, newest = store.load()
        if newest.checkpoint.task is not WHOLE:
            raise SettingsError(_BY_TOPIC)
        for reason in engine.apply(commands).values():
            raise SettingsError(f"{reason}: see --tenant")
        history = newest.checkpoint.commands + msgspec.to_builtins(list(commands))
        amended = store.save(engine, replace(newest.checkpoint, commands=history))
        OrderLog(store).append([(COMMANDS, len(history))])
        return amended


def roll_back(store: Store, number: int) -> Snapshot:
    """Forget the events learned since snapshot `number`, but not the label commands.

    The result is a new snapshot with the old model and the newest positions. No snapshot is
    deleted, so that the rollback itself can be taken back.
    """
    with store.lock():
        engine, old = store.load(number=number)
        newest = store.snapshots()[-1].checkpoint
        since = newest.commands[len(old.checkpoint.commands) :]
        engine.apply(msgspec.convert(since, list[LabelCommand]))
        passed_over = {
            name: (old.checkpoint.offset(name), newest.offset(name)) for name in newest.positions
        }
        rollback = Rollback(number, new_number := store.next_number(), passed_over)
        rollbacks = [*old.checkpoint.rollbacks, rollback]
        store.prepare(new_number, engine)
        store.stage(new_number, engine, replace(newest, rolled_back=True, rollbacks=rollbacks))
        return store.adopt(new_number)


def export(store: Store, target: Store, threshold: float) -> tuple[Snapshot, Snapshot]:
    """Copy the published model, pruned, to an empty store. Return the original and the copy."""
    engine, original = store.load(frozen=True)
    if target.numbers():
        raise StateError(f"{target.directory} already has a snapshot: export to a new folder")
    engine.prune(threshold)
    saved = original.checkpoint
    kept = Checkpoint(decoder=saved.decoder, commands=saved.commands, mappings=saved.mappings)
    with target.lock():
        target.stage(original.number, engine, kept)
        return original, target.adopt(original.number)
