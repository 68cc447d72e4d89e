"""A sharded state: one folder for each partition, each of which is an ordinary state folder."""

import re
from collections.abc import Collection
from pathlib import Path

from streamxml.errors import StateError
from streamxml.state.checkpoint import WHOLE, TaskId
from streamxml.state.folder import NAME, Folder

_FOLDER = re.compile(r"partition-(0|[1-9][0-9]*)")


def folder_name(task: TaskId) -> str:
    return f"partition-{task}"


def folders_among(names: Collection[str]) -> dict[int, str]:
    """Return the partitions' folders in a listing, by number and in order.

    A state with snapshots of its own has none: folders with such names are then the user's.
    """
    if any(map(NAME.fullmatch, names)):
        return {}
    matches = filter(None, map(_FOLDER.fullmatch, names))
    return dict(sorted((int(match[1]), match[0]) for match in matches))


def states_in(directory: Path) -> dict[TaskId, Path]:
    """Return each task's state folder, whether the state is sharded or not."""
    folders = folders_among(Folder(directory).names())
    return {number: directory / name for number, name in folders.items()} or {WHOLE: directory}


def refuse_sharded(place: Path | str, names: Collection[str]) -> None:
    """Raise StateError if a listing is that of a sharded state."""
    if folders := folders_among(names):
        raise StateError(
            f"{place} is a sharded state, with a model for each partition: learn with --sharded, "
            f"or name one partition's state, such as {place}/{next(iter(folders.values()))}"
        )


def refuse_unsharded(place: Path | str, names: Collection[str]) -> None:
    """Raise StateError if a listing has snapshots of its own."""
    if any(map(NAME.fullmatch, names)):
        raise StateError(
            f"{place} holds one model for all partitions, and --sharded keeps one for each. Give "
            f"it an empty state, or one with a copy of this as each of {folder_name(0)}, "
            f"{folder_name(1)} and so on: see docs/sharding.md"
        )
