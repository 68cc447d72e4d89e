"""What a model is made of. Importing this loads no compiled code."""

from typing import Any

import msgspec

from streamxml.errors import SettingsError
from streamxml.learners.registry import DENSE, LEARNERS, MODELS

MAX_TOP_K = 100


class ModelSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str = "ensemble"
    memory: int = 1 << 30
    seed: int = 0
    tail: float = 0.0
    """Labels rank by probability times propensity weight to this power."""
    sources: tuple[str, ...] | None = None
    """Learners to use in place of the named model's."""
    options: dict[str, Any] = {}
    """Settings of the model's parts, such as `sparse-index.row_size`."""
    vectors: bool = False
    """Whether to add the sources that read events' dense vectors."""
    tenants: bool = False
    """Whether events come from many tenants, each with its own features and labels."""

    def __post_init__(self) -> None:
        if self.name not in MODELS:
            raise SettingsError(f"model must be one of {', '.join(MODELS)}, not {self.name!r}")
        if not 0 <= self.tail <= 1:
            raise SettingsError(f"tail must be from 0 to 1, not {self.tail}")
        for source in self.sources or ():
            if source not in LEARNERS:
                raise SettingsError(f"source must be one of {', '.join(LEARNERS)}, not {source!r}")
            if source in DENSE and not self.vectors:
                raise SettingsError(f"the source {source} needs --encoder or --vector-field")

    @property
    def learners(self) -> list[str]:
        """The names of the sources, in the order that they run."""
        chosen = self.sources or MODELS[self.name].sources
        if self.vectors and not set(chosen) & set(DENSE):
            chosen += DENSE
        return [name for name in LEARNERS if name in chosen]

    def parts(self, kinds: dict[str, type]) -> dict[str, Any]:
        """Return the settings of each part of the model, given their types by name."""
        for key in self.options:
            part, _, field = key.partition(".")
            if part not in kinds:
                raise SettingsError(f"option {key!r} is for none of {', '.join(kinds)}")
            if field not in (fields := [f.name for f in msgspec.structs.fields(kinds[part])]):
                raise SettingsError(f"option {key!r} is unknown: {part} has {', '.join(fields)}")
        values: dict[str, dict[str, Any]] = {part: {} for part in kinds}
        for key, value in {**MODELS[self.name].options, **self.options}.items():
            part, _, field = key.partition(".")
            if part in kinds:
                values[part][field] = value
        return {part: _convert(part, values[part], kind) for part, kind in kinds.items()}


def _convert(part: str, values: dict[str, Any], kind: type) -> Any:
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        given = ", ".join(f"{part}.{field}={value!r}" for field, value in values.items())
        raise SettingsError(f"{error}, with the options {given}") from None
