"""How the learner's transport works through a backlog, on the in-memory log."""

from streamxml.state.checkpoint import Checkpoint
from streamxml.transport.base import Kind
from streamxml.transport.kafka import log as kafka
from streamxml.transport.kafka import reader
from streamxml.transport.kafka.settings import TopicSettings
from tests.memory_log import MemoryLog


def test_a_backlog_is_merged_by_record_time_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(reader, "BUFFER_BYTES", 10_000)
    log = MemoryLog(poll_records=10)
    for second in range(3000):
        log.append("items/0", b"x" * 100, timestamp=1 + second)
        if second % 10 == 0:
            log.append("feedback/0", b"x", timestamp=1 + second)
    kinds = {"items": Kind.EVENTS, "feedback": Kind.FEEDBACK}
    merged = reader.Reader(log.connect(), "group", kinds)
    ends = {"items/0": 3000, "feedback/0": 300}
    merged.add(dict.fromkeys(ends, 0))
    merged.note_ends(ends)
    while (at := merged.positions()) != ends:
        assert abs(at["items/0"] - 10 * at["feedback/0"]) <= 200
        assert merged._buffered_bytes() < 20_000
        for batch in merged.poll(0):
            assert batch.kind is kinds[batch.partition.removesuffix("/0")]


def test_commits_are_further_apart_only_while_there_is_a_backlog(monkeypatch):
    monkeypatch.setattr(kafka, "BACKLOG_OFFSETS", 5)
    log = MemoryLog()
    log.create("t")
    for _ in range(10):
        log.append("t/0", b"x")
    transport = kafka.KafkaTransport(log.connect, TopicSettings(topics=("t",)))
    transport.open(Checkpoint())
    assert transport.commit_interval() == kafka.BACKLOG_COMMIT_SECONDS
    while any(transport.lag().values()):
        transport.poll(0)
    assert transport.commit_interval() == kafka.COMMIT_SECONDS["exactly-once"]
