"""The event, as everything past the decoder sees it."""

import msgspec


class Event(msgspec.Struct, gc=False, omit_defaults=True):
    """An item, its labels, or both.

    The decoder guarantees that strings encode as UTF-8, that labels and feature names hold no NUL,
    that labels are not empty, and that feature values are finite. A list may repeat a label.
    """

    id: str | int | None = None
    text: str | None = None
    features: dict[str, float] | None = None
    """Name to number. A category is the feature `name=value` with the number 1."""
    labels: list[str] | None = None
    """None when not known yet; empty when known to be none."""
    rejected: list[str] | None = None
    partial: bool = False
    """Whether labels outside `labels` and `rejected` are unknown, as opposed to wrong."""
    known: list[str] | None = None
    """Labels that the item already has: evidence, and left out of its prediction."""
    allow: list[str] | None = None
    deny: list[str] | None = None
    ts: float | None = None
    """Event time, in seconds since the epoch."""
    source: str = ""
    """Where the event was read, such as `events/0/48950`."""

    @property
    def has_content(self) -> bool:
        return self.text is not None or self.features is not None
