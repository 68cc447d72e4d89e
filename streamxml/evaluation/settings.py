"""How a simulation makes labels arrive. Importing this loads no compiled code."""

from typing import NamedTuple

import msgspec


class Delay(NamedTuple):
    amount: float
    in_seconds: bool
    """Whether `amount` is event time, as opposed to a number of items."""

    def __str__(self) -> str:
        return f"{self.amount:,g} {'seconds' if self.in_seconds else 'items'}"


class Arrival(msgspec.Struct, frozen=True, kw_only=True):
    """How labels arrive. By default each comes once, with its item, and is right."""

    delay: Delay | None = None
    wrong_first: float = 0.0
    """The share of items that get a wrong label first, and the true ones a gap later."""
    mistakes_only: bool = False
    """Whether labels are sent only when a wrong one, or none, was published."""
    resend: int = 0
    """How many more times each row is sent, a gap apart."""
    never_labelled: float = 0.0
    """The share of items whose labels never come."""

    @property
    def gap(self) -> Delay:
        return self.delay if self.delay and self.delay.amount else Delay(100, in_seconds=False)
