"""`streamxml labels`: change the taxonomy of a running or a stopped learner."""

from pathlib import Path
from typing import Any

import click
import msgspec

from streamxml.cli.options.kafka import kafka_options
from streamxml.cli.options.types import option_group, stacked
from streamxml.cli.terminal import printable
from streamxml.errors import SettingsError
from streamxml.events.commands import LabelCommand
from streamxml.transport.kafka.settings import CONTROL_SUFFIX, KafkaSettings


def _target(topic: tuple[str, ...], control_topic: str | None, state: Path | None) -> str | Path:
    # A learner's own variables or TOML file name both. Its topic reaches it, running or not.
    if state and (_typed("state") or not (topic or control_topic)):
        if _typed("topic") or _typed("control_topic"):
            raise SettingsError("give either --topic or --state")
        return state
    if not (topic or control_topic):
        raise SettingsError("give --topic for a learner on Kafka, or --state for a stopped one")
    return control_topic or topic[0] + CONTROL_SUFFIX


def _typed(name: str) -> bool:
    source = click.get_current_context().get_parameter_source(name)
    return source is click.core.ParameterSource.COMMANDLINE


_target_options = option_group(
    "target",
    _target,
    click.option("--topic", multiple=True, help="The learner's input topic."),
    click.option("--control-topic", help="Where to send the command.  [default: TOPIC.control]"),
    click.option(
        "--state",
        type=click.Path(file_okay=False, path_type=Path),
        help="Change the state of a stopped learner, without Kafka.",
    ),
)
_where_options = stacked(
    click.option("--tenant", help="Whose labels they are, if the learner has --tenant-field."),
    _target_options,
    kafka_options,
)


@click.group()
def command() -> None:
    """Retire, restore, rename, merge and describe labels.

    A command goes to the learner's control topic, or straight into a stopped learner's state.

    \b
    Examples:
      streamxml labels retire windows-xp --topic tickets
      streamxml labels merge osx macos --state ./state
    """


@command.command()
@click.argument("labels", nargs=-1, required=True)
@_where_options
def retire(labels: tuple[str, ...], **where: Any) -> None:
    """Stop predicting and learning LABELS.

    \b
    Example:
      streamxml labels retire windows-xp windows-vista --topic tickets
    """
    _deliver([LabelCommand("retire", label) for label in labels], **where)


@command.command()
@click.argument("labels", nargs=-1, required=True)
@_where_options
def restore(labels: tuple[str, ...], **where: Any) -> None:
    """Bring back retired LABELS, with what was learned of them.

    \b
    Example:
      streamxml labels restore windows-xp --topic tickets
    """
    _deliver([LabelCommand("restore", label) for label in labels], **where)


@command.command()
@click.argument("label")
@click.argument("new_name")
@_where_options
def rename(label: str, new_name: str, **where: Any) -> None:
    """Give LABEL a new name. Events may go on using the old one.

    \b
    Example:
      streamxml labels rename osx macos --topic tickets
    """
    _deliver([LabelCommand("rename", label, to=new_name)], **where)


@command.command()
@click.argument("labels", nargs=-1, required=True)
@click.argument("into")
@_where_options
def merge(labels: tuple[str, ...], into: str, **where: Any) -> None:
    """Make LABELS part of the label INTO. This cannot be undone.

    \b
    Example:
      streamxml labels merge wi-fi wlan wifi --topic tickets
    """
    _deliver([LabelCommand("merge", label, to=into) for label in labels], **where)


@command.command()
@click.argument("label")
@click.argument("text")
@_where_options
def describe(label: str, text: str, **where: Any) -> None:
    """Say what LABEL means, so that it can be predicted before its first example.

    \b
    Example:
      streamxml labels describe passkeys "passwordless login with WebAuthn" --topic tickets
    """
    _deliver([LabelCommand("describe", label, text=text)], **where)


def _deliver(
    commands: list[LabelCommand], tenant: str | None, target: str | Path, kafka: KafkaSettings
) -> None:
    commands = [LabelCommand(x.action, x.label, x.to, x.text, tenant) for x in commands]
    if isinstance(target, Path):
        from streamxml.state.edits import amend
        from streamxml.state.store import Store

        if not target.is_dir():
            raise SettingsError(f"the state {target} does not exist")
        outcome = f"Saved as snapshot {amend(Store(target), commands).number}"
    else:
        from streamxml.transport.kafka.producer import send_commands

        send_commands(kafka, target, map(msgspec.json.encode, commands))
        outcome = f"Sent to {target}"
    for sent in commands:
        to = f" to {sent.to}" if sent.to else ""
        click.echo(printable(f"{outcome}: {sent.action} {sent.label}{to}"))
