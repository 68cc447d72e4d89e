"""The Avro codec. A record is read with its writer's schema, so fields may come and go."""

import io
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import fastavro
from fastavro import _read_py

from streamxml.codecs import connect
from streamxml.codecs.json import check_nesting
from streamxml.codecs.values import scaled_decimal
from streamxml.errors import InputError

_CONNECT_NAME = "connect.name"


def decoder(
    source: str, references: dict[str, str], time_path: str | None
) -> Callable[[bytes], Any]:
    """Return the decoder of a schema, given the source of each schema that it refers to."""
    named: dict[str, Any] = {}
    load = partial(json.loads, object_hook=partial(_mark_connect_types, time_path))
    try:
        for reference in references.values():
            fastavro.parse_schema(load(reference), named)
        schema = fastavro.parse_schema(load(source), named)
    except Exception as error:  # fastavro's errors have no base class.
        raise InputError(repr(error)) from None
    # A type that holds itself can nest at every byte, and 5 kB of that overflows the stack of
    # fastavro's compiled reader. Its reader in Python raises RecursionError instead.
    is_recursive = _holds_itself(schema, named, frozenset(), set())
    read = _read_py.schemaless_reader if is_recursive else fastavro.schemaless_reader

    def decode(body: bytes) -> Any:
        stream = io.BytesIO(body)
        try:
            value = read(stream, schema, None)
        except InputError:
            raise
        except Exception as error:
            reason = type(error).__name__
            raise InputError(f"the record does not fit its Avro schema ({reason})") from None
        if stream.tell() != len(body):
            raise InputError("the record is longer than its Avro schema allows")
        if is_recursive:
            check_nesting(value)
        return value

    return decode


def _mark_connect_types(time_path: str | None, node: dict[str, Any]) -> dict[str, Any]:
    """Connect names a type in a property of its own. Make it a logical type, for fastavro."""
    if node.get(_CONNECT_NAME) in (connect.DECIMAL, connect.VARIABLE_DECIMAL):
        node["logicalType"] = "connect"
    if connect.is_time_field(str(node.get("name")), time_path):
        kind = node.get("type")
        for branch in kind if isinstance(kind, list) else [kind]:
            if isinstance(branch, dict) and connect.is_temporal(branch.get(_CONNECT_NAME, "")):
                branch["logicalType"] = "connect"
    return node


def _read_connect_type(value: Any, schema: Any, _: Any) -> Any:
    if schema[_CONNECT_NAME] == connect.VARIABLE_DECIMAL:
        return scaled_decimal(value["value"], value["scale"])
    if schema[_CONNECT_NAME] == connect.DECIMAL:
        return scaled_decimal(value, int(schema.get("connect.parameters", schema).get("scale", 0)))
    return connect.to_moment(value, schema[_CONNECT_NAME])


fastavro.read.LOGICAL_READERS.update(
    {f"{kind}-connect": _read_connect_type for kind in ("int", "long", "bytes", "fixed", "record")}
)


def _holds_itself(
    schema: Any, named: dict[str, Any], outer: frozenset[str], seen: set[str]
) -> bool:
    """Whether a record in `schema` is one of those around it. `seen` are already searched."""
    if isinstance(schema, str):
        schema = named.get(schema, {})
    if isinstance(schema, list):
        return any(_holds_itself(branch, named, outer, seen) for branch in schema)
    if "fields" in schema:
        if schema["name"] in seen:
            return schema["name"] in outer
        seen.add(schema["name"])
        outer |= {schema["name"]}
    inner = [field["type"] for field in schema.get("fields", ())]
    inner += [schema[key] for key in ("items", "values") if key in schema]
    return _holds_itself(inner, named, outer, seen)
