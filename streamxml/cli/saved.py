"""Open a saved state for a command that only reads it."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamxml.codecs.reader import Reader
from streamxml.errors import StateError
from streamxml.service.task import Task
from streamxml.state.checkpoint import WHOLE, TaskId
from streamxml.state.folder import Folder
from streamxml.state.label_shards import load_frozen
from streamxml.state.partitions import states_in

log = logging.getLogger(__name__)


def saved_partitions(state: Path) -> dict[TaskId, Path]:
    """Return the folder of each partition that has a snapshot, or none if it is not sharded."""
    if WHOLE in (folders := states_in(state)):
        return {}
    saved = {task: folder for task, folder in folders.items() if Folder(folder).numbers()}
    if not saved:
        raise StateError(f"there is no snapshot in any partition of {state}")
    for task in folders.keys() - saved.keys():
        log.warning("partition %s has no snapshot yet, and is left out", task)
    return saved


def frozen_tasks(states: Sequence[Path]) -> Iterator[Task]:
    """Yield a task for each partition of a sharded state, or else one for the whole model."""
    partitions = saved_partitions(states[0]) if len(states) == 1 else {}
    parts: dict[TaskId, Sequence[Path]] = {task: [folder] for task, folder in partitions.items()}
    for task, folders in (parts or {WHOLE: states}).items():
        engine, checkpoint = load_frozen(folders)
        yield Task(engine, Reader(None, checkpoint.decoder), id=task)
