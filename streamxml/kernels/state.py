"""A learner's arrays and settings as one argument, whose fields kernels read by name."""

import functools
from collections import namedtuple
from typing import Any, TypeAlias

from streamxml.kernels.arguments import typed

State: TypeAlias = Any

_PREFIX = "State__"


def make_state(**fields: Any) -> State:
    return typed(__getattr__(_PREFIX + "__".join(fields))(**fields))


@functools.cache
def __getattr__(name: str) -> Any:
    """Return the tuple class whose fields a name lists. numba's cache looks classes up by name."""
    if not name.startswith(_PREFIX):
        raise AttributeError(name)
    return namedtuple(name, name.removeprefix(_PREFIX).split("__"), module=__name__)
