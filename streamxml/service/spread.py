"""Notice a tenant, or an item and its feedback, in two partitions of a sharded stream.

A learner compares its own tasks as they are now, and the others as their newest snapshots say.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Mapping

from streamxml.errors import StateError
from streamxml.service.service import Service
from streamxml.state import partitions
from streamxml.state.checkpoint import TaskId
from streamxml.state.footprint import Footprint, Orphan, footprint_of, items_among
from streamxml.state.remote import Remote

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 2.0
LONGEST_PAUSE_SECONDS = 60.0


class SpreadWatch:
    """Only the loop's thread may call it."""

    def __init__(self, service: Service, shared: Remote) -> None:
        self._service = service
        self._shared = shared
        self._saved: dict[TaskId, Footprint] = {}
        self._versions: dict[TaskId, tuple[str, str]] = {}
        self._reading: threading.Thread | None = None
        self._tenants_told: set[str] = set()
        self._orphans_told: set[Orphan] = set()
        self._pause, self._looked = FIRST_PAUSE_SECONDS, time.monotonic()
        service.stats.spread.update(tenant=0, feedback=0)

    def look_if_due(self) -> None:
        """The snapshots are read beside the stream, for the next look."""
        if time.monotonic() - self._looked < self._pause:
            return
        self._pause, self._looked = min(2 * self._pause, LONGEST_PAUSE_SECONDS), time.monotonic()
        self._compare()
        if not (self._reading and self._reading.is_alive()):
            self._reading = threading.Thread(target=self._read_saved, name="spread", daemon=True)
            self._reading.start()

    def look(self) -> None:
        self._read_saved()
        self._compare()

    def _read_saved(self) -> None:
        try:
            for task, name in partitions.folders_among(self._shared.names()).items():
                if task not in self._service.tasks:
                    self._read_newest(task, self._shared.folder(name))
        except StateError as error:  # Its owner may just have replaced it.
            log.info("cannot compare with the other partitions now: %s", error)

    def _read_newest(self, task: TaskId, remote: Remote) -> None:
        for version in remote.versions()[:1]:
            if version != self._versions.get(task):
                footprint = remote.manifest(version[0]).footprint or Footprint()
                self._saved, self._versions[task] = self._saved | {task: footprint}, version

    def _compare(self) -> None:
        own = {task.id: footprint_of(task.engine) for task in self._service.tasks.values()}
        self._compare_tenants(self._saved | own)
        self._compare_orphans(self._saved | own)

    def _compare_tenants(self, footprints: Mapping[TaskId, Footprint]) -> None:
        places = defaultdict(list)
        for task, footprint in footprints.items():
            for tenant in footprint.tenants:
                places[tenant].append(task)
        own = self._service.tasks.keys()
        spread = (tenant for tenant, tasks in places.items() if len(tasks) > 1 and own & tasks)
        found = [tenant for tenant in spread if tenant not in self._tenants_told]
        if found:
            self._tenants_told.update(found)
            self._service.stats.spread["tenant"] += len(found)
            log.warning(
                "tenants that are spread over partitions: %d, such as %r in partitions %s. Each "
                "partition's model learns only its part: key every record by its tenant",
                *(len(found), found[0], ", ".join(map(str, places[found[0]]))),
            )

    def _compare_orphans(self, footprints: Mapping[TaskId, Footprint]) -> None:
        waiting = {orphan: task for task, x in footprints.items() for orphan in x.orphans}
        self._orphans_told &= waiting.keys()
        found: dict[Orphan, TaskId] = {}
        for task in self._service.tasks.values():
            with task.lock:
                found |= dict.fromkeys(items_among(task.engine, waiting.keys()), task.id)
        if new := [orphan for orphan in found if orphan not in self._orphans_told]:
            self._orphans_told.update(new)
            self._service.stats.spread["feedback"] += len(new)
            log.warning(
                "items whose feedback is spread to another partition, where it teaches nothing: at "
                "least %d, such as %r in partition %s with feedback in partition %s. Give an item "
                "and its feedback the same key, and their producers the same partitioner",
                *(len(new), new[0][1], found[new[0]], waiting[new[0]]),
            )
