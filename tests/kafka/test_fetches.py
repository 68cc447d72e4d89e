"""confluent-kafka has no fetch sessions, so a fetch costs the broker more with each partition."""

import confluent_kafka
import pytest

from streamxml.transport.kafka import confluent
from tests.broker import until


@pytest.mark.parametrize("subscribes", [False, True])
@pytest.mark.parametrize(("partitions", "gathers"), [(2, False), (3, True)])
def test_the_broker_gathers_records_for_a_reader_of_many_partitions(
    broker, monkeypatch, subscribes, partitions, gathers
):
    configs, consumer = [], confluent_kafka.Consumer
    monkeypatch.setattr(confluent, "MANY_PARTITIONS", 2)
    monkeypatch.setattr(confluent_kafka, "Consumer", lambda x: configs.append(x) or consumer(x))
    topic = broker.topic(partitions)
    broker.send(topic, [b"one small record"])
    with broker.client() as client:
        if subscribes:
            client.subscribe(topic, [topic])
        else:
            client.assign(topic, {f"{topic}/{number}": 0 for number in range(partitions)})
        (batch,) = until(lambda: client.poll(0.1))
    assert [record.value for record in batch.records] == [b"one small record"]
    assert ("fetch.min.bytes" in configs[-1]) == gathers
