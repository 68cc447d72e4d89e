"""Turn an engine into a snapshot's arrays, and back."""

import functools
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.items.database import ItemDatabase
from streamxml.labels.shard import LabelShard
from streamxml.state import format, item_files

log = logging.getLogger(__name__)

ENGINE_SECTION = "engine.json"


class Loaded(NamedTuple):
    engine: Engine
    manifest: format.Manifest
    settings_changed: bool


def sections_of(engine: Engine) -> dict[str, np.ndarray]:
    meta, arrays = engine.state()
    return {ENGINE_SECTION: np.frombuffer(json.dumps(meta).encode(), np.uint8), **arrays}


def load_file(
    path: Path,
    settings: EngineSettings | None = None,
    frozen: bool = False,
    working_folder: Path | None = None,
) -> Loaded:
    """Return the engine in one snapshot file, under other settings if any are given.

    A frozen engine runs on the file's own pages, and has no items. Any other keeps those on disk
    in `working_folder`, or else in a temporary one.
    """
    manifest, arrays = format.read(path)
    try:
        meta = json.loads(arrays.pop(ENGINE_SECTION).tobytes())
    except (KeyError, ValueError) as error:
        raise format.DamagedSnapshot(f"the snapshot {path} holds no engine") from error
    saved_items = None
    if manifest.items and not frozen:
        item_files.check(path, manifest.items, checksums=True)
        saved_items = item_files.folder_of(path)
    database = ItemDatabase(working_folder, saved_items)
    engine = Engine.from_state(meta, arrays, settings, frozen, database=database)
    saved = msgspec.convert(meta["settings"], EngineSettings)
    if saved.label_shard and not (settings or frozen):
        _point_out(saved.label_shard, path.parent)
    return Loaded(engine, manifest, warn_of_changes(saved, engine.settings if settings else saved))


@functools.cache  # One command may load several of a state's snapshots.
def _point_out(shard: LabelShard, folder: Path) -> None:
    log.warning(
        "%s is only label shard %s of a model: run this command on each other shard's --state too",
        *(folder, shard),
    )


def warn_of_changes(saved: msgspec.Struct, now: msgspec.Struct) -> bool:
    """Log each setting that differs, with both values. Return whether any does."""
    changes = list(_differences(msgspec.to_builtins(saved), msgspec.to_builtins(now), ""))
    for change in changes:
        log.warning("the state was saved with %s %s, and now has %s", *change)
    return bool(changes)


def _differences(saved: Any, now: Any, name: str) -> Iterator[tuple[str, str, str]]:
    if isinstance(saved, dict) and isinstance(now, dict):
        for key in saved | now:
            yield from _differences(saved.get(key), now.get(key), f"{name} {key}".strip())
    elif saved != now:
        yield name, _shown(saved), _shown(now)


def _shown(value: Any) -> str:
    """Write a setting briefly: a list by its members, and a model by its name and options."""
    if isinstance(value, list | tuple):
        return ", ".join(map(_shown, value)) or "none"
    if isinstance(value, dict) and "options" in value:
        return " ".join([value["name"], *(f"{k}={v}" for k, v in value["options"].items())])
    return "none" if value is None else str(value)
