"""streamxml check"""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import click
from msgspec.structs import replace

from streamxml.cli.options.daemon import stall_option
from streamxml.cli.options.engine import engine_options
from streamxml.cli.options.http import http_options
from streamxml.cli.options.kafka import kafka_options
from streamxml.cli.options.learner import Files, learner_options
from streamxml.cli.options.mapping import topic_mapping_options
from streamxml.cli.terminal import printable
from streamxml.codecs.settings import FieldMapping
from streamxml.engine.settings import EngineSettings
from streamxml.errors import StreamxmlError
from streamxml.service.settings import LearnerSettings
from streamxml.transport.kafka.settings import KafkaSettings, TopicSettings


@click.command()
@learner_options
@engine_options
@topic_mapping_options
@kafka_options
@http_options
@stall_option
def command(
    stream: TopicSettings | Files,
    duties: dict[str, Any],
    keeping: LearnerSettings,
    settings: EngineSettings,
    mapping: FieldMapping,
    kafka: KafkaSettings,
    **_: object,
) -> None:
    """Say whether the cluster, the rights, the topics and the state folder will do for `run`.

    It takes the options of `run`, creates nothing and writes no record. Warnings leave the exit
    code at 0. After an error, it is the one that `run` would exit with.

    \b
    Example:
      streamxml check --topic tickets --state ./state
    """
    checks, sharded = {}, isinstance(stream, TopicSettings) and stream.sharded
    if isinstance(stream, TopicSettings):
        checks["cluster"] = _cluster(kafka, stream)
    checks["state"] = _state(keeping, replace(settings, **duties), mapping, sharded)
    errors = []
    for subject, check in checks.items():
        findings = _collected(check)
        errors += [finding for finding in findings if isinstance(finding, StreamxmlError)]
        for finding in findings:
            level = "warning" if isinstance(finding, str) else "error"
            click.echo(f"{subject}: {level}: {printable(str(finding))}")
        if not findings:
            click.echo(f"{subject}: ok")
    if errors:
        raise errors[0]


def _collected(check: Iterator[StreamxmlError | str]) -> list[StreamxmlError | str]:
    """An error that ends a check is its last finding."""
    findings: list[StreamxmlError | str] = []
    try:
        findings.extend(check)
    except StreamxmlError as error:
        findings.append(error)
    return findings


def _cluster(kafka: KafkaSettings, topics: TopicSettings) -> Iterator[StreamxmlError | str]:
    from streamxml.transport.kafka import checks
    from streamxml.transport.kafka.connection import connect

    with closing(connect(kafka)) as client:
        yield from checks.review(client, topics, checks.learner_rights(topics))
        yield from checks.rehearse(client, topics)


def _state(
    keeping: LearnerSettings, settings: EngineSettings, mapping: FieldMapping, sharded: bool
) -> Iterator[str]:
    from streamxml.service.sharding import shared_remote
    from streamxml.state.inspection import check_state

    if sharded:
        shared_remote(keeping)
    if keeping.state:
        yield from check_state(keeping.state, settings, mapping, sharded)
    else:
        yield "without --state nothing is saved, and the model is rebuilt at every start"
