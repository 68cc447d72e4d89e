"""`streamxml check` on one open broker. The rights are tried in test_cluster.py."""

import pytest
from click.testing import CliRunner

from streamxml.cli import main
from tests.broker import until
from tests.daemons import SMALL_FLAGS, events, learner, running


@pytest.fixture
def check(broker, kafka, tmp_path):
    def run(topic, *flags):
        arguments = ["check", "--topic", topic, "--state", tmp_path / "state", *SMALL_FLAGS]
        arguments += ["--bootstrap-servers", broker.address, "--client", kafka.client, *flags]
        return CliRunner().invoke(main, list(map(str, arguments)))

    return run


def test_a_good_setup_passes_and_nothing_is_created(broker, check, tmp_path):
    topic = broker.topic()
    result = check(topic)
    assert (result.exit_code, result.output) == (0, "cluster: ok\nstate: ok\n")
    with broker.client() as client:
        assert not client.describe([f"{topic}.{x}" for x in ("predictions", "control")])
        assert not client.commits(f"streamxml.{topic}", [f"{topic}/0"])
    assert not list(tmp_path.iterdir())


def test_each_risky_setting_is_a_warning_that_names_it(broker, check):
    lossy = {"cleanup.policy": "compact,delete", "retention.ms": "7200000", "retention.bytes": "9"}
    topic = broker.topic(config=lossy)
    broker.topic(2, f"{topic}.control")
    broker.topic(1, f"{topic}.predictions", {"cleanup.policy": "compact"})
    broker.topic(
        1, f"{topic}.dead-letter", {"max.message.bytes": "5000", "min.insync.replicas": "2"}
    )
    result = check(topic, "--snapshot-interval", "2h", "--replication-factor", "2")
    assert result.exit_code == 0, result.output
    for name, advice in [
        (topic, "retention.ms from 7200000 to at least 10800000"),
        (topic, "retention.bytes"),
        (topic, "min.compaction.lag.ms"),
        (topic, "replication factor of 1, not 2"),
        (f"{topic}.control", "one partition"),
        (f"{topic}.control", "retention.ms=-1"),
        (f"{topic}.predictions", "cleanup.policy=delete"),
        (f"{topic}.dead-letter", "max.message.bytes"),
        (f"{topic}.dead-letter", "min.insync.replicas"),
    ]:
        assert any(f"{name} " in x and advice in x for x in result.output.splitlines()), advice


def test_every_error_is_listed_and_the_first_gives_the_exit_code(broker, check, tmp_path):
    (tmp_path / "file").touch()
    flags = ["--feedback-topic", "misspelt", "--replication-factor", "2"]
    result = check(broker.topic(), *flags, "--state", tmp_path / "file" / "state")
    assert result.exit_code == 3
    for cause in ("misspelt does not exist", "lower --replication-factor", "not a writable folder"):
        assert cause in result.output


def test_a_running_learner_is_not_disturbed(broker, kafka, check):
    topic = broker.topic()
    loop = learner(kafka, topic)
    with running(loop):
        until(lambda: loop.service.health.waiting is None)
        result = check(topic)
        broker.send(topic, events(3))
        until(lambda: loop.service.stats.commits)
    assert (result.exit_code, loop.service.stats.recoveries) == (0, 0)
    assert "was not tried" in result.output
