"""The tenants that an engine knows, and the way into their namespaces and out again."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from streamxml.errors import InputError, StateError
from streamxml.events import namespaces
from streamxml.events.event import Event, EventBatch
from streamxml.events.namespaces import local, local_names, namespace, number_of
from streamxml.events.predictions import Rankings, Review, ScoredLabel, Served

Tenant = str | int

NOBODY = namespace(0)
"""For an event of a tenant that has not been seen. Nothing is ever learned or held in it."""
_LISTS = "labels", "rejected", "known", "allow", "deny"


class Tenants:
    """Numbers tenants as they appear, up to a limit. Without a `field`, it changes no name."""

    def __init__(self, field: str | None, limit: int) -> None:
        self.field, self.limit = field, min(limit, namespaces.MAX_TENANTS)
        self._names: list[str | None] = [None]
        """By number. None is for nobody, or a tenant that was forgotten."""
        self._namespaces: dict[str, str] = {}
        self._with_events: dict[str, str] = {}
        """The same, less those that only label commands or a replica have named."""
        self._free: list[int] = []
        self.active: set[str] = set()
        """Those that have had events since this object was made. It is not saved."""

    def __len__(self) -> int:
        return len(self._namespaces)

    def __iter__(self) -> Iterator[str]:
        return iter(self._namespaces)

    def __contains__(self, tenant: object) -> bool:
        return str(tenant) in self._namespaces

    def with_events(self) -> Collection[str]:
        return self._with_events.keys()

    def has_events(self, tenant: Tenant) -> bool:
        return str(tenant) in self._with_events

    def state(self) -> dict[str, Any]:
        without_events = sorted(self._namespaces.keys() - self._with_events.keys())
        return {"names": list(self._names), "without_events": without_events}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._names, without_events = list(state["names"]), set(state["without_events"])
        if len(self._names) > self.limit + 1:
            raise StateError(
                f"the saved state has {len(self._names) - 1:,} tenants, and these settings leave "
                f"room for {self.limit:,}: raise --memory"
            )
        self._namespaces = {name: namespace(n) for n, name in enumerate(self._names) if name}
        self._with_events = {n: x for n, x in self._namespaces.items() if n not in without_events}
        self._free = [n for n, name in enumerate(self._names) if n and name is None]

    def namespace(self, tenant: Tenant | None) -> str:
        """Return what the names of a known tenant begin with. Raise InputError for any other."""
        if reason := self.why_refused(tenant):
            raise InputError(reason)
        if tenant is not None and tenant not in self:
            raise InputError(f"there is no tenant {str(tenant)!r}")
        return "" if tenant is None else self._namespaces[str(tenant)]

    def name_of(self, qualified: str) -> str | None:
        return self._names[number_of(qualified)] if self.field else None

    def why_refused(self, tenant: Tenant | None, admit: bool = False) -> str | None:
        """Return why this tenant cannot be named, or with `admit` be added if it is new."""
        if self.field is None and tenant is not None:
            return "this state has no tenants: it was made without --tenant-field"
        if self.field is not None and tenant in (None, ""):
            return f"no tenant is given, and this state has one for each {self.field!r}"
        if admit and tenant is not None and tenant not in self and len(self) >= self.limit:
            return (
                f"the tenant {str(tenant)!r} is new, and --memory has room for only "
                f"{self.limit:,}: raise it, or forget a tenant"
            )
        return None

    def forget(self, tenant: Tenant) -> None:
        number = number_of(self._namespaces.pop(str(tenant)))
        self._names[number] = None
        self._with_events.pop(str(tenant), None)
        self.active.discard(str(tenant))
        heapq.heappush(self._free, number)

    def qualify(self, events: EventBatch, admit: bool) -> tuple[EventBatch, dict[int, str]]:
        """Put ids and labels in their tenants' namespaces, which take the place of the tenants.

        An event that is refused becomes an empty one, and the reason is returned by its row.
        """
        if self.field is None and events.tenant.count(None) == len(events):
            return events, {}
        spaces = [self._with_events.get(str(x)) if x is not None else None for x in events.tenant]
        refusals = {}
        for row in [row for row, space in enumerate(spaces) if space is None]:
            event = events[row]
            says_something = event.has_content or event.labels is not None
            if says_something and (reason := self.why_refused(event.tenant, admit)):
                refusals[row] = reason
            elif says_something and admit and self.field:
                self._with_events[str(event.tenant)] = self.admit(event.tenant)
            is_known = event.tenant is not None and event.tenant in self
            spaces[row] = self._namespaces[str(event.tenant)] if is_known else NOBODY
        if refusals:
            events = EventBatch.of(Event() if n in refusals else x for n, x in enumerate(events))
        if admit:
            self.active.update(filter(self.has_events, map(str, set(events.tenant) - {None})))
        return _qualified(events, spaces) if self.field else events, refusals

    def qualify_served(self, predictions: Sequence[Served]) -> Sequence[Served]:
        if self.field is None:
            return predictions
        qualified = []
        for served in predictions:
            if not self.why_refused(served.tenant, admit=True):
                space = self.admit(served.tenant)
                labels = [ScoredLabel(space + x.label, x.score) for x in served.predictions]
                qualified.append(Served(f"{space}{served.id}", labels))
        return qualified

    def admit(self, tenant: Tenant | None) -> str:
        """Return the namespace of a tenant that is not refused, and add the tenant if it is new."""
        if tenant is None:
            return ""
        if (name := str(tenant)) not in self._namespaces:
            if not self._free:
                self._free.append(len(self._names))
                self._names.append(None)
            number = heapq.heappop(self._free)
            self._names[number], self._namespaces[name] = name, namespace(number)
        return self._namespaces[name]

    def local(self, name: str) -> str:
        return local(name) if self.field else name

    def local_rankings(self, rankings: Rankings) -> Rankings:
        return rankings._replace(spelled=local_names(rankings.spelled)) if self.field else rankings

    def local_review(self, review: Review) -> Review:
        if self.field is None:
            return review
        return replace(
            review,
            id=local(str(review.id)),
            tenant=self.name_of(str(review.id)),
            predictions=_local_labels(review.predictions),
            suggestions=_local_labels(review.suggestions),
        )

    def naming(self, tenant: Tenant | None) -> Callable[[str], str | None]:
        """Return how to show labels: one tenant's and no others, or each after its tenant."""
        if tenant is None and self.field:
            return lambda label: f"{self.name_of(label)}: {local(label)}"
        space = self.namespace(tenant)
        return lambda label: label.removeprefix(space) if label.startswith(space) else None


def _qualified(events: EventBatch, spaces: Sequence[str | None]) -> EventBatch:
    columns: dict[str, Sequence[object]] = {
        name: [
            labels and [f"{space}{label}" for label in labels]
            for space, labels in zip(spaces, column, strict=True)
        ]
        for name in _LISTS
        if any(column := getattr(events, name))
    }
    if any(events.label_vectors):
        columns["label_vectors"] = [
            vectors and {f"{space}{label}": vector for label, vector in vectors.items()}
            for space, vectors in zip(spaces, events.label_vectors, strict=True)
        ]
    pairs = zip(spaces, events.id, strict=True)
    ids = [None if id is None else f"{space}{id}" for space, id in pairs]
    return replace(events, id=ids, tenant=spaces, **columns)


def _local_labels(labels: Iterable[ScoredLabel]) -> list[ScoredLabel]:
    return [ScoredLabel(local(scored.label), scored.score) for scored in labels]
