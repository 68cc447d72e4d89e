"""Each use of kafka-python's private parts still applies, and is still needed."""

import inspect
import threading

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.consumer import fetcher
from kafka.net import transport
from kafka.producer.sender import Sender
from kafka.producer.transaction_manager import TransactionManager
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from streamxml.transport.kafka import kafka_python_patches as patches
from tests.broker import HOST, free_port, until


@pytest.fixture
def offline():
    """Settings under which a client is built without a broker."""
    return {"bootstrap_servers": f"{HOST}:{free_port()}", "api_version": (3, 0)}


def test_a_header_name_that_is_not_utf8_is_read(monkeypatch):
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1000)
    builder.append(0, 0, None, b"value", [("name", b"1")])
    stored = bytes(builder.build()).replace(b"name", b"n\xffme")
    monkeypatch.setattr(DefaultRecordBatch, "_read_msg", DefaultRecordBatch._read_msg)
    patches.tolerate_bad_header_names()
    [record] = DefaultRecordBatch(stored)
    assert (record.value, record.headers) == (b"value", [("n\ufffdme", b"1")])


def test_a_fetch_reuses_the_entries_that_have_not_changed():
    patches.reuse_fetch_entries()
    assert "_FetchPartition(" in inspect.getsource(fetcher.Fetcher._create_fetch_requests)
    first, same, moved = (fetcher._FetchPartition(partition=0, fetch_offset=n) for n in (5, 5, 6))
    assert first is same
    assert (first != same, first != moved) == (False, True)


def test_a_partition_is_added_to_a_transaction_once(monkeypatch, offline):
    name, added = "maybe_add_partition_to_transaction", []
    assert f"_transaction_manager.{name}(" in inspect.getsource(KafkaProducer.send)
    monkeypatch.setattr(TransactionManager, name, lambda _, partition: added.append(partition))
    producer = KafkaProducer(transactional_id="id", **offline)
    again = patches.enrol_partitions_once(producer)
    for _ in range(2):
        for partition in "aab":
            getattr(producer._transaction_manager, name)(partition)
        again()
    producer.close(0)
    assert added == list("abab")


def test_all_positions_at_once_are_those_of_the_public_call(offline):
    starts = {TopicPartition("t", number): 10 * number for number in range(3)}
    with KafkaConsumer(**offline) as consumer:
        consumer.assign(list(starts))
        for partition, offset in starts.items():
            consumer.seek(partition, offset)
        found = {partition: at.offset for partition, at in patches.positions(consumer).items()}
        assert found == {partition: consumer.position(partition) for partition in starts} == starts


def test_a_member_that_has_yet_to_join_is_about_to(offline):
    consumer = KafkaConsumer("t", group_id="group", **offline)
    assert patches.will_rejoin(consumer)
    consumer.close(autocommit=False, timeout_ms=100)


def test_a_constructor_that_fails_leaves_no_thread(offline):
    before = set(threading.enumerate())
    with pytest.raises(errors.KafkaTimeoutError):
        patches.construct(KafkaAdminClient, offline | {"bootstrap_timeout_ms": 50})
    until(lambda: set(threading.enumerate()) <= before, "the network thread to end", seconds=10)


def test_a_transaction_is_told_that_its_coordinator_is_down(offline):
    built = patches.construct(lambda kafka_client: kafka_client(**offline), {})
    assert built.await_ready(built.cluster.bootstrap_brokers()[0].node_id, 1000) is False
    built.close()
    assert "not self._client.await_ready(" in inspect.getsource(Sender)


def test_a_code_is_found_in_the_errors_that_wrap_it():
    inner = errors.InvalidTransactionTimeoutError()
    for error in (inner, errors.KafkaError(f"Unexpected: {inner}"), errors.KafkaError("No", inner)):
        assert patches.error_code(error) == inner.errno
    assert patches.error_code(errors.KafkaTimeoutError()) is None


def test_a_hang_up_is_logged_in_the_words_that_are_watched_for():
    """The watch as a whole is tried on a real broker, in test_security.py."""
    assert f"KafkaConnectionError({patches.HANG_UP!r})" in inspect.getsource(transport)
