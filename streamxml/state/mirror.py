"""Copy a state's newest snapshots to an object store, and back.

The files of items on disk are named there by their content, so each is sent only once.
"""

import logging
from collections.abc import Callable
from contextlib import suppress

from streamxml.errors import StateError
from streamxml.state import disk, format, item_files, partitions
from streamxml.state.folder import EXCLUSIONS, Snapshot
from streamxml.state.remote import Remote
from streamxml.state.retention import Retention
from streamxml.state.store import Store

log = logging.getLogger(__name__)

ITEM_FILES = "item-files"


def publish(
    store: Store,
    snapshot: Snapshot,
    remote: Remote,
    keep: int | Retention,
    confirm_ownership: Callable[[], None] = lambda: None,
) -> None:
    """Upload a snapshot, and leave only the newest `keep` of those that the store still has.

    A store that is a mere cache has too few to choose from. With a Retention for `keep`, the choice
    is among all that are published.

    Only what was there before ownership was confirmed is deleted. So a learner that stalls here,
    and loses its task meanwhile, cannot delete what the next owner has uploaded.
    """
    partitions.refuse_sharded(remote.name, remote.names())
    published, pooled = {name for name, _ in remote.versions()}, set(remote.names(ITEM_FILES))
    confirm_ownership()
    if any(name > snapshot.path.name for name in published):
        raise StateError(f"{remote.name} holds later snapshots of another state: empty it")
    for name, file in snapshot.manifest.items.items():
        if (pooled_name := _pooled(name, file)) not in pooled:
            remote.upload(item_files.folder_of(snapshot.path) / name, f"{ITEM_FILES}/{pooled_name}")
    if (store.directory / EXCLUSIONS).exists():
        remote.upload(store.directory / EXCLUSIONS, EXCLUSIONS)
    remote.upload(snapshot.path, snapshot.path.name)  # Last, so that it is never without its items.

    if isinstance(keep, Retention):
        kept = _retained(remote, sorted(published | {snapshot.path.name}), keep)
    else:
        newest = [s for s in store.snapshots() if s.number <= snapshot.number][-keep:]
        kept = {s.path.name: s.manifest for s in newest}
    for name in published - kept.keys():
        remote.delete(name)
    needed = {_pooled(*entry) for manifest in kept.values() for entry in manifest.items.items()}
    for name in pooled - needed:
        remote.delete(f"{ITEM_FILES}/{name}")


def _retained(remote: Remote, names: list[str], retention: Retention) -> dict[str, format.Manifest]:
    whole = []
    for name in names:
        with suppress(format.DamagedSnapshot):
            whole.append((name, remote.manifest(name)))
    ages = {place: manifest.age for place, (_, manifest) in enumerate(whole)}
    return dict(whole[place] for place in retention.kept(ages))


def restore(store: Store, remote: Remote, all_kept: bool = False) -> None:
    """Download the newest whole snapshot, or all, into a locked store that has none."""
    partitions.refuse_sharded(remote.name, remote.names())
    if EXCLUSIONS in remote.names():
        remote.download(EXCLUSIONS, store.directory / EXCLUSIONS)
    damage = []
    for name, _ in remote.versions():
        try:
            _download(store, remote, name)
        except format.DamagedSnapshot as error:
            log.warning("%s", error)
            damage.append(str(error))
        else:
            log.info("restored %s from %s", name, remote.name)
            if not all_kept:
                return
    if damage and not store.numbers():
        raise StateError(f"{remote.name} has no whole snapshot: {'; '.join(damage)}")


def _download(store: Store, remote: Remote, name: str) -> None:
    path = store.directory / name
    staged, pooled = path.with_suffix(".partial"), set(remote.names(ITEM_FILES))
    remote.download(name, staged)
    items = format.verify(staged).items
    for item_name, file in items.items():
        if (pooled_name := _pooled(item_name, file)) in pooled:
            remote.download(f"{ITEM_FILES}/{pooled_name}", item_files.folder_of(path) / item_name)
    item_files.check(path, items, checksums=True)
    disk.rename(staged, path)


def _pooled(name: str, file: format.ItemFile) -> str:
    """The database uses a name again after a rollback, so the name alone would not do."""
    return f"{file.checksum:08x}-{file.size}-{name}"
