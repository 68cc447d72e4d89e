"""streamxml serve"""

from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from streamxml.cli.options.daemon import (
    cache_option,
    running,
    stall_option,
    storage_options,
    stream_options,
)
from streamxml.cli.options.http import http_options
from streamxml.cli.options.kafka import kafka_options
from streamxml.cli.options.mapping import field_options
from streamxml.cli.options.types import DURATION, defaulted
from streamxml.codecs.settings import FieldMapping
from streamxml.errors import SettingsError
from streamxml.service.http.settings import HttpSettings
from streamxml.transport.kafka.settings import KafkaSettings, TopicSettings


@click.command()
@click.option(
    "--state",
    "states",
    metavar="DIR|URL",
    required=True,
    multiple=True,
    help="The learner's --state, or its --publish-snapshots. One for each label shard.",
)
@storage_options
@cache_option
@defaulted("--refresh-interval", "5s", "How often to look for a newer snapshot.", type=DURATION)
@stream_options
@field_options
@kafka_options
@http_options
@stall_option
def command(
    states: tuple[str, ...],
    storage_options: dict[str, Any],
    cache: Path,
    refresh_interval: float,
    stream: dict[str, Any],
    mapping: FieldMapping,
    kafka: KafkaSettings,
    http: HttpSettings | None,
    stall_timeout: float,
) -> None:
    """Predict with a learner's newest snapshot, as one of any number of replicas.

    Replicas share the partitions of --topic. Without it, one answers HTTP requests alone.

    \b
    Examples:
      streamxml serve --topic tickets --state s3://models/tickets
      streamxml serve --state ./state
      streamxml serve --topic books --state ./shard-0 --state ./shard-1
    """
    if not (stream["topics"] or http):
        raise SettingsError("there is nothing to serve: give --topic or --metrics-addr")
    if refresh_interval <= 0:
        raise SettingsError("--refresh-interval must be above 0")
    topics = TopicSettings(**stream) if stream["topics"] else None

    from streamxml.service.follower import Follower
    from streamxml.service.loop import Loop
    from streamxml.state.remote import Remote
    from streamxml.transport.base import Transport
    from streamxml.transport.kafka.connection import connect
    from streamxml.transport.kafka.group import GroupTransport
    from streamxml.transport.kafka.inbox import Inbox

    transport = GroupTransport(partial(connect, kafka), topics) if topics else Transport()
    inbox = Inbox(kafka, replace(topics, replicated=True)) if topics else None
    with running("replica", stall_timeout, http, inbox) as (service, stop):
        remote, *others = (Remote(state, storage_options) for state in states)
        follower = Follower(service, remote, cache, mapping, refresh_interval, others)
        Loop(service, transport, follower).run(stop)
