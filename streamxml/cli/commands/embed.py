"""`streamxml embed`"""

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from streamxml.cli.options.kafka import kafka_options
from streamxml.cli.options.mapping import topic_mapping_options
from streamxml.cli.options.types import INPUT_FILE, defaulted
from streamxml.cli.reading import Refusals
from streamxml.cli.terminal import file_progress
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError, SettingsError
from streamxml.events.record import Record
from streamxml.transport.kafka.settings import GUARANTEES, KafkaSettings, TopicSettings

if TYPE_CHECKING:
    from streamxml.cli.embedding import Embedder

log = logging.getLogger(__name__)


@click.command()
@click.option(
    "--encoder",
    metavar="NAME",
    required=True,
    help="minilm, static, a Hugging Face repository or a folder.",
)
@click.option("--topic", help="A topic of events or feedback.")
@click.option("--output-topic", help="Where they go with their vectors.")
@click.option("--group", help="The consumer group.  [default: streamxml.embed.OUTPUT_TOPIC]")
@defaulted(
    "--guarantee",
    GUARANTEES[0],
    "At-least-once needs no transactions, and may repeat events after a crash.",
    type=click.Choice(GUARANTEES),
)
@click.option("--exit-at-end", is_flag=True, help="Stop where the topic ended at the start.")
@click.option("--input", "file", type=INPUT_FILE, help="A file of events, or - for standard input.")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="The JSON Lines file to write.  [default: standard output]",
)
@topic_mapping_options
@kafka_options
def command(
    encoder: str,
    topic: str | None,
    output_topic: str | None,
    group: str | None,
    guarantee: str,
    exit_at_end: bool,
    file: str | None,
    output: str | None,
    mapping: FieldMapping,
    kafka: KafkaSettings,
) -> None:
    """Add a vector to each event, ahead of the learner.

    Start as many as the topic has partitions: they share them, and keep no state. The learner
    reads the result with --vector-field vector.

    \b
    Examples:
      streamxml embed --topic tickets --output-topic tickets.embedded --encoder minilm
      streamxml embed --input tickets.csv --output tickets.jsonl --encoder minilm
    """
    from streamxml.cli.embedding import Embedder
    from streamxml.codecs.reader import Reader
    from streamxml.encoders.encoder import load_encoder

    is_stream = topic and output_topic and not (file or output)
    if not is_stream and not (file and not (topic or output_topic)):
        raise SettingsError("give either --topic and --output-topic, or --input and any --output")
    if (
        file
        and output
        and "-" not in (file, output)
        and Path(file).resolve() == Path(output).resolve()
    ):
        raise SettingsError(f"{output} is the input, and cannot also be the output")
    loaded, refusals = load_encoder(encoder), Refusals()
    log.info("encoding with %s (%s)", encoder, loaded.digest)
    embedder = Embedder(loaded, Reader(mapping, expect_labels=False), refusals)
    if file:
        _embed_file(embedder, file, output or "-", mapping, refusals)
        refusals.fail_if_any("were left out")
    else:
        topics = TopicSettings(
            topics=(str(topic),),
            output_topic=str(output_topic),
            group=group or f"streamxml.embed.{output_topic}",
            guarantee=guarantee,
            exit_at_end=exit_at_end,
        )
        _embed_topic(embedder, topics, kafka)


def _embed_file(
    embedder: "Embedder", file: str, output: str, mapping: FieldMapping, refusals: Refusals
) -> None:
    from streamxml.files.reading import read_records

    try:
        with click.open_file(output, "wb") as lines, file_progress("Encoding", file) as advance:
            for records in read_records(file, mapping, advance):
                for record in embedder.embed(records):
                    if record.value is None:
                        refusals(InputError(f"{record.source}: a file cannot hold a deletion"))
                    else:
                        lines.write(msgspec.json.format(record.value, indent=-1) + b"\n")
                lines.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SettingsError(f"cannot write {output}: {error.strerror}") from error


def _embed_topic(embedder: "Embedder", topics: TopicSettings, kafka: KafkaSettings) -> None:
    from streamxml.codecs.registry import RegistryUnavailable
    from streamxml.service.process import stop_on_signal
    from streamxml.transport.base import Interrupted
    from streamxml.transport.kafka.connection import connect
    from streamxml.transport.kafka.relay import Relay

    def transform(records: list[Record]) -> list[Record]:
        """What cannot be read is passed on, for the learner to make a dead letter of."""
        try:
            embedded = {record.offset: record for record in embedder.embed(records)}
        except RegistryUnavailable as error:
            raise Interrupted(str(error)) from error
        return [embedded.get(record.offset, record) for record in records]

    relay = Relay(partial(connect, kafka), topics)
    with stop_on_signal() as stop:
        relay.run(transform, stop)
    log.info("wrote %s records to %s", f"{relay.relayed:,}", topics.output_topic)
