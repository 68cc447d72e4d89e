"""`streamxml predict`"""

import logging
from collections.abc import Iterable
from functools import cache
from itertools import starmap
from pathlib import Path

import click
from msgspec.structs import replace

from streamxml.cli.options.mapping import mapping_options
from streamxml.cli.options.types import INPUT_FILE, STATE_FOLDER
from streamxml.cli.reading import Refusals, read_input, write_json_lines
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError, SettingsError
from streamxml.events.event import Event, EventBatch
from streamxml.model.settings import MAX_TOP_K

log = logging.getLogger(__name__)


@click.command()
@click.argument("texts", metavar="[TEXT]...", nargs=-1)
@click.option(
    "--state",
    "states",
    required=True,
    multiple=True,
    type=STATE_FOLDER,
    help="The folder that holds the saved model. One for each label shard.",
)
@click.option("--input", "file", type=INPUT_FILE, help="A file of items, or - for standard input.")
@click.option(
    "--top-k", type=click.IntRange(1, MAX_TOP_K), help="The most labels, if not as saved."
)
@click.option("--threshold", type=click.FloatRange(0, 1), help="The least score, if not as saved.")
@click.option("--explain", is_flag=True, help="Name the words and features behind each label.")
@click.option(
    "--tenant",
    "whose",
    metavar="TENANT",
    help="Whose labels to predict for every item, whatever a file says.",
)
@mapping_options
def command(
    texts: tuple[str, ...],
    states: tuple[Path, ...],
    file: str | None,
    top_k: int | None,
    threshold: float | None,
    explain: bool,
    whose: str | None,
    mapping: FieldMapping,
) -> None:
    """Predict labels with a saved model, which does not change.

    Prints a line of JSON for each TEXT, or for each item of a file.

    \b
    Examples:
      streamxml predict --state ./state --explain "Why did my bread not rise?"
      streamxml predict --state ./state --input new-tickets.csv > predictions.jsonl
    """
    from streamxml.cli.saved import frozen_tasks
    from streamxml.codecs.reader import Reader
    from streamxml.service.routing import home_of, predict_each
    from streamxml.state.checkpoint import WHOLE
    from streamxml.state.partitions import folder_name

    if bool(texts) == (file is not None):
        raise SettingsError("give either some text, or a file with --input")
    for text in texts:
        if _is_data_file(text):
            raise SettingsError(
                f"{text} is a file: to predict for its items, put --input before it"
            )
    first = next(loading := frozen_tasks(states))
    tenants = first.engine.tenants
    if first.id is not WHOLE and not tenants.field:
        raise SettingsError(
            f"{states[0]} has a model for each partition, and no tenants to choose one by: name "
            f"one, as with --state {states[0] / folder_name(first.id)}"
        )
    tasks = [first, *loading]
    if (texts or whose is not None) and (reason := tenants.why_refused(whose)):
        raise InputError(f"{reason}: see --tenant")
    if whose and not any(whose in task.engine.tenants for task in tasks):
        log.warning("the state has no tenant %r, so no label is predicted", whose)
    mapping = replace(mapping, tenant=None if whose else mapping.tenant or tenants.field)
    task_of = cache(lambda tenant: home_of(tenant, tasks) or first)
    refusals = Refusals()
    batches: Iterable[EventBatch] = [EventBatch.of(starmap(_question, enumerate(texts, 1)))]
    if file is not None:
        reader = Reader(mapping, first.reader.state(), expect_labels=False)
        batches = read_input("Predicting", file, reader, refusals)
    for batch in batches:
        items = _items_of(batch, whose, refusals)
        write_json_lines(
            predict_each(items, task_of, k=top_k, threshold=threshold, explain=explain)
        )
    refusals.fail_if_any("have no prediction")


def _items_of(batch: EventBatch, tenant: str | None, refusals: Refusals) -> EventBatch:
    is_item = batch.has_content()
    for source, has_content in zip(batch.source, is_item, strict=True):
        if not has_content:
            refusals(InputError(f"{source}: there is no text or features"))
    items = batch.take([row for row in range(len(batch)) if is_item[row]])
    return replace(items, tenant=[tenant] * len(items)) if tenant else items


def _is_data_file(text: str) -> bool:
    try:
        return bool(Path(text).suffix) and Path(text).is_file()
    except OSError:  # Too long to be a name.
        return False


def _question(number: int, text: str) -> Event:
    from streamxml.codecs.convert import to_text

    # Bytes that the locale could not decode come as surrogates.
    text = text.encode(errors="replace").decode()
    return Event(id=number, text=to_text("TEXT", text), source=f"argument/{number}")
