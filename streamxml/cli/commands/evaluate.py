"""`streamxml evaluate`"""

import json
import logging
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamxml.cli import config
from streamxml.cli.options.arrival import arrival_options
from streamxml.cli.options.engine import engine_options
from streamxml.cli.options.mapping import mapping_options
from streamxml.cli.options.types import DURATION, INPUT_FILE, PAIR, SIZE
from streamxml.cli.reading import Refusals, read_input
from streamxml.cli.tables import share, show, show_advice, show_depths
from streamxml.cli.terminal import printable
from streamxml.cli.warm_up import share_compiling
from streamxml.codecs.settings import FieldMapping
from streamxml.engine.settings import MIB, EngineSettings
from streamxml.errors import InputError, SettingsError
from streamxml.evaluation.settings import Arrival

if TYPE_CHECKING:
    from streamxml.evaluation.run import Evaluation

log = logging.getLogger(__name__)

ALWAYS_DESCRIBED = {"model", "top-k", "threshold", "seed", "memory"}
NEVER_DESCRIBED = {"test", "as_json", "html"}


@click.command()
@click.argument("train", type=INPUT_FILE)
@click.option("--test", type=INPUT_FILE, help="Score this file after one pass over TRAIN.")
@click.option("--shuffle", is_flag=True, help="Read TRAIN into memory, and shuffle it.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write a report with learning curves to this file.",
)
@click.option("--skip-bad", is_flag=True, help="Pass over records that cannot be read.")
@arrival_options
@engine_options
@mapping_options
def command(
    train: str,
    test: str | None,
    shuffle: bool,
    as_json: bool,
    html: Path | None,
    skip_bad: bool,
    arrival: Arrival,
    settings: EngineSettings,
    mapping: FieldMapping,
) -> None:
    """Measure how well a model learns a file.

    Each event of TRAIN is predicted and scored, and only then learned. With --test, the figures
    are those of the frozen model on that file.

    \b
    Examples:
      streamxml evaluate tickets.csv --html report.html
      streamxml evaluate tickets.csv --delay 20 --wrong-first 0.1
      streamxml evaluate train.txt.xz --test test.txt.xz --challenger fast --json
    """
    from streamxml.evaluation.run import Evaluation

    _check_paths(train, test, html)
    settings = settings.reading(mapping)
    share_compiling(settings.model)
    evaluation = Evaluation(settings, arrival, _described(click.get_current_context()))
    refusals = Refusals()
    _evaluate(evaluation, train, test, shuffle, mapping, refusals if skip_bad else None)
    if html:  # First, because whatever reads the summary may close the pipe early.
        _write_report(evaluation, html, Path(test or train).name)
    if refusals.count:
        log.warning("records passed over: %d", refusals.count)
    for warning in evaluation.warnings:
        log.warning("%s", warning)
    if as_json:
        click.echo(json.dumps(evaluation.summary() | {"skipped": refusals.count}, indent=2))
    else:
        _print(evaluation)


def _check_paths(train: str, test: str | None, html: Path | None) -> None:
    if train == test == "-":
        raise SettingsError("only one of TRAIN and --test can be standard input")
    if html and not html.parent.is_dir():
        raise SettingsError(f"cannot write {html}: there is no folder {html.parent}")
    if html and html.resolve() in (Path(path).resolve() for path in (train, test or train)):
        raise SettingsError(f"the report would overwrite the input {html}")


def _described(ctx: click.Context) -> dict[str, str]:
    """Return the main options, and every other one that was set, by flag."""
    described = {}
    for option in config.options_of(ctx.command):
        key, name = config.key_of(option), option.name or ""
        is_set = ctx.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT
        if key in ALWAYS_DESCRIBED or (is_set and name in ctx.params.keys() - NEVER_DESCRIBED):
            values = ctx.params[name] if option.multiple else [ctx.params[name]]
            described[f"--{key}"] = ", ".join(_spelled(value, option.type) for value in values)
    return described


def _spelled(value: Any, kind: click.ParamType) -> str:
    if kind is SIZE:
        return f"{value / MIB:,g} MiB"
    if kind is DURATION:
        return f"{value:,g} seconds"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "=".join(value) if kind is PAIR else str(value)


def _evaluate(
    evaluation: "Evaluation",
    train: str,
    test: str | None,
    shuffle: bool,
    mapping: FieldMapping,
    refusals: Refusals | None,
) -> None:
    from streamxml.codecs.reader import Reader
    from streamxml.evaluation.simulation import shuffled
    from streamxml.files.reading import display_name

    reader, seed = Reader(mapping, one_separator=True), evaluation.engine.settings.model.seed
    with closing(read_input("Learning", train, reader, refusals)) as batches:
        evaluation.train(shuffled(batches, seed) if shuffle else batches, display_name(train))
    report = evaluation.report()
    if not (report.learned or report.published.total.events):
        raise _nothing_labelled(train)
    if test is not None:
        with closing(read_input("Testing", test, reader, refusals)) as batches:
            evaluation.test(batches, display_name(test))
        if not evaluation.report().published.total.events:
            raise _nothing_labelled(test)


def _nothing_labelled(path: str) -> InputError:
    return InputError(
        f"{path} has no event with both content and labels: see --text-field and --labels-field"
    )


def _write_report(evaluation: "Evaluation", html: Path, name: str) -> None:
    from streamxml.evaluation import report

    page = report.to_html(evaluation, printable(f"streamxml on {name}"))
    try:
        html.write_text(page, encoding="utf-8")
    except OSError as error:
        raise SettingsError(f"cannot write {html}: {error.strerror}") from None


def _print(evaluation: "Evaluation") -> None:
    from streamxml.evaluation import report

    click.echo(report.headline(evaluation) + "\n")
    show("Rows", [], ([f"{n:,}", reason] for reason, n in evaluation.row_counts().items()))
    for table in report.tables(evaluation):
        show(table.title, table.header, table.rows)
    show(
        "Coverage against precision",
        ["to reach", "coverage", "precision", "flags"],
        (
            [f"{100 * target:g}%", share(at.coverage), share(at.precision), evaluation.flags(at)]
            for target, at in evaluation.choices()
        ),
    )
    summary = evaluation.summary()
    show_depths(summary["depths"])
    show_advice(summary)
