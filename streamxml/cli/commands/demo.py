"""`streamxml demo`"""

import itertools
import logging
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from streamxml.cli import feed
from streamxml.cli.options.engine import engine_options
from streamxml.cli.options.http import http_options
from streamxml.cli.options.kafka import kafka_options
from streamxml.cli.options.mapping import mapping_options
from streamxml.cli.options.types import INPUT_FILE
from streamxml.cli.reading import Refusals
from streamxml.cli.terminal import printable
from streamxml.cli.warm_up import share_compiling
from streamxml.codecs.settings import FieldMapping
from streamxml.engine.settings import EngineSettings
from streamxml.errors import InputError
from streamxml.events.event import Event
from streamxml.service.http.settings import HttpSettings
from streamxml.transport.base import Transport
from streamxml.transport.kafka.settings import KafkaSettings, TopicSettings

if TYPE_CHECKING:
    from streamxml.service.service import Service
    from streamxml.transport.kafka.inbox import Inbox
    from streamxml.transport.kafka.producer import Sender

log = logging.getLogger(__name__)

ENDLESS_RATE = 2000
REFRESH_SECONDS = 0.25
MAX_IN_FLIGHT = 5000
"""Through Kafka, the sender stays at most this many events ahead of the learner."""
CATCH_UP_SECONDS = 0.02


@click.command()
@click.argument("file", type=INPUT_FILE, required=False)
@click.option("--events", type=click.IntRange(1), help="End after this many events.")
@click.option(
    "--rate",
    type=click.FloatRange(0),
    help=f"The most events a second, or 0 for full speed. Without --events it is {ENDLESS_RATE}.",
)
@http_options
@engine_options
@kafka_options
@mapping_options
def command(
    file: str | None,
    events: int | None,
    rate: float | None,
    http: HttpSettings | None,
    settings: EngineSettings,
    kafka: KafkaSettings,
    mapping: FieldMapping,
) -> None:
    """Watch a model learn, with nothing else installed.

    Streams FILE, or else a generated product catalogue, through the daemon's own loop. With
    --bootstrap-servers the events go through new topics, named streamxml-demo-*, on that cluster.

    \b
    Examples:
      streamxml demo
      streamxml demo tickets.csv
      streamxml demo --model compressed-tree --challenger ensemble
      streamxml demo --events 50000 --bootstrap-servers localhost:9092
    """
    from streamxml.service.http.server import Server
    from streamxml.service.process import stop_on_signal
    from streamxml.service.service import Service

    share_compiling(settings.model)
    service = Service()
    if rate is None and events is None:
        rate = ENDLESS_RATE
    source = click.get_current_context().get_parameter_source("bootstrap_servers")
    cluster = None if source is ParameterSource.DEFAULT else kafka
    batches, story = _source(file, events, mapping, settings.model.seed)
    click.echo(printable(story))
    with stop_on_signal() as stop, Server(http, service) if http else nullcontext() as server:
        url = server.url if server else None
        _learn(feed.pace(batches, events, rate, stop), settings, cluster, service, stop)
        if url and events is None and not stop.is_set() and sys.stdout.isatty():
            log.info("the file has ended. Try the model at %s/, and end with Ctrl-C", url)
            while not stop.wait(REFRESH_SECONDS):
                service.health.beat()


def _source(
    file: str | None, count: int | None, mapping: FieldMapping, seed: int
) -> tuple[Iterator[list[Event]], str]:
    """Return the events, and a sentence that says what they are."""
    from streamxml.codecs.reader import Reader
    from streamxml.files.reading import display_name, read_file

    if file is None:
        return feed.generate(count, seed), (
            "Streaming a generated product catalogue, not real data. After "
            f"{feed.drift_point(count):,} events it drifts, and new labels appear."
        )

    def read() -> Iterator[list[Event]]:
        labelled = False
        for batch in read_file(file, Reader(mapping), on_refusal=Refusals()):
            labelled = labelled or any(batch.labels)
            yield list(batch)
        if not labelled:
            raise InputError(f"{file} has no labels to learn: see --text-field and --labels-field")

    return read(), f"Streaming {display_name(file)}."


def _learn(
    stream: Iterable[list[Event]],
    settings: EngineSettings,
    cluster: KafkaSettings | None,
    service: "Service",
    stop: threading.Event,
) -> None:
    """Run the learner, and any sender, in threads while this one draws the screen."""
    from streamxml.cli.demo_screen import Screen
    from streamxml.service.learning import learning_loop

    done = threading.Event()
    with ExitStack() as stack, Screen(service) as screen, ThreadPoolExecutor() as threads:
        try:
            jobs = []
            if cluster is None:
                transport = _in_process(stream)
            else:
                transport, sender, inbox = _through_kafka(cluster)
                service.inbox = stack.enter_context(closing(inbox))
                jobs.append(threads.submit(_send, stream, sender, service, done))
            learner = learning_loop(transport, settings, service=service)
            learner.on_published = screen.sample
            jobs.append(threads.submit(learner.run, done))
            while not stop.is_set() and not wait(jobs, REFRESH_SECONDS, FIRST_COMPLETED).done:
                screen.refresh()
        finally:
            done.set()
        for job in jobs:
            job.result()


def _in_process(stream: Iterable[list[Event]]) -> Transport:
    from streamxml.transport.files import StreamTransport

    line = itertools.count(1)
    records = ([(next(line), feed.to_record(event)[0]) for event in batch] for batch in stream)
    return StreamTransport("demo", records, sink=lambda predictions: None)


def _through_kafka(cluster: KafkaSettings) -> tuple[Transport, "Sender", "Inbox"]:
    from streamxml.transport.kafka.connection import connect
    from streamxml.transport.kafka.inbox import Inbox
    from streamxml.transport.kafka.log import KafkaTransport
    from streamxml.transport.kafka.producer import Sender

    topic = f"streamxml-demo-{uuid.uuid4().hex[:8]}"
    topics = TopicSettings(topics=(topic,))
    sender = Sender(cluster, topic)
    click.echo(f"Events go to the topic {topic} and predictions to {topics.output_topic}")
    return KafkaTransport(partial(connect, cluster), topics), sender, Inbox(cluster, topics)


def _send(
    stream: Iterable[list[Event]], sender: "Sender", service: "Service", done: threading.Event
) -> None:
    """Send the stream, and return when the learner has read all of it."""

    def wait_for_learner(records: int) -> None:
        while service.stats.records < records and not done.is_set():
            done.wait(CATCH_UP_SECONDS)

    sent = 0
    with sender:
        for batch in stream:
            if done.is_set():
                return
            for event in batch:
                sender.send(*feed.to_record(event))
            sent += len(batch)
            wait_for_learner(sent - MAX_IN_FLIGHT)
    wait_for_learner(sent)
