"""Commands that change the taxonomy."""

import re
from typing import Literal

import msgspec

from streamxml.errors import InputError
from streamxml.events import limits

_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")


class LabelCommand(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A change to the taxonomy. It decodes from the JSON on the control topic."""

    action: Literal["retire", "restore", "rename", "merge", "describe"]
    label: str
    to: str | None = None
    """The new name for `rename`, and the label that stays for `merge`."""
    text: str | None = None
    """The description for `describe`."""
    tenant: str | int | None = None

    def __post_init__(self) -> None:
        self._check("label", True, limits.MAX_NAME_CHARS)
        self._check("to", self.action in ("rename", "merge"), limits.MAX_NAME_CHARS)
        self._check("text", self.action == "describe", limits.MAX_TEXT_CHARS)
        if isinstance(self.tenant, str):
            self._check("tenant", True, limits.MAX_NAME_CHARS)

    def _check(self, field: str, needed: bool, limit: int) -> None:
        value = getattr(self, field)
        if not needed:
            if value is not None:
                raise InputError(f"{self.action} takes no {field!r}")
            return
        if not isinstance(value, str) or not value:
            raise InputError(f"{self.action} needs {field!r}, as a string that is not empty")
        limits.check_size(repr(field), len(value), limit, "characters")
        if _UNSTORABLE.search(value):
            raise InputError(f"{field!r} holds a NUL or is not valid Unicode")
