"""Open saved models as they were built, whatever the defaults have become since."""

from collections.abc import Mapping
from typing import Any

import msgspec

from streamxml.engine.settings import MIB, EngineSettings
from streamxml.errors import StateError
from streamxml.kernels.arena import ModelTooLargeError
from streamxml.kernels.types import Array
from streamxml.metrics.scoreboard import with_prefix
from streamxml.model.model import Model
from streamxml.model.settings import ModelSettings


def load_models(
    built: Mapping[str, Any],
    saved: EngineSettings,
    wanted: EngineSettings,
    arrays: Mapping[str, Array],
    frozen: bool,
) -> dict[str, Model]:
    """Return the wanted models that were saved.

    `saved` has what the user chose then, and `built` each model's settings with defaults filled in.
    """
    chosen = saved.models()
    if wanted.model.name not in chosen:
        raise StateError(
            f"the saved model is {saved.model.name}, not {wanted.model.name}: pass --model "
            f"{saved.model.name} --challenger {wanted.model.name}, or use another --state"
        )
    try:
        return {
            name: Model.from_arrays(
                _with_old_defaults(
                    settings, chosen[name], msgspec.convert(built[name], ModelSettings)
                ),
                with_prefix(f"model.{name}.", arrays),
                frozen=frozen,
            )
            for name, settings in wanted.models().items()
            if name in chosen
        }
    except ModelTooLargeError as error:
        raise StateError(
            f"--memory {wanted.memory / MIB:g}MiB is too small for the saved model: "
            f"pass --memory {wanted.memory_for(error.needed) // MIB}MiB or more"
        ) from None


def _with_old_defaults(
    wanted: ModelSettings, chosen: ModelSettings, built: ModelSettings
) -> ModelSettings:
    if wanted.sources != chosen.sources:
        return wanted
    defaults = {key: value for key, value in built.options.items() if key not in chosen.options}
    return msgspec.structs.replace(wanted, sources=built.sources, options=defaults | wanted.options)
