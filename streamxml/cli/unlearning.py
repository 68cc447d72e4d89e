"""What `undo` and `forget` share: their options, and telling what they do."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click
from click.core import ParameterSource
from msgspec.structs import replace

from streamxml.cli.options.kafka import kafka_options
from streamxml.cli.options.types import STATE_FOLDER, option_group, stacked
from streamxml.codecs.settings import FieldMapping
from streamxml.transport.kafka.settings import KafkaSettings

if TYPE_CHECKING:
    from streamxml.service.unlearning import Plan
    from streamxml.service.unlearning_plans import Planner, Plans
    from streamxml.state.checkpoint import Checkpoint
    from streamxml.transport.archive import Archive


class Target(NamedTuple):
    state: Path
    dry_run: bool
    accept_loss: bool
    kafka: KafkaSettings
    registry: FieldMapping


target_options = stacked(
    kafka_options,
    option_group(
        "registry",
        FieldMapping,
        click.option("--schema-registry", metavar="URL", help="The registry, if it has moved."),
        click.option("--schema-registry-login", "registry_login", help="Its USER:PASSWORD."),
        click.option("--schema-registry-token", "registry_token", help="A bearer token for it."),
    ),
    option_group(
        "target",
        Target,
        click.option(
            "--state",
            type=STATE_FOLDER,
            required=True,
            help="The folder of a learner that is stopped.",
        ),
        click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing."),
        click.option(
            "--accept-loss",
            is_flag=True,
            help="Go on without events that cannot be read again.",
        ),
    ),
)


def unlearn(target: Target, what: str, make_plans: "Callable[[Planner], Plans]") -> None:
    """Make plans, say what they are, and carry them out. `what` names what they take out."""
    from streamxml.service.notices import heading
    from streamxml.service.process import quiet_collector
    from streamxml.service.unlearning_plans import planning

    open_archive = partial(_open_archive, target)
    with planning(target.state, open_archive, target.accept_loss) as planner, quiet_collector():
        for task, plan in make_plans(planner).items():
            click.echo(f"{heading(task)}{what}: {plan.events:,}.")
            _describe(plan)
            if target.dry_run:
                click.echo("Nothing was changed.")
            else:
                snapshot = planner.unlearners[task].carry_out(plan)
                click.echo(f"Done. The learner will go on from snapshot {snapshot.number}.")


def _describe(plan: "Plan") -> None:
    if plan.replays:
        start = f"snapshot {plan.base.number}" if plan.base else "an empty model"
        click.echo(f"The model will be rebuilt from {start} without them, publishing nothing.")
    if plan.replaced:
        click.echo(f"These snapshots will be deleted: {', '.join(map(str, plan.replaced))}.")


def _open_archive(target: Target, checkpoint: "Checkpoint") -> "Archive":
    """Unless brokers are named, ask those that the learner last used."""
    from streamxml.transport.archive import Archive
    from streamxml.transport.kafka.connection import connect

    kafka = target.kafka
    source = click.get_current_context().get_parameter_source("bootstrap_servers")
    if source is ParameterSource.DEFAULT and checkpoint.origin.brokers:
        kafka = replace(kafka, bootstrap_servers=checkpoint.origin.brokers)
    return Archive(checkpoint, partial(connect, kafka), target.registry)
