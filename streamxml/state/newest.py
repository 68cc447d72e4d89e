"""The newest model in some stores of snapshots: one store, or one for each label shard."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from streamxml.engine.engine import Engine
from streamxml.engine.merged import MergedEngine
from streamxml.state.checkpoint import Checkpoint
from streamxml.state.engines import load_file
from streamxml.state.format import DamagedSnapshot
from streamxml.state.label_shards import Part, as_one
from streamxml.state.remote import Remote

log = logging.getLogger(__name__)

Version = tuple[str, str]
"""A snapshot's name, and a tag that changes with its content."""


class Edition(NamedTuple):
    """A frozen model, and the snapshots that it is made of."""

    engine: Engine | MergedEngine
    checkpoint: Checkpoint
    names: list[str]
    created: float
    """When the oldest was saved."""
    size: int


class _Held(NamedTuple):
    version: Version
    part: Part
    created: float
    size: int


class Newest:
    def __init__(
        self, remotes: Sequence[Remote], cache: Path, on_damage: Callable[[], None]
    ) -> None:
        self._remotes, self._cache, self._on_damage = remotes, cache, on_damage
        self._held: dict[Remote, _Held] = {}
        self._damaged: dict[Remote, set[Version]] = {remote: set() for remote in remotes}
        self._given: list[Version] = []

    def empty_stores(self) -> list[str]:
        """Return the stores in which no whole snapshot has been found."""
        return [remote.name for remote in self._remotes if remote not in self._held]

    def poll(self) -> Edition | None:
        """Return the model if every store has a part, and one is newer than the last time.

        Raises StateError if a store cannot be read, or if the parts do not make one model.
        """
        for remote in self._remotes:
            self._refresh(remote)
        if self.empty_stores():
            return None
        held = [self._held[remote] for remote in self._remotes]
        if (versions := [x.version for x in held]) == self._given:
            return None
        engine = as_one([x.part for x in held])
        self._given = versions
        return Edition(
            engine=engine,
            checkpoint=held[0].part.checkpoint,
            names=[name for name, _ in versions],
            created=min(x.created for x in held),
            size=sum(x.size for x in held),
        )

    def _refresh(self, remote: Remote) -> None:
        versions, damaged = remote.versions(), self._damaged[remote]
        damaged.intersection_update(versions)
        for version in versions:
            if remote in self._held and version == self._held[remote].version:
                return
            if version in damaged:
                continue
            try:
                self._held[remote] = self._load(remote, version)
                return
            except (DamagedSnapshot, FileNotFoundError) as error:
                log.warning("%s", error)
                self._on_damage()
                damaged.add(version)

    def _load(self, remote: Remote, version: Version) -> _Held:
        path = remote.fetch(*version, self._cache)
        size = path.stat().st_size
        engine, manifest, _ = load_file(path, frozen=True)
        part = Part(remote.name, engine, manifest.checkpoint)
        return _Held(version, part, manifest.created, size)
