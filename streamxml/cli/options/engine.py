"""The options that make up the engine's settings."""

from pathlib import Path
from typing import Any

import click
import msgspec

from streamxml.cli.options.types import DURATION, PAIR, SIZE, Decorator, option_group
from streamxml.engine.settings import EngineSettings
from streamxml.errors import SettingsError
from streamxml.learners.registry import MODELS
from streamxml.metrics.settings import LabelCounts, MetricSettings
from streamxml.model.settings import ModelSettings

_ENGINE = EngineSettings()
_MODEL_NAME = click.Choice(list(MODELS))


def _settings(
    model: str,
    source: tuple[str, ...],
    tail: float,
    seed: int,
    model_options: tuple[tuple[str, str], ...],
    challenger: tuple[str, ...],
    memory: int,
    top_k: int,
    threshold: float,
    hold_time: float,
    hold_memory: int | None,
    window: int,
    window_time: float,
    horizon: int,
    propensity_a: float,
    propensity_b: float,
    label_counts: Path | None,
) -> EngineSettings:
    return EngineSettings(
        model=ModelSettings(
            name=model,
            sources=source or None,
            tail=tail,
            seed=seed,
            options={key: _scalar(text) for key, text in model_options},
        ),
        challengers=tuple(ModelSettings(name=name, seed=seed, tail=tail) for name in challenger),
        memory=memory,
        top_k=top_k,
        threshold=threshold,
        hold_seconds=hold_time,
        hold_memory=hold_memory,
        metrics=MetricSettings(
            window=window,
            window_seconds=window_time,
            horizon=horizon,
            propensity_a=propensity_a,
            propensity_b=propensity_b,
            label_counts=_read_counts(label_counts) if label_counts else None,
        ),
    )


def _scalar(text: str) -> Any:
    try:
        return msgspec.json.decode(text, type=bool | int | float)
    except msgspec.DecodeError:
        return text


def _read_counts(file: Path) -> LabelCounts:
    try:
        return msgspec.json.decode(file.read_bytes(), type=LabelCounts)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise SettingsError(f"{file} is not a table of label counts: {error}") from None


def _option(flag: str, default: Any, help: str, **details: Any) -> Decorator:
    return click.option(flag, default=default, show_default=True, help=help, **details)


engine_options = option_group(
    "settings",
    _settings,
    _option("--model", _ENGINE.model.name, "The model to publish.", type=_MODEL_NAME),
    click.option(
        "--source",
        metavar="NAME",
        multiple=True,
        help="A learner for the model to blend, in place of its usual ones.",
    ),
    _option("--tail", _ENGINE.model.tail, "How far to favour rare labels, from 0 to 1."),
    _option("--seed", _ENGINE.model.seed, "The seed of every random choice."),
    click.option(
        "--set",
        "model_options",
        type=PAIR,
        multiple=True,
        help="A learner's setting, such as sparse-index.row_size=32.",
    ),
    click.option(
        "--challenger",
        type=_MODEL_NAME,
        metavar="MODEL",
        multiple=True,
        help="A model to score beside the published one.",
    ),
    _option("--memory", "1GiB", "The budget for models, held items and metrics.", type=SIZE),
    _option("--top-k", _ENGINE.top_k, "The most labels in a prediction."),
    _option("--threshold", _ENGINE.threshold, "Leave out labels that score less."),
    _option("--hold-time", "7d", "How long an item waits for feedback.", type=DURATION),
    click.option("--hold-memory", type=SIZE, help="The part of --memory for held items."),
    _option("--window", _ENGINE.metrics.window, "The most events in the rolling window."),
    _option("--window-time", "1d", "How long an event stays in that window.", type=DURATION),
    _option("--horizon", _ENGINE.metrics.horizon, "The labelled events that propensities count."),
    _option("--propensity-a", _ENGINE.metrics.propensity_a, "A in the propensity model."),
    _option("--propensity-b", _ENGINE.metrics.propensity_b, "B in the propensity model."),
    click.option(
        "--label-counts",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A frozen JSON table of label counts for propensities.",
    ),
)
