"""Whose a record is."""

from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from streamxml.codecs import annotations, convert, fields
from streamxml.codecs.documents import Documents
from streamxml.codecs.group import Column, Group
from streamxml.codecs.keys import key_tenant
from streamxml.codecs.settings import FieldMapping
from streamxml.codecs.values import shown
from streamxml.errors import InputError
from streamxml.events import limits

_TENANTS = list[Annotated[str, Meta(min_length=1, max_length=limits.MAX_NAME_CHARS)]]


def read_tenants(group: Group) -> Column:
    path, column = group.layout.tenant, group.values(group.layout.tenant)
    if path is None:
        return column
    if group.schema.table:
        column = [cell and annotations.without_decimals(cell) for cell in column]
    return group.converted(column, _TENANTS, partial(to_tenant, path))


def deleted_tenant(documents: Documents, row: int, mapping: FieldMapping) -> str | int | None:
    """Return the tenant of a deletion, from the row as it was or else from the key."""
    path, before = mapping.tenant, documents.parsed[row]
    if path is None:
        return None
    tenant = convert.plain(fields.lookup(dict(before or {}), path))
    if tenant in (None, ""):
        tenant = key_tenant(documents.records[row], mapping)
    if tenant is not None:
        return to_tenant(path, tenant)
    if mapping.envelope and before is None:  # It only repeats the delete event before it.
        return None
    raise InputError(f"the deletion has no tenant: neither its key nor its row has {path!r}")


def to_tenant(field: str, value: Any) -> str | int:
    """A tenant is named as an item is."""
    if value is None or value == "":
        raise InputError(f"the record has no tenant in {field!r}: see --tenant-field")
    try:
        tenant = convert.to_id(value)
    except InputError:
        raise InputError(
            f"the tenant must be a 64-bit integer or a string of at most "
            f"{limits.MAX_NAME_CHARS:,} characters, not {shown(value)}"
        ) from None
    assert tenant is not None
    return tenant
