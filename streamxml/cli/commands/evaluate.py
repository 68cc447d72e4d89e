"""`streamxml evaluate`"""

import json
import logging
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from streamxml.cli.options.engine import engine_options
from streamxml.cli.options.mapping import mapping_options
from streamxml.cli.options.types import DURATION, INPUT_FILE
from streamxml.cli.reading import Refusals, read_input
from streamxml.cli.terminal import printable
from streamxml.cli.warm_up import share_compiling
from streamxml.codecs.settings import FieldMapping
from streamxml.engine.settings import EngineSettings
from streamxml.errors import InputError, SettingsError
from streamxml.evaluation.delay import Delay, delay_labels

if TYPE_CHECKING:
    from streamxml.evaluation.run import Evaluation

log = logging.getLogger(__name__)


def _delay(ctx: click.Context, param: click.Parameter, text: str | None) -> Delay | None:
    if text is None:
        return None
    return Delay(DURATION.convert(text, param, ctx), in_seconds=text.strip()[-1].isalpha())


@click.command()
@click.argument("train", type=INPUT_FILE)
@click.option("--test", type=INPUT_FILE, help="Score this file after one pass over TRAIN.")
@click.option(
    "--delay",
    metavar="EVENTS|DURATION",
    callback=_delay,
    help="Give TRAIN's labels this much later than their items, such as 500 or 2h.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Write a report with learning curves to this file.",
)
@click.option("--skip-bad", is_flag=True, help="Pass over records that cannot be read.")
@engine_options
@mapping_options
def command(
    train: str,
    test: str | None,
    delay: Delay | None,
    as_json: bool,
    html: Path | None,
    skip_bad: bool,
    settings: EngineSettings,
    mapping: FieldMapping,
) -> None:
    """Measure how well a model learns a file.

    Each event of TRAIN is predicted and scored, and only then learned. With --test, the figures
    are those of the frozen model on that file.

    \b
    Examples:
      streamxml evaluate tickets.csv --html report.html
      streamxml evaluate train.txt.xz --test test.txt.xz --challenger fast --json
    """
    from streamxml.evaluation import report

    if train == test == "-":
        raise SettingsError("only one of TRAIN and --test can be standard input")
    if html and not html.parent.is_dir():
        raise SettingsError(f"cannot write {html}: there is no folder {html.parent}")
    if html and html.resolve() in (Path(path).resolve() for path in (train, test or train)):
        raise SettingsError(f"the report would overwrite the input {html}")
    share_compiling(settings.model)
    refusals = Refusals()
    evaluation = _evaluate(train, test, delay, refusals if skip_bad else None, settings, mapping)
    if refusals.count:
        log.warning("records passed over: %d", refusals.count)
    if as_json:
        summary: dict[str, Any] = evaluation.summary() | {"skipped": refusals.count}
        click.echo(json.dumps(summary, indent=2))
    else:
        _print_tables(evaluation)
    if html:
        title = printable(f"streamxml on {Path(test or train).name}")
        try:
            html.write_text(report.to_html(evaluation, title), encoding="utf-8")
        except OSError as error:
            raise SettingsError(f"cannot write {html}: {error.strerror}") from None


def _evaluate(
    train: str,
    test: str | None,
    delay: Delay | None,
    refusals: Refusals | None,
    settings: EngineSettings,
    mapping: FieldMapping,
) -> "Evaluation":
    from streamxml.codecs.reader import Reader
    from streamxml.evaluation.run import Evaluation

    evaluation, reader = Evaluation(settings), Reader(mapping)
    with closing(read_input("Learning", train, reader, refusals)) as batches:
        evaluation.train(delay_labels(batches, delay) if delay else batches, test is not None)
    report = evaluation.engine.report()
    if lost := report.joins["expired"] + report.joins["evicted"]:
        log.warning("%d items or labels were not joined: see --hold-time and --hold-memory", lost)
    if not report.learned:
        raise _nothing_labelled(train)
    if test is not None:
        with closing(read_input("Testing", test, reader, refusals)) as batches:
            evaluation.test(batches)
        if not evaluation.engine.report().published.total.events:
            raise _nothing_labelled(test)
    return evaluation


def _nothing_labelled(path: str) -> InputError:
    return InputError(
        f"{path} has no event with both content and labels: see --text-field and --labels-field"
    )


def _print_tables(evaluation: "Evaluation") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from streamxml.evaluation import report

    console = Console(markup=False, highlight=False)
    console.print(report.headline(evaluation))
    for title, header, rows in report.tables(evaluation):
        columns = (Column(name, justify="right") for name in header[1:])
        table = Table(header[0], *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for row in rows:
            table.add_row(*row)
        console.print(f"\n{title}", style="bold")
        console.print(table)
