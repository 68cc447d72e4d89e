"""What is held for one id. These are saved as arrays, so a new field goes last, with a default."""

from collections.abc import Callable, Iterable
from typing import Self

import msgspec

from streamxml.events.event import Event

JOINED, ORPHAN, WAITING, UNCONFIRMED = STAGES = range(4)
"""An item with its labels, feedback without its item, an item without labels, and one whose
prediction will be confirmed if none come. When there is no room, they are dropped in this order."""

PERSON, MACHINE, SILENCE = range(3)
"""Who gave a verdict. `SILENCE` is a prediction that nobody corrected in time."""

_ENCODER = msgspec.msgpack.Encoder()


class Content(msgspec.Struct, gc=False, array_like=True, omit_defaults=True):
    """All of an item that its prediction depends on."""

    text: str | None
    features: dict[str, float] | None
    known: list[str] | None
    allow: list[str] | None = None
    deny: list[str] | None = None
    vector: bytes | None = None
    tenant: str | int | None = None

    @classmethod
    def of(cls, event: Event) -> Self:
        lists = event.known, event.allow, event.deny
        return cls(event.text, event.features, *lists, event.vector, event.tenant)


class Verdict(msgspec.Struct, gc=False, array_like=True, omit_defaults=True):
    """What someone says of an item's labels. The lists are sorted, so that a repeat is equal."""

    labels: list[str]
    rejected: list[str]
    partial: bool
    author: int = PERSON

    @classmethod
    def of(cls, event: Event) -> Self:
        labels = sorted({*event.labels}) if event.labels else []
        rejected = sorted({*event.rejected}) if event.rejected else []
        author = MACHINE if event.labelled_by == "machine" else PERSON
        return cls(labels, rejected, event.partial, author)

    def renamed(self, current: Callable[[Iterable[str]], list[str]]) -> "Verdict":
        labels, rejected = sorted({*current(self.labels)}), sorted({*current(self.rejected)})
        return Verdict(labels, rejected, self.partial, self.author)

    def followed_by(self, later: "Verdict") -> "Verdict":
        """A whole verdict replaces this one. A partial one changes only the labels it names."""
        if not later.partial:
            return later
        labels = {*self.labels} - {*later.rejected} | {*later.labels}
        rejected = {*self.rejected} - {*later.labels} | {*later.rejected}
        # To reject the only label says what is wrong, and not that nothing is right.
        partial = self.partial or bool({*self.labels} & {*later.rejected})
        return Verdict(sorted(labels), sorted(rejected), partial, later.author)

    def says_the_same(self, other: "Verdict") -> bool:
        return msgspec.structs.replace(other, author=self.author) == self


class Entry(msgspec.Struct, gc=False, array_like=True):
    """None in `weight`, `receipt` or `published` stands for the result of a step yet to run."""

    ts: float | None = None
    """The item's event time."""
    content: bytes = b""
    """An encoded `Content`; empty until the item comes."""
    verdict: bytes = b""
    """The latest `Verdict` that was learned."""
    early: tuple[bytes, ...] = ()
    """The verdicts that came before the item."""
    sent: bytes = b""
    """Under `--upsert`, the verdict that the item's own record last held."""
    rankings: bytes = b""
    """What each model published for it, or would have."""
    candidates: bytes = b""
    """What each model chose that from."""
    weight: float | None = 1.0
    """How much its verdict counts as evidence of precision."""
    served: bytes = b""
    """What a replica published for it."""
    scored: bool = False
    receipt: bytes | None = b""
    """What scoring it added to the metrics, for a correction to take back."""
    layout: int = 0
    """Which models and `top_k` the rankings and the receipt are for."""
    confirmable: bool = False
    published: tuple[str, ...] | None = ()
    """The labels that silence would confirm."""

    # The store's own fields.
    stage: int = ORPHAN
    touched: float = 0.0
    """The event clock at its last use."""
    size: int = 0
    page: int = 0
    """The page that lists it on disk, or 0 while it is in memory."""


def encode(value: object) -> bytes:
    # A copy, because the encoder's own result keeps the spare room that it grew.
    return bytes(memoryview(_ENCODER.encode(value)))


decode_content = msgspec.msgpack.Decoder(Content).decode
decode_verdict = msgspec.msgpack.Decoder(Verdict).decode
decode_entry = msgspec.msgpack.Decoder(Entry).decode
