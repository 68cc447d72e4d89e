"""Named tuples whose class tells their numba type, so that a kernel call need not work it out.

numba otherwise examines every field at every call, which takes longer than one event does.
"""

import functools
from typing import Any, ClassVar, TypeVar, cast

import numba
from numba.core import config
from numba.extending import typeof_impl

Fields = TypeVar("Fields", bound=tuple[Any, ...])

_first_classes: dict[type, type] = {}


class Typed:
    """The first base of a named tuple's subclass that stands for one numba type."""

    __slots__ = ()
    numba_type: ClassVar[Any]

    def _replace(self: Any, **changes: Any) -> Any:
        values = list(self)
        is_same_kind = True
        for name, value in changes.items():
            at = self._fields.index(name)
            old, values[at] = values[at], value
            if value is not old and not type(value) is type(old) is int:
                is_same_kind &= numba.typeof(value) == self.numba_type[at]
        if is_same_kind:
            return tuple.__new__(type(self), values)
        return typed(self.numba_type.instance_class(*values))


def typed(fields: Fields) -> Fields:
    """Return the same values, for passing to kernels many times. This takes about a millisecond."""
    return cast(Fields, tuple.__new__(_class_for(numba.typeof(fields)), fields))


def typed_as_first(fields: Fields) -> Fields:
    """Do as `typed` at once, for a class whose fields are always made with the same types.

    That is checked only along with bounds.
    """
    kind = type(fields)
    if kind not in _first_classes:
        _first_classes[kind] = type(typed(fields))
    assert not config.BOUNDSCHECK or type(typed(fields)) is _first_classes[kind]
    return cast(Fields, tuple.__new__(_first_classes[kind], fields))


@functools.cache
def _class_for(kind: Any) -> type:
    plain = kind.instance_class
    return type(plain.__name__, (Typed, plain), {"__slots__": (), "numba_type": kind})


@typeof_impl.register(Typed)
def _kind_of(fields: Typed, _: Any) -> Any:
    return fields.numba_type
