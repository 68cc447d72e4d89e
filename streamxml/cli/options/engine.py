"""The options that make up the engine's settings."""

from pathlib import Path
from typing import Any

import click
import msgspec

from streamxml.cli.options.types import DURATION, PAIR, SIZE, defaulted, option_group, stacked
from streamxml.engine.settings import VECTORS_SUFFIX, EngineSettings
from streamxml.errors import SettingsError
from streamxml.learners.registry import MODELS
from streamxml.metrics.settings import LabelCounts, MetricSettings
from streamxml.model.settings import ModelSettings

_DEFAULT = EngineSettings()
_MODEL_NAME = click.Choice(list(MODELS))


class _PublishedName(click.Choice):
    """A model's name, or that of the challenger which a state gained with its vectors."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        name = value.removesuffix(VECTORS_SUFFIX)
        return super().convert(name, param, ctx) + value.removeprefix(name)


def _model(model: str, source: tuple[str, ...], set: Any, **fields: Any) -> ModelSettings:
    options = {key: _scalar(text) for key, text in set}
    name = model.removesuffix(VECTORS_SUFFIX)
    return ModelSettings(
        name, vectors=name != model, sources=source or None, options=options, **fields
    )


def _scalar(text: str) -> Any:
    try:
        return msgspec.json.decode(text, type=bool | int | float)
    except msgspec.DecodeError:
        return text


def _metrics(window_time: float, label_counts: Any, **fields: Any) -> MetricSettings:
    try:
        counts = label_counts and msgspec.json.decode(label_counts.read_bytes(), type=LabelCounts)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise SettingsError(f"{label_counts} is not a table of label counts: {error}") from None
    return MetricSettings(window_seconds=window_time, label_counts=counts, **fields)


def _engine(
    model: ModelSettings, metrics: MetricSettings, challenger: Any, hold_time: float, **fields: Any
) -> EngineSettings:
    others = tuple(ModelSettings(name, seed=model.seed, tail=model.tail) for name in challenger)
    return EngineSettings(
        model=model,
        gained_vectors=model.vectors,
        challengers=others,
        hold_seconds=hold_time,
        metrics=metrics,
        **fields,
    )


_model_options = option_group(
    "model",
    _model,
    defaulted(
        "--model", _DEFAULT.model.name, "The model to publish.", type=_PublishedName(list(MODELS))
    ),
    click.option(
        "--source",
        metavar="NAME",
        multiple=True,
        help="A learner for the model to blend, in place of its usual ones.",
    ),
    defaulted("--tail", _DEFAULT.model.tail, "How far to favour rare labels, from 0 to 1."),
    defaulted("--seed", _DEFAULT.model.seed, "The seed of every random choice."),
    click.option(
        "--set",
        type=PAIR,
        multiple=True,
        help="A learner's setting, such as sparse-index.row_size=32.",
    ),
)

_metric_options = option_group(
    "metrics",
    _metrics,
    defaulted("--window", _DEFAULT.metrics.window, "The most events in the rolling window."),
    defaulted("--window-time", "1d", "How long an event stays in that window.", type=DURATION),
    defaulted(
        "--horizon", _DEFAULT.metrics.horizon, "The labelled events that propensities count."
    ),
    defaulted("--propensity-a", _DEFAULT.metrics.propensity_a, "A in the propensity model."),
    defaulted("--propensity-b", _DEFAULT.metrics.propensity_b, "B in the propensity model."),
    click.option(
        "--label-counts",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A frozen JSON table of label counts for propensities.",
    ),
)

_own_options = option_group(
    "settings",
    _engine,
    click.option(
        "--challenger",
        type=_MODEL_NAME,
        metavar="MODEL",
        multiple=True,
        help="A model to score beside the published one.",
    ),
    click.option(
        "--encoder",
        metavar="NAME",
        help="A pretrained text encoder: minilm, static, a Hugging Face repository or a folder.",
    ),
    defaulted("--memory", "1GiB", "The budget for models, held items and metrics.", type=SIZE),
    defaulted("--top-k", _DEFAULT.top_k, "The most labels in a prediction."),
    defaulted("--threshold", _DEFAULT.threshold, "Leave out labels that score less."),
    click.option(
        "--precision",
        type=float,
        help="In place of --threshold: publish all that can be published with this share right.",
    ),
    click.option("--suggestions", is_flag=True, help="Add the best labels that fell short."),
    click.option(
        "--hierarchy",
        metavar="SEPARATOR",
        help="Labels are paths: answer with the deepest nodes that reach the threshold.",
    ),
    defaulted("--hold-time", "7d", "How long an item waits for feedback.", type=DURATION),
    click.option("--hold-memory", type=SIZE, help="The part of --memory for held items."),
    defaulted("--hold-disk", "8GiB", "The disk for held items that outgrow it.", type=SIZE),
    click.option(
        "--upsert",
        is_flag=True,
        help="An id names a row that may be sent again: only what changed counts.",
    ),
    click.option(
        "--confirm-after",
        type=DURATION,
        help="Take a prediction as right if no feedback comes in this much event time.",
    ),
)

engine_options = stacked(_model_options, _metric_options, _own_options)
"""Gives a command the argument `settings`."""
