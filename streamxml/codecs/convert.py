"""Check one value of a field, and give it the type that an Event has."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

import msgspec

from streamxml.codecs.values import epoch_seconds, parse_time, shown
from streamxml.errors import InputError
from streamxml.events import limits

ID_RANGE = range(-(2**63), 2**64)
_UNREADABLE = "the event cannot be read: it holds"
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


def plain(value: Any, depth: int = 1) -> Any:
    """Return a Python value in the types that JSON has. NaN is a missing value."""
    if value is None or type(value) in (bool, int):
        return value
    if isinstance(value, str):
        return encodable(str.__str__(value), f"{_UNREADABLE} half of a surrogate pair")
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    if type(value).__name__ in ("NAType", "NaTType"):  # From pandas.
        return None
    if isinstance(value, date):
        return value.isoformat()
    if depth > limits.MAX_NESTING:
        raise InputError(f"the record is nested deeper than the limit of {limits.MAX_NESTING}")
    if isinstance(value, Mapping):
        return {str(plain(key)): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item, depth + 1) for item in value]
    try:
        # NumPy's values have `tolist`; msgspec knows UUIDs, enums, bytes and data classes.
        builtin = value.tolist() if hasattr(value, "tolist") else msgspec.to_builtins(value)
    except TypeError:
        raise InputError(f"{_UNREADABLE} a {type(value).__name__}") from None
    return plain(builtin, depth + 1)


def encodable(text: str, fault: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(fault) from None
    return text


def to_id(value: Any) -> str | int | None:
    if type(value) is str:
        limits.check_size("the id", len(value), limits.MAX_NAME_CHARS, "characters")
    elif type(value := _whole(value)) is int:
        if value not in ID_RANGE:
            raise InputError("the id does not fit in 64 bits: send it as a string")
    elif value is not None:
        raise InputError(f"the id must be a string or an integer, not {shown(value)}")
    return value


def to_text(name: str, value: Any, strict: bool = True) -> str | None:
    """Return a string, or a list of them a line each. Unless `strict`, anything else is None."""
    parts = [part for part in (value if type(value) is list else [value]) if part is not None]
    for part in parts:
        if type(part) is not str:
            if strict:
                raise InputError(f"{shown(name)} must be a string, not {shown(part)}")
            return None
    return join_text(parts) if parts else None


def join_text(parts: Sequence[str | None]) -> str | None:
    text = "\n".join(filter(None, parts))
    limits.check_size("the text", len(text), limits.MAX_TEXT_CHARS, "characters")
    return text if text or "" in parts else None


def to_features(value: Any) -> dict[str, float] | None:
    if value is None:
        return None
    if not isinstance(value, dict):
        raise InputError(f"'features' must be an object, not {shown(value)}")
    features: dict[str, float] = {}
    for name, item in value.items():
        _add_feature(features, name, item)
    return features


def _add_feature(features: dict[str, float], name: str, value: Any) -> None:
    if isinstance(value, str):
        name, value = f"{name}={value}", 1.0
    elif isinstance(value, bool):
        name, value = f"{name}={'true' if value else 'false'}", 1.0
    _checked_name("a feature's name", name)
    if isinstance(value, (float, int)):
        try:
            features[name] = float(value)
        except OverflowError:
            raise InputError(f"the feature {shown(name)} is out of range") from None
        if len(features) > limits.MAX_FEATURES:
            raise InputError(f"the features are over the limit of {limits.MAX_FEATURES:,}")
    elif isinstance(value, dict):
        for key, item in value.items():
            _add_feature(features, f"{name}.{key}", item)
    elif isinstance(value, list):
        # Strings are categories; numbers are a vector, such as an embedding.
        for index, item in enumerate(value):
            _add_feature(features, name if isinstance(item, str) else f"{name}.{index}", item)


def to_labels(field: str, value: Any) -> list[str] | None:
    if value is None:
        return None
    items = value if isinstance(value, list) else [value]
    limits.check_size(repr(field), len(items), limits.MAX_LABELS, "labels")
    return [to_label(field, item) for item in items]


def to_label(field: str, item: Any) -> str:
    if type(item) is not str:
        if type(item := _whole(item)) is not int:
            raise InputError(f"{shown(field)} must hold strings or integers, not {shown(item)}")
        item = str(item)
    if not item:
        raise InputError(f"{shown(field)} holds an empty label")
    return _checked_name("a label", item)


def to_partial(value: Any, strict: bool) -> bool:
    flag = _TRUTH.get(str(value).strip().lower()) if isinstance(value, str | int) else None
    if strict and flag is None and value is not None:
        raise InputError(f"'partial' must be true or false, not {shown(value)}")
    return bool(flag)


def to_time(value: Any, date_order: str | None) -> float | None:
    if value is None or value == "":
        return None
    if type(value) in (int, float):
        return epoch_seconds(value)
    if isinstance(value, str):
        return parse_time(value, date_order)
    raise InputError(f"the time must be RFC 3339 or an epoch, not {shown(value)}")


def _whole(value: Any) -> Any:
    """Data frames write 7 as 7.0 in any column that has a gap."""
    exact = type(value) is float and value.is_integer() and abs(value) <= 2**53
    return int(value) if exact else value


def _checked_name(what: str, name: str) -> str:
    if len(name) > limits.MAX_NAME_CHARS or "\0" in name:
        limits.check_size(what, len(name), limits.MAX_NAME_CHARS, "characters")
        raise InputError(f"{what} holds a NUL character: {shown(name)}")
    return name
