"""streamxml run"""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import click

from streamxml.cli.options.daemon import (
    running,
    stall_option,
    storage_options,
    stream_options,
)
from streamxml.cli.options.engine import engine_options
from streamxml.cli.options.http import http_options
from streamxml.cli.options.kafka import kafka_options
from streamxml.cli.options.mapping import mapping_options
from streamxml.cli.options.types import DURATION, INPUT_FILE
from streamxml.cli.warm_up import share_compiling
from streamxml.codecs.settings import FieldMapping
from streamxml.engine.settings import EngineSettings
from streamxml.errors import SettingsError
from streamxml.service.http.settings import HttpSettings
from streamxml.service.settings import LearnerSettings
from streamxml.transport.base import Transport
from streamxml.transport.kafka.settings import KafkaSettings, TopicSettings

log = logging.getLogger(__name__)

_DEFAULT = LearnerSettings()
_OUTPUT_FILE = click.Path(dir_okay=False, allow_dash=True)


@click.command()
@stream_options
@click.option("--feedback-topic", multiple=True, help="A topic of labels for earlier items.")
@click.option("--dead-letter-topic", help="Where refused records go.  [default: TOPIC.dead-letter]")
@click.option("--control-topic", help="Where label commands come from.  [default: TOPIC.control]")
@click.option("--replicated", is_flag=True, help="Publish nothing, and score what replicas serve.")
@click.option("--input", "inputs", type=INPUT_FILE, multiple=True, help="A file of events, or -.")
@click.option("--output", type=_OUTPUT_FILE, help="Where a file's predictions go.  [default: -]")
@click.option("--dead-letter-file", type=_OUTPUT_FILE, help="Where a file's refused records go.")
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to save the model in, and to resume from.",
)
@click.option(
    "--snapshot-interval",
    type=DURATION,
    default="5m",
    show_default=True,
    help="How often to save.",
)
@click.option(
    "--keep-snapshots",
    default=_DEFAULT.keep_snapshots,
    show_default=True,
    help="How many snapshots to keep.",
)
@click.option("--publish-snapshots", metavar="URL", help="Where to copy snapshots for replicas.")
@storage_options
@click.option("--skip-gaps", is_flag=True, help="Go on when the saved position no longer exists.")
@click.option(
    "--max-refused",
    default=_DEFAULT.max_refused,
    show_default=True,
    help="Stop when a greater share of records is refused.",
)
@engine_options
@mapping_options
@kafka_options
@http_options
@stall_option
def command(
    stream: dict[str, Any],
    feedback_topic: tuple[str, ...],
    dead_letter_topic: str | None,
    control_topic: str | None,
    replicated: bool,
    inputs: tuple[str, ...],
    output: str | None,
    dead_letter_file: str | None,
    state: Path | None,
    snapshot_interval: float,
    keep_snapshots: int,
    publish_snapshots: str | None,
    storage: dict[str, Any],
    skip_gaps: bool,
    max_refused: float,
    settings: EngineSettings,
    mapping: FieldMapping,
    kafka: KafkaSettings,
    http: HttpSettings | None,
    stall_timeout: float,
) -> None:
    """Predict, publish, score and learn, on Kafka topics or on files.

    \b
    Examples:
      streamxml run --topic tickets --state ./state
      streamxml run --input history.csv --output predictions.jsonl --state ./state
    """
    from msgspec.structs import replace

    if bool(stream["topics"]) == bool(inputs):
        raise SettingsError("give either --topic or --input")
    if inputs and (feedback_topic or replicated):
        raise SettingsError("--feedback-topic and --replicated go with --topic, not --input")
    if not inputs and (output or dead_letter_file):
        raise SettingsError("--output and --dead-letter-file go with --input, not --topic")
    if replicated and not state:
        raise SettingsError("--replicated needs --state, since replicas serve its snapshots")
    keeping = LearnerSettings(
        state=state,
        snapshot_interval=snapshot_interval,
        keep_snapshots=keep_snapshots,
        publish_snapshots=publish_snapshots,
        storage_options=storage,
        max_refused=max_refused,
    )
    transport: Transport
    if inputs:
        from streamxml.transport.files import FileTransport

        transport = FileTransport(inputs, output or "-", dead_letter_file, mapping, skip_gaps)
    else:
        from streamxml.transport.kafka.connection import connect
        from streamxml.transport.kafka.log import KafkaTransport

        topics = TopicSettings(
            **stream,
            feedback_topics=feedback_topic,
            dead_letter_topic=dead_letter_topic or "",
            control_topic=control_topic or "",
            replicated=replicated,
            skip_gaps=skip_gaps,
        )
        transport = KafkaTransport(partial(connect, kafka), topics)

    from streamxml.service.learning import learning_loop

    share_compiling(settings.model)
    with running("learner", stall_timeout, http) as (service, stop):
        if not (inputs or state):
            log.warning("without --state, the model is rebuilt from the topic at every start")
        settings = replace(settings, replicas=replicated)
        learning_loop(transport, settings, mapping, keeping, service).run(stop)
        done = service.stats
        log.info(
            "read %d records, published %d predictions and refused %d",
            *(done.records, done.published, done.dead_letters),
        )
