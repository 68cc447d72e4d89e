"""A learner's options: where it reads and writes, and how it keeps its state."""

from pathlib import Path
from typing import Any, NamedTuple

import click
from msgspec.structs import replace

from streamxml.cli.options.daemon import cache_option, storage_options, stream_options
from streamxml.cli.options.types import DURATION, INPUT_FILE, defaulted, option_group, stacked
from streamxml.errors import SettingsError
from streamxml.labels.shard import LabelShard
from streamxml.service.settings import LearnerSettings
from streamxml.transport.kafka.settings import TopicSettings

REVIEW_BUDGET = 0.2

_SHARE = click.FloatRange(0, 1)
_DEFAULT = LearnerSettings()
_OUTPUT_FILE = click.Path(dir_okay=False, allow_dash=True)


class Files(NamedTuple):
    inputs: tuple[str, ...]
    output: str | None
    dead_letter_file: str | None
    review_file: str | None
    skip_gaps: bool


def _topics_or_files(
    stream: dict[str, Any], files: Files, label_shard: LabelShard | None, **topics: Any
) -> TopicSettings | Files:
    if bool(stream["topics"]) == bool(files.inputs):
        raise SettingsError("give either --topic or --input")
    if files.inputs:
        if topics["feedback_topics"] or topics["replicated"]:
            raise SettingsError("--feedback-topic and --replicated go with --topic, not --input")
        if topics["sharded"]:
            raise SettingsError("--sharded shares out a topic's partitions, so it needs --topic")
        if topics["review_topic"]:
            raise SettingsError("--review-topic goes with --topic: with --input, use --review-file")
        return files
    if files.output or files.dead_letter_file:
        raise SettingsError("--output and --dead-letter-file go with --input, not --topic")
    if files.review_file:
        raise SettingsError("--review-file goes with --input: with --topic, use --review-topic")
    options = click.get_current_context().params
    if topics["replicated"] and not options["state"]:
        raise SettingsError("--replicated needs --state, since replicas serve its snapshots")
    if topics["sharded"] and not options["state"]:
        raise SettingsError("--sharded needs --state: a folder or a URL that all learners share")
    if topics["sharded"] and label_shard:
        raise SettingsError(
            "give either --sharded or --label-shard, whose learner reads everything"
        )
    given = {name: value for name, value in topics.items() if value}
    given["snapshot_interval"] = options["snapshot_interval"]
    settings = TopicSettings(**stream, **given, skip_gaps=files.skip_gaps)
    if label_shard is None:
        return settings
    # Each shard reads everything, and so needs a group of its own whatever the flags say.
    defaults = ["dead_letter_topic"] + ["output_topic"] * (not settings.replicated)
    own = ["group", *(name for name in defaults if name not in stream | given)]
    return replace(settings, **{name: getattr(settings, name) + label_shard.suffix for name in own})


def _keeping(
    state: str | None, cache: Path, storage_options: dict[str, Any], **fields: Any
) -> LearnerSettings:
    sharded = click.get_current_context().params["sharded"]
    if sharded and fields["fence_file"]:
        raise SettingsError("--fence-file does not go with --sharded, whose learners share a group")
    folder = None if state is None else Path(state)
    if sharded and state and "://" in state:
        if fields["publish_snapshots"]:
            raise SettingsError("replicas can read a --state at a URL: drop --publish-snapshots")
        folder = cache / "learners"
        fields |= {"state_is_cache": True, "publish_snapshots": state, "restore": True}
    return LearnerSettings(state=folder, storage_options=storage_options, **fields)


def _duties(review_budget: float | None, audit: float) -> dict[str, Any]:
    options = click.get_current_context().params
    has_reviews = options["review_topic"] or options["review_file"]
    if (review_budget or audit) and not has_reviews:
        raise SettingsError("--review-budget and --audit need --review-topic or --review-file")
    if review_budget is None:
        review_budget = REVIEW_BUDGET if has_reviews else 0.0
    return {
        "replicas": options["replicated"],
        "label_shard": options["label_shard"],
        "review_budget": review_budget,
        "audit": audit,
    }


_file_options = option_group(
    "files",
    Files,
    click.option(
        "--input", "inputs", type=INPUT_FILE, multiple=True, help="A file of events, or -."
    ),
    click.option(
        "--output", type=_OUTPUT_FILE, help="Where a file's predictions go.  [default: -]"
    ),
    click.option(
        "--dead-letter-file", type=_OUTPUT_FILE, help="Where a file's refused records go."
    ),
    click.option("--review-file", type=_OUTPUT_FILE, help="Where a file's items for review go."),
    click.option(
        "--skip-gaps", is_flag=True, help="Go on when the saved position no longer exists."
    ),
)

_topic_options = option_group(
    "stream",
    _topics_or_files,
    click.option(
        "--feedback-topic",
        "feedback_topics",
        multiple=True,
        help="A topic of labels for earlier items.",
    ),
    click.option(
        "--dead-letter-topic", help="Where refused records go.  [default: TOPIC.dead-letter]"
    ),
    click.option(
        "--control-topic", help="Where label commands come from.  [default: TOPIC.control]"
    ),
    click.option("--review-topic", help="Where the items most worth a person's label go."),
    click.option(
        "--replicated", is_flag=True, help="Publish nothing, and score what replicas serve."
    ),
    click.option(
        "--sharded",
        is_flag=True,
        help="Share the partitions with the group's other learners, with a model for each.",
    ),
    click.option(
        "--label-shard",
        type=LabelShard.parse,
        metavar="I/N",
        help="Learn only the Ith of N shares of the labels. serve and predict merge all N.",
    ),
)

_review_options = option_group(
    "duties",
    _duties,
    click.option(
        "--review-budget",
        type=_SHARE,
        metavar="SHARE",
        help=f"The share of items that may go to review as uncertain.  [default: {REVIEW_BUDGET}]",
    ),
    defaulted(
        "--audit",
        0.0,
        "The share of the others that goes there at random.",
        type=_SHARE,
        metavar="SHARE",
    ),
)

_keeping_options = option_group(
    "keeping",
    _keeping,
    click.option(
        "--state",
        type=click.Path(file_okay=False),
        help="The folder to save the model in, and to resume from. With --sharded, or a URL.",
    ),
    defaulted("--snapshot-interval", "5m", "How often to save.", type=DURATION),
    defaulted(
        "--keep-snapshots", _DEFAULT.keep_snapshots, "How many of the newest snapshots to keep."
    ),
    defaulted(
        "--undo-window",
        "1d",
        "How far back up to six older snapshots reach, or 0 to keep none.",
        type=DURATION,
    ),
    click.option(
        "--publish-snapshots", metavar="URL", help="Where to copy snapshots for replicas."
    ),
    click.option(
        "--restore",
        is_flag=True,
        help="If --state has no snapshot, fetch the newest published one.",
    ),
    click.option(
        "--fence-file",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Written when another learner takes over. While it exists, run exits 6 at once.",
    ),
    defaulted(
        "--max-refused", _DEFAULT.max_refused, "Stop when a greater share of records is refused."
    ),
)

learner_options = stacked(
    stream_options,
    _file_options,
    _topic_options,
    _review_options,
    storage_options,
    cache_option,
    _keeping_options,
)
"""Gives a command `stream`, which is TopicSettings or Files; `keeping`, which is LearnerSettings;
and `duties`, which are fields of EngineSettings."""
