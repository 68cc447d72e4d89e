"""`streamxml produce`"""

import logging
import threading
from itertools import chain, islice

import click
import msgspec

from streamxml.cli import feed
from streamxml.cli.options.kafka import kafka_options
from streamxml.cli.options.mapping import mapping_options
from streamxml.cli.options.types import INPUT_FILE
from streamxml.cli.reading import Refusals, read_input
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import InputError, SettingsError
from streamxml.events.event import Event
from streamxml.transport.kafka.producer import Sender
from streamxml.transport.kafka.settings import KafkaSettings

log = logging.getLogger(__name__)


@click.command()
@click.argument("file", type=INPUT_FILE, required=False)
@click.option("--topic", required=True, help="The topic to send to. It is created if need be.")
@click.option(
    "--partitions",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="How many partitions a new topic gets.",
)
@click.option("--generated", is_flag=True, help="Send the demo's endless catalogue, not a file.")
@click.option("--events", type=click.IntRange(1), help="End after this many events.")
@click.option("--rate", type=click.FloatRange(0), help="The most events a second.")
@kafka_options
@mapping_options
def command(
    file: str | None,
    topic: str,
    partitions: int,
    generated: bool,
    events: int | None,
    rate: float | None,
    kafka: KafkaSettings,
    mapping: FieldMapping,
) -> None:
    """Send a file to Kafka as events.

    Whatever the file's format and field names, the topic gets streamxml's own, keyed by id, or
    with --tenant-field by tenant. Records that cannot be read are reported and left out.

    \b
    Examples:
      streamxml produce tickets.csv --topic tickets
      streamxml produce --generated --rate 200 --topic products
    """
    from streamxml.codecs.reader import Reader

    if generated == (file is not None):
        raise SettingsError("give either a FILE or --generated")
    refusals, sent = Refusals(), 0
    if file is None:
        batches = feed.generate(events, seed=0)
    else:
        batches = map(list, read_input("Sending", file, Reader(mapping), refusals))
    first = list(islice(batches, 1))  # A file that cannot be read creates no topic.
    with Sender(kafka, topic, partitions) as sender:
        try:
            for batch in feed.pace(chain(first, batches), events, rate, threading.Event()):
                for event in batch:
                    _send(sender, event)
                sent += len(batch)
        except InputError:
            sender.flush()
            log.info("sent %s events to %s before this", f"{sent:,}", topic)
            raise
    log.info("sent %s events to %s", f"{sent:,}", topic)
    refusals.fail_if_any("were not sent")


def _send(sender: Sender, event: Event) -> None:
    value, key = feed.to_record(event)
    if event.tombstone and key and event.tenant is not None:
        # Its key alone must say whose id goes, and it still belongs in its tenant's partition.
        both = msgspec.json.encode({"tenant": event.tenant, "id": event.id})
        sender.send(None, both, partition=sender.partition_of(key))
    else:
        sender.send(None if event.tombstone else value, key)
