"""Check the JSON value of each field, and give it the type that an Event has."""

from collections.abc import Iterator
from typing import Any

from streamxml.codecs.values import LabelSplitter, epoch_seconds, parse_time, shown
from streamxml.errors import InputError
from streamxml.events import limits

ID_RANGE = range(-(2**63), 2**64)
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


def to_id(value: Any) -> str | int | None:
    if type(value) is str:
        limits.check_size("the id", len(value), limits.MAX_NAME_CHARS, "characters")
    elif type(value := _whole(value)) is int:
        if value not in ID_RANGE:
            raise InputError("the id does not fit in 64 bits: send it as a string")
    elif value is not None:
        raise InputError(f"the id must be a string or an integer, not {shown(value)}")
    return value


def to_text(fields: dict[str, Any]) -> str | None:
    """Join the text fields, a line each. A field may hold a list of strings."""
    parts = []
    for name, value in fields.items():
        if isinstance(value, str):
            parts.append(value)
        elif value is not None:
            parts += _strings(name, value if isinstance(value, list) else [value])
    text = "\n".join(filter(None, parts))
    limits.check_size("the text", len(text), limits.MAX_TEXT_CHARS, "characters")
    return text if parts else None


def _strings(name: str, parts: list[Any]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, str):
            yield part
        elif part is not None:
            raise InputError(f"{shown(name)} must be a string, not {shown(part)}")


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


def to_labels(field: str, value: Any, splitter: LabelSplitter) -> list[str] | None:
    if isinstance(value, str):
        value = splitter.split(value)
    if value is None:
        return None
    items = value if isinstance(value, list) else [value]
    if len(items) > limits.MAX_LABELS:
        limits.check_size(shown(field), len(items), limits.MAX_LABELS, "labels")
    try:
        whole = "".join(items)  # Checks them all at once, if all are strings.
        if len(whole) <= limits.MAX_NAME_CHARS and "\0" not in whole and "" not in items:
            return items
    except TypeError:
        pass
    return [_label(field, item) for item in items]


def _label(field: str, item: Any) -> str:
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
