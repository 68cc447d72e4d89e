"""Where an event's parts are found in a record, and how a file is spelled."""

import codecs

import msgspec

from streamxml.errors import SettingsError

FORMATS = ("jsonl", "json", "csv", "parquet", "libsvm", "fasttext", "text")
DATE_ORDERS = ("dmy", "mdy")
DECIMAL_MARKS = (".", ",")
NO_SEPARATOR = "none"


class FieldMapping(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Fields are names or dotted paths. Whatever is left unset is recognised from the input."""

    text: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    labels: str | None = None
    id: str | None = None
    time: str | None = None
    label_separator: str | None = None
    date_order: str | None = None
    decimal: str | None = None
    format: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        choices = {"format": FORMATS, "date_order": DATE_ORDERS, "decimal": DECIMAL_MARKS}
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise SettingsError(f"{name} must be one of {allowed}, not {value!r}")
        if self.label_separator == "":
            raise SettingsError(f"label_separator is empty: {NO_SEPARATOR!r} keeps labels whole")
        if self.labels in (*self.text, *self.features):
            raise SettingsError(f"the field {self.labels!r} cannot be both labels and content")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except LookupError:
                raise SettingsError(f"encoding {self.encoding!r} is not known") from None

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
    def paths(self) -> tuple[str, ...]:
        """Every field that the user has named."""
        single = (self.labels, self.id, self.time)
        return (*self.text, *self.features, *(path for path in single if path))


NO_FLAGS = FieldMapping()
