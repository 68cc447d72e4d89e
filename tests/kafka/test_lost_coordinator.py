"""What librdkafka does when a group's coordinator moves, brought about on one real broker."""

import threading

import confluent_kafka as ck
import pytest

from streamxml.transport.base import Fenced
from streamxml.transport.kafka import confluent
from tests.broker import until
from tests.daemons import drain, events, learner, running


@pytest.fixture
def lose_coordinator(monkeypatch):
    """Return an event. Once it is set, the next call to send offsets never returns."""
    lost, over = threading.Event(), threading.Event()

    class Producer(ck.Producer):
        def send_offsets_to_transaction(self, *arguments):
            if not lost.is_set():
                return super().send_offsets_to_transaction(*arguments)
            lost.clear()
            over.wait()

    monkeypatch.setattr(ck, "Producer", Producer)
    monkeypatch.setattr(confluent, "STALL_SECONDS", 0.2)
    yield lost
    over.set()


def answered(broker, topic):
    return [prediction["id"] for prediction in broker.predictions(topic)]


def test_a_new_producer_redoes_the_transaction_and_nothing_else(broker, lose_coordinator):
    topic = broker.topic()
    broker.send(topic, events(3))
    loop = learner(broker.settings("confluent"), topic)
    stats = loop.service.stats
    with running(loop):
        until(lambda: stats.commits)
        lose_coordinator.set()
        broker.send(topic, [b"{", *events(2, 3)])
        until(lambda: stats.records == 6)
    assert not lose_coordinator.is_set()
    assert stats.recoveries == 0
    assert answered(broker, topic) == ["e0", "e1", "e2", "e3", "e4"]
    assert len(broker.read(f"{topic}.dead-letter")) == 1


def test_it_is_not_redone_if_another_learner_has_just_taken_over(
    broker, lose_coordinator, monkeypatch
):
    topic, redo = broker.topic(), confluent.ConfluentClient._redo_transaction

    def redo_after_a_takeover(*arguments):
        drain(broker.settings("kafka-python"), topic)
        redo(*arguments)

    loop = learner(broker.settings("confluent"), topic)
    with pytest.raises(Fenced), running(loop) as run:
        until(lambda: loop.service.health.waiting is None)
        monkeypatch.setattr(confluent.ConfluentClient, "_redo_transaction", redo_after_a_takeover)
        lose_coordinator.set()
        broker.send(topic, events(3))
        until(lambda: not run.is_alive())
    assert answered(broker, topic) == ["e0", "e1", "e2"]


@pytest.mark.parametrize(
    ("code", "reconnections"),
    [(ck.KafkaError.COORDINATOR_LOAD_IN_PROGRESS, 0), (ck.KafkaError.ILLEGAL_GENERATION, 1)],
)
def test_a_plain_commit_is_retried_only_while_the_coordinator_moves(
    broker, monkeypatch, code, reconnections
):
    refusals = []

    class Consumer(ck.Consumer):
        def commit(self, **arguments):
            if refusals:
                raise ck.KafkaException(ck.KafkaError(refusals.pop()))
            return super().commit(**arguments)

    monkeypatch.setattr(ck, "Consumer", Consumer)
    topic = broker.topic()
    loop = learner(broker.settings("confluent"), topic, guarantee="at-least-once")
    with running(loop):
        until(lambda: loop.service.health.waiting is None)
        refusals.append(code)
        broker.send(topic, events(1))
        until(lambda: loop.service.stats.commits)
    assert (refusals, loop.service.stats.recoveries) == ([], reconnections)
