"""Open saved models as they were built, whatever the defaults have become since."""

import logging
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from streamxml.engine.settings import MIB, VECTORS_SUFFIX, EngineSettings
from streamxml.errors import StateError
from streamxml.kernels.arena import ModelTooLargeError
from streamxml.kernels.types import Array
from streamxml.metrics.scoreboard import with_prefix
from streamxml.model.model import Model
from streamxml.model.settings import ModelSettings

log = logging.getLogger(__name__)


def fit_to_saved(wanted: EngineSettings, saved: EngineSettings) -> EngineSettings:
    """Return the wanted settings, with each saved model using vectors or not as it did.

    A published model that has no dense sources cannot grow them, so when vectors come it goes on
    as it was, beside a challenger that has them.
    """
    _check_tenants(wanted, saved)
    _check_label_shard(wanted, saved)
    wanted = replace(wanted, encoder=wanted.encoder or saved.encoder)
    before = saved.models()
    if not (wanted.encoder or any(x.vectors for x in (wanted.model, *before.values()))):
        return wanted
    without = {name for name, model in before.items() if not model.vectors}
    model, *others = (
        replace(x, vectors=x.name not in without) for x in (wanted.model, *wanted.challengers)
    )
    if wanted.gained_vectors:
        model = replace(model, vectors=True)
    elif not model.vectors:
        others.insert(0, replace(model, vectors=True))
        log.info(
            "the saved %s goes on without vectors, beside a challenger that learns with them. "
            "To publish that one, restart with --model %s",
            *(model.name, model.name + VECTORS_SUFFIX),
        )
    gained = wanted.gained_vectors or saved.gained_vectors or not model.vectors
    return replace(wanted, model=model, challengers=tuple(others), gained_vectors=gained)


def _check_tenants(wanted: EngineSettings, saved: EngineSettings) -> None:
    if saved.tenant_field and not wanted.tenant_field:
        raise StateError(f"the saved state has tenants: pass --tenant-field {saved.tenant_field}")
    if wanted.tenant_field and not saved.tenant_field:
        raise StateError(
            "the saved state has learned without tenants, and cannot be divided among them: "
            "leave out --tenant-field, or learn the input again into another --state"
        )


def _check_label_shard(wanted: EngineSettings, saved: EngineSettings) -> None:
    if (shard := saved.label_shard) != wanted.label_shard:
        remedy = f"pass --label-shard {shard}" if shard else "leave out --label-shard"
        raise StateError(
            f"the saved state has learned {f'label shard {shard}' if shard else 'every label'}: "
            f"{remedy}, or learn the input again into another --state"
        )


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
    was, wish = next(iter(chosen)), next(iter(wanted.models()))
    if wish not in chosen:
        raise StateError(
            f"the saved model is {was}, not {wish}: pass --model {was} --challenger "
            f"{wanted.model.name}, or use another --state"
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
    return replace(wanted, sources=built.sources, options=defaults | wanted.options)
