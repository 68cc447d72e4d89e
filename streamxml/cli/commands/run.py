"""streamxml run"""

import logging
from functools import partial
from typing import Any

import click
from msgspec.structs import replace

from streamxml.cli.options.daemon import running, stall_option
from streamxml.cli.options.engine import engine_options
from streamxml.cli.options.http import http_options
from streamxml.cli.options.kafka import kafka_options
from streamxml.cli.options.learner import Files, learner_options
from streamxml.cli.options.mapping import topic_mapping_options
from streamxml.cli.warm_up import share_compiling
from streamxml.codecs.settings import FieldMapping
from streamxml.engine.settings import EngineSettings
from streamxml.service.http.settings import HttpSettings
from streamxml.service.settings import LearnerSettings
from streamxml.state.checkpoint import Origin
from streamxml.transport.base import Transport
from streamxml.transport.kafka.settings import KafkaSettings, TopicSettings

log = logging.getLogger(__name__)


@click.command()
@learner_options
@engine_options
@topic_mapping_options
@kafka_options
@http_options
@stall_option
def command(
    stream: TopicSettings | Files,
    keeping: LearnerSettings,
    duties: dict[str, Any],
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
      streamxml run --topic tickets --tenant-field account --sharded --state s3://models/tickets
      streamxml run --input history.csv --output predictions.jsonl --state ./state
    """
    from streamxml.service import notices
    from streamxml.service.learning import learning_loop
    from streamxml.service.process import fence

    transport: Transport
    if isinstance(stream, Files):
        from streamxml.transport.files import FileTransport

        inputs, output, dead_letters, reviews, skip_gaps = stream
        transport = FileTransport(inputs, output or "-", dead_letters, mapping, skip_gaps, reviews)
        origin, inbox = Origin(files=transport.names), None
    else:
        from streamxml.transport.kafka.connection import connect
        from streamxml.transport.kafka.inbox import Inbox
        from streamxml.transport.kafka.log import KafkaTransport
        from streamxml.transport.kafka.sharded import ShardedTransport

        kind = ShardedTransport if stream.sharded else KafkaTransport
        transport = kind(partial(connect, kafka), stream)
        kinds = {topic: kind.name for topic, kind in transport.kinds.items()}
        origin, inbox = Origin(kafka.bootstrap_servers, stream.group, kinds), Inbox(kafka, stream)
        if not keeping.state:
            log.warning("without --state, the model is rebuilt from the topic at every start")

    settings, keeping = replace(settings, **duties), replace(keeping, origin=origin)
    with fence(keeping.fence_file):
        share_compiling(settings.model)
        with running("learner", stall_timeout, http, inbox) as (service, stop):
            learning_loop(transport, settings, mapping, keeping, service).run(stop)
    for task in service.tasks.values():
        notices.log_totals(task)
    done = service.stats
    log.info(
        "read %d records, published %d predictions and refused %d",
        *(done.records, done.published, done.dead_letters),
    )
