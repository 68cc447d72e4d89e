"""Three real brokers: replication, access control and failovers."""

import itertools
import re
import threading
import time
from contextlib import ExitStack, closing
from functools import partial

import pytest
from click.testing import CliRunner

from benchmarks import chaos
from streamxml.cli import main
from streamxml.state.checkpoint import WHOLE, Checkpoint
from streamxml.transport.base import BrokerError, Interrupted
from streamxml.transport.kafka import log
from streamxml.transport.kafka.client import partitions_of
from streamxml.transport.kafka.connection import connect
from streamxml.transport.kafka.group import GroupTransport
from streamxml.transport.kafka.producer import send_commands
from streamxml.transport.kafka.settings import CLIENTS, GUARANTEES, TopicSettings
from tests.broker import until
from tests.cluster import USER
from tests.daemons import SMALL_FLAGS, drain, events, learner, running
from tests.data import ROOT

CREATED = ("predictions", "dead-letter", "control")


def documented_rights(role, topic):
    """Return the rights that the manual gives for a role, as (operation, kind, name)."""
    manual = (ROOT / "docs" / "clusters.md").read_text()
    row = r"^\| (\w+) \| (topic|group|transactional id) `(\S+)` \| ([^|]*) \|"
    return [
        (operation, kind, name.replace("GROUP", "streamxml.TOPIC").replace("TOPIC", topic))
        for operation, kind, name, who in re.findall(row, manual, re.MULTILINE)
        if role in who.split(", ")
    ]


def each_right_left_out(cluster, role):
    """Return a topic for each of a role's rights, on which all but that one are granted, and last
    one on which all are."""
    cases, granted = [], []
    for missing in [*range(len(documented_rights(role, ""))), None]:
        rights = documented_rights(role, topic := cluster.topic())
        cases.append((topic, None if missing is None else rights.pop(missing)))
        granted += rights
    cluster.grant(granted)
    return cases


def command(name, cluster, client, topic):
    flags = ["--topic", topic, "--exit-at-end", "--client", client, *SMALL_FLAGS]
    flags += ["--bootstrap-servers", cluster.login_address, "--security-protocol", "SASL_PLAINTEXT"]
    flags += ["--sasl-username", USER, "--sasl-password", USER]
    return CliRunner().invoke(main, [name, *flags])


def names_the_right(text, right):
    operation, kind, name = right
    resource = re.escape(name).replace(r"\*", r"[\w-]+")
    return re.search(rf"{operation} on the {kind} {resource}($|\s)", text)


def replicas_of(cluster, topic):
    with cluster.client() as client:
        found = client.describe([f"{topic}.{role}" for role in CREATED])
    return [found[f"{topic}.{role}"].replicas for role in CREATED]


@pytest.mark.parametrize("client", CLIENTS)
def test_created_topics_are_as_well_replicated_as_the_input(cluster, client, caplog):
    topic = cluster.topic()
    send_commands(cluster.settings(client), f"{topic}.control", [])
    drain(cluster.settings(client), topic)
    assert replicas_of(cluster, topic) == [3, 3, 3]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]

    topic = cluster.topic()
    drain(cluster.settings(client, replication_factor=2), topic)
    assert replicas_of(cluster, topic) == [2, 2, 2]
    drain(cluster.settings(client), topic)
    assert f"the topic {topic}.control has a replication factor of 2, not 3" in caplog.text
    with pytest.raises(BrokerError, match="lower --replication-factor"):
        drain(cluster.settings(client, replication_factor=4), cluster.topic())


@pytest.mark.parametrize("client", CLIENTS)
def test_a_learner_needs_each_documented_right_and_no_other(cluster, client):
    for topic, lacking in each_right_left_out(cluster, "learner"):
        cluster.send(topic, [*events(5), b"{"], "confluent")
        began = time.monotonic()
        checked, ran = (command(name, cluster, client, topic) for name in ("check", "run"))
        assert time.monotonic() - began < 60
        if lacking is None:
            assert (checked.exit_code, ran.exit_code) == (0, 0), checked.output + ran.output
            assert "cluster: ok" in checked.output
        elif lacking[0] == "DescribeConfigs":
            assert "grant DescribeConfigs" in ran.output
            assert (checked.exit_code, ran.exit_code) == (0, 0), checked.output + ran.output
        else:
            assert (checked.exit_code, ran.exit_code) == (5, 5), checked.output + ran.output
            assert names_the_right(ran.output.splitlines()[-1], lacking)
            assert names_the_right(checked.output, lacking)
    assert len(cluster.predictions(topic)) == 5


@pytest.mark.parametrize("client", CLIENTS)
def test_a_replica_needs_each_documented_right_and_no_other(cluster, client):
    def serve(topic):
        transport = GroupTransport(
            lambda: connect(cluster.user(client)), TopicSettings(topics=(topic,))
        )
        try:
            transport.open({WHOLE: Checkpoint()})
            [batch] = until(lambda: transport.poll(0.1), seconds=50)
            transport.publish(batch, [0], [b"{}"])
            transport.flush()
            transport.send_positions()
            transport.commit()
        finally:
            transport.close()

    for topic, lacking in each_right_left_out(cluster, "replica"):
        cluster.topic(name=f"{topic}.predictions")
        cluster.send(topic, events(1), "confluent")
        if lacking is None or lacking[0] == "DescribeConfigs":
            serve(topic)
            continue
        with pytest.raises(BrokerError) as refusal:
            serve(topic)
        assert not isinstance(refusal.value, Interrupted)
        assert names_the_right(str(refusal.value), lacking)
    until(lambda: cluster.predictions(topic) == [{}])


def test_a_right_that_is_taken_away_stops_a_running_learner_and_is_named(cluster):
    """Every learner runs at once, each losing another right."""
    cases, stack = [], ExitStack()
    for client, number in itertools.product(CLIENTS, range(len(documented_rights("learner", "")))):
        if documented_rights("learner", "")[number][0] in ("Read", "Write"):
            topic = cluster.topic()
            cases.append((learner(cluster.user(client), topic), topic, number))
    cluster.grant([x for _, topic, _ in cases for x in documented_rights("learner", topic)])
    with pytest.raises(BrokerError), stack:
        runs = [stack.enter_context(running(loop)) for loop, _, _ in cases]
        until(lambda: all(loop.service.health.waiting is None for loop, _, _ in cases))
        lost = [documented_rights("learner", topic)[number] for _, topic, number in cases]
        cluster.revoke(lost)
        for _, topic, _ in cases:
            cluster.send(topic, [*events(5), b"{"])
        until(lambda: not any(run.is_alive() for run in runs), "every learner to stop", seconds=60)
    for run, right in zip(runs, lost, strict=True):
        assert names_the_right(str(run.error), right), (right, run.error)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_survey_that_is_first_to_miss_a_right_names_it_and_not_describe(cluster, client):
    topic = cluster.topic()
    right = ("Read", "topic", topic)
    cluster.grant([right])
    with closing(connect(cluster.user(client))) as reader:
        starts = dict.fromkeys(partitions_of(reader.describe([topic])), 0)
        reader.assign(f"streamxml.{topic}", starts)
        cluster.revoke([right])
        with pytest.raises(BrokerError) as refusal:
            reader.describe([topic])
    assert names_the_right(str(refusal.value), right)


def test_a_rolling_restart_is_retried_in_place(cluster, monkeypatch):
    monkeypatch.setattr(log, "SURVEY_SECONDS", 0.5)
    ways = list(itertools.product(CLIENTS, GUARANTEES))
    topic, done, sent = cluster.topic(3), threading.Event(), itertools.count()
    loops = {
        f"{topic}.{client}.{guarantee}": learner(
            cluster.settings(client),
            topic,
            guarantee=guarantee,
            group=f"{topic}.{client}.{guarantee}",
            output_topic=f"{topic}.{client}.{guarantee}.predictions",
        )
        for client, guarantee in ways
    }

    def trickle():
        while not done.wait(0.2):
            yield from events(1, next(sent))

    sender = threading.Thread(target=cluster.send, args=(topic, trickle(), "confluent"))
    with ExitStack() as stack:
        for loop in loops.values():
            stack.enter_context(running(loop))
            until(lambda loop=loop: loop.service.health.waiting is None)
        before = [loop.service.stats.recoveries for loop in loops.values()]
        sender.start()
        try:
            cluster.restart_in_turn()
        finally:
            done.set()
            sender.join()
        total = next(sent)
        until(lambda: all(loop.service.stats.records >= total for loop in loops.values()))
    assert [loop.service.stats.recoveries for loop in loops.values()] == before
    for name in loops:
        assert sorted(int(p["id"][1:]) for p in cluster.predictions(name)) == list(range(total))


def test_kills_failovers_and_a_rolling_restart_lose_and_repeat_nothing(cluster, tmp_path):
    flags = ["--model", "fast", "--memory", "8MiB"]
    streams = chaos.two_streams(cluster, tmp_path, list(events(5000)), *flags)
    leaders = [next(iter(streams)).topic, "__transaction_state"]
    outages = [partial(chaos.leader_killed, cluster, topic) for topic in leaders]
    outages.append(partial(chaos.restarted_in_turn, cluster))
    assert chaos.kill_at_random(streams, 3, outages) == [5000, 5000]
