"""Whether a state folder will do for a learner. Nothing in it is changed."""

import os
import shutil
from pathlib import Path

from streamxml.codecs.settings import FieldMapping
from streamxml.engine.settings import MIB, EngineSettings
from streamxml.errors import StateError
from streamxml.state import partitions
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.store import Store


def check_state(
    folder: Path,
    settings: EngineSettings,
    mapping: FieldMapping | None = None,
    sharded: bool = False,
) -> list[str]:
    """Return warnings, and raise StateError where `run` would. Changed settings are logged."""
    root = Store(folder)
    warnings = check_folder(root, settings)
    refuse = partitions.refuse_unsharded if sharded else partitions.refuse_sharded
    refuse(folder, root.names())
    for store in filter(Store.numbers, map(Store, partitions.states_in(folder).values())):
        readable = store.snapshots(warn=False)
        saved = readable[-1].checkpoint if readable else Checkpoint()
        store.load(settings.reading(saved.mapping_for(saved.topics, mapping)))
        whole = {snapshot.number for snapshot in store.whole_snapshots()}
        warnings += [f"{store.path(n)} is damaged" for n in store.numbers() if n not in whole]
    return warnings


def check_folder(store: Store, settings: EngineSettings) -> list[str]:
    """Check the folder, or the one that it would be made in, without reading any snapshot."""
    folder = store.directory.absolute()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise StateError(f"cannot write to {store.directory}: {existing} is not a writable folder")
    if (free := shutil.disk_usage(existing).free) < settings.memory:
        return [
            f"{store.directory} has {free / MIB:,.0f} MiB free, and one snapshot can take as much "
            f"as --memory, which is {settings.memory / MIB:,.0f} MiB"
        ]
    return []
