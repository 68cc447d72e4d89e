"""Sharded learners on the real broker, with a short form of benchmarks/sharding.py."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec.structs import replace

from benchmarks.sharding import Chaos, Group
from streamxml.codecs.settings import FieldMapping
from streamxml.service.follower import Follower
from streamxml.service.service import Service
from streamxml.state.remote import Remote
from streamxml.transport.base import Interrupted
from streamxml.transport.kafka.client import Commit
from streamxml.transport.kafka.connection import connect
from streamxml.transport.kafka.settings import CLIENTS
from tests.broker import until
from tests.cli.commands import streamxml, write_events
from tests.daemons import SMALL_FLAGS, drain, events, learner, running


@pytest.mark.slow
def test_sharded_learners_outlast_a_kill_a_freeze_and_a_leave_on_each_client(broker, tmp_path):
    def run(client):
        flags = "--client", client, "--model", "fast", "--memory", "8MiB"
        with Group(broker, tmp_path, *flags) as group:
            return Chaos(group, list(events(3000)), ["kill", "freeze", "leave"]).run()

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, CLIENTS)) == [3000, 3000]


@pytest.mark.slow
def test_both_clients_share_one_group_and_a_replica_answers_with_each_partitions_model(
    broker, tmp_path
):
    topic, tenants, mapping = broker.topic(4), list("abcdefgh"), FieldMapping(tenant="tenant")
    group, state = f"streamxml.{topic}", tmp_path / "state"
    items = (item | {"tenant": x, "labels": [x]} for x in tenants for item in events(20))
    file = write_events(tmp_path / "events.jsonl", items)
    flags = "--topic", topic, "--bootstrap-servers", broker.address

    details = {"sharded": True, "guarantee": "at-least-once", "mapping": mapping}
    one, other = (learner(broker.settings(x), topic, state, **details) for x in CLIENTS)
    with running(one), running(other):
        until(lambda: broker.members(group) == 2 == len(one.service.tasks), "an even share")
        streamxml("produce", file, *flags, "--tenant-field", "tenant")
        until(lambda: one.service.stats.published + other.service.stats.published == 160)
    assert one.service.stats.spread == other.service.stats.spread == {"tenant": 0, "feedback": 0}
    for client in [*CLIENTS, CLIENTS[0]]:  # Each reads the notes that the other has left.
        assert drain(broker.settings(client), topic, state, **details).stats.records == 0
    flags_of_run = "--sharded", "--state", state, "--tenant-field", "tenant", *SMALL_FLAGS
    assert "cluster: ok" in streamxml("check", *flags, *flags_of_run).stdout

    serving = "--output-topic", f"{topic}.served", "--metrics-addr", "off", "--exit-at-end"
    streamxml("serve", "--state", state, *flags, *serving)
    served = [json.loads(record.value) for record in broker.read(f"{topic}.served")]
    assert len(served) == 160
    assert all(x["predictions"][0]["label"] == x["tenant"] for x in served)


def test_offsets_are_withheld_until_their_transaction_ends_and_a_rebalance_waits_for_it(
    broker, kafka
):
    topic, quick = broker.topic(2), replace(kafka, options={"heartbeat.interval.ms": "100"})
    group, main = f"streamxml.{topic}", f"{topic}/0"
    with closing(connect(quick)) as old, closing(connect(quick)) as new:
        old.start_producer(group, 0)
        old.join(group, topic)
        until(lambda: old.assignment(1))
        old.begin()
        old.send_offsets({main: Commit(7, "old", "a note")})
        assert new.decided_commits(group, [main], 1) is None

        # However long a rebalance has been due, a member that does not poll can still commit.
        new.join(group, topic)
        assert new.assignment(1) is None
        old.send_offsets({main: Commit(8, "old", "a note")})
        old.commit_transaction()
        assert until(lambda: new.decided_commits(group, [main], 1)) == {main: (8, "old", "a note")}


def test_a_member_that_was_expelled_can_read_but_not_commit(broker, kafka):
    impatient = {"session.timeout.ms": "2000", "max.poll.interval.ms": "2000"}
    topic, options = broker.topic(), impatient | {"heartbeat.interval.ms": "100"}
    group, main = f"streamxml.{topic}", f"{topic}/0"
    broker.send(topic, events(1))
    with closing(connect(replace(kafka, options=options))) as old:
        old.start_producer(group, 0)
        old.join(group, topic)
        until(lambda: old.assignment(1))
        until(lambda: broker.members(group) == 0, "the member's expulsion")
        old.assign(group, {main: 0})
        until(lambda: old.poll(0.1))
        old.begin()
        with pytest.raises(Interrupted, match=r"(?i)unknown ?member"):
            old.send_offsets({main: Commit(1, "old")})


def test_the_command_keeps_its_state_in_s3_and_nothing_in_its_cache(broker, tmp_path, s3, bucket):
    topic = broker.topic(2)
    flags = ["--topic", topic, "--bootstrap-servers", broker.address, "--client", "confluent"]
    flags += ["--sharded", "--state", bucket, "--cache-dir", tmp_path, "--exit-at-end"]
    flags += [f"--storage-option={key}={value}" for key, value in s3.items()]
    broker.send(topic, events(50))
    streamxml("run", *SMALL_FLAGS, *flags)
    Follower(replica := Service("replica"), Remote(bucket, s3), tmp_path / "replica").refresh()
    assert sum(task.engine.learned for task in replica.tasks.values()) == 50
    assert not list((tmp_path / "learners").rglob("*.snapshot"))
