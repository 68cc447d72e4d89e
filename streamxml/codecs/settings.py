"""Where an event's parts are found in a record, and how a file is spelled."""

import codecs
import re
from urllib.parse import unquote

import msgspec
from msgspec.structs import force_setattr, replace

from streamxml.errors import SettingsError

FORMATS = ("jsonl", "json", "csv", "parquet", "libsvm", "fasttext", "text", "xlsx", "arff", "vw")
KEY_FORMATS = ("auto", "string", "json", "int", "long")
ENVELOPES = ("debezium",)
DATE_ORDERS = ("dmy", "mdy")
DECIMAL_MARKS = (".", ",")
NO_SEPARATOR = "none"
_URL = re.compile(r"(?P<scheme>https?://)(?:(?P<login>.*)@)?(?P<rest>[^@,\s/][^@,\s]*)")


class FieldMapping(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Fields are names or dotted paths. Whatever is left unset is recognised from the input."""

    text: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    labels: str | tuple[str, ...] | None = None
    """One field, or several whose labels are united."""
    id: str | None = None
    time: str | None = None
    vector: str | None = None
    tenant: str | None = None
    label_separator: str | None = None
    date_order: str | None = None
    decimal: str | None = None
    format: str | None = None
    encoding: str | None = None
    no_header: bool = False
    envelope: str | None = None
    key_format: str | None = None
    schema_registry: str | None = None
    registry_ca: str | None = None
    registry_cert: str | None = None
    registry_key: str | None = None
    registry_login: str | None = None
    registry_token: str | None = None

    def __post_init__(self) -> None:
        choices: dict[str, tuple[str, ...]] = {
            "format": FORMATS,
            "date_order": DATE_ORDERS,
            "decimal": DECIMAL_MARKS,
        }
        choices |= {"envelope": ENVELOPES, "key_format": KEY_FORMATS}
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise SettingsError(f"{name} must be one of {allowed}, not {value!r}")
        if self.label_separator == "":
            raise SettingsError(f"label_separator is empty: {NO_SEPARATOR!r} keeps labels whole")
        if isinstance(self.labels, tuple) and len(self.labels) < 2:
            force_setattr(self, "labels", next(iter(self.labels), None))
        if self.schema_registry:
            self._check_registry(self.schema_registry)
        for path in set(self.label_fields).intersection((*self.text, *self.features)):
            raise SettingsError(f"the field {path!r} cannot be both labels and content")
        if self.vector in (*self.text, *self.features):
            raise SettingsError(f"the field {self.vector!r} cannot be both a vector and content")
        if self.tenant in (*self.label_fields, self.id or ""):
            raise SettingsError(f"the tenant's field {self.tenant!r} cannot hold ids or labels too")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except LookupError:
                raise SettingsError(f"encoding {self.encoding!r} is not known") from None

    def _check_registry(self, address: str) -> None:
        """Move a login out of the URL, which is logged and saved."""
        if not (url := _URL.fullmatch(address)):
            raise SettingsError("--schema-registry must be one URL that starts with http(s)://")
        if url["login"]:
            force_setattr(self, "registry_login", unquote(url["login"]))
            force_setattr(self, "schema_registry", url["scheme"] + url["rest"])
        if self.registry_login and ":" not in self.registry_login:
            raise SettingsError("write the Schema Registry's login as USER:PASSWORD")

    def without_secrets(self) -> "FieldMapping":
        """Return what may be saved in a snapshot."""
        return replace(self, registry_login=None, registry_token=None)

    def completed_by(self, other: "FieldMapping") -> "FieldMapping":
        """Take from `other` whatever is unset here. Text and features count as one choice."""
        given = {name: value for name, value in msgspec.structs.asdict(self).items() if value}
        if self.names_content:
            given |= {"text": self.text, "features": self.features}
        return FieldMapping(**msgspec.structs.asdict(other) | given)

    @property
    def names_content(self) -> bool:
        return bool(self.text or self.features)

    @property
    def label_fields(self) -> tuple[str, ...]:
        return (self.labels,) if isinstance(self.labels, str) else self.labels or ()

    @property
    def paths(self) -> tuple[str, ...]:
        """Every field that the user has named."""
        single = filter(None, (self.id, self.time, self.tenant))
        return (*self.text, *self.features, *self.label_fields, *single)


NO_FLAGS = FieldMapping()
