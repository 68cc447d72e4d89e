from types import SimpleNamespace
from unittest.mock import Mock

from streamxml.service import committer as module
from streamxml.service.committer import Committer
from streamxml.service.stats import Stats
from streamxml.transport.base import RecordBatch


def test_the_commit_interval_runs_from_the_last_commit(monkeypatch):
    now = 0
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now, time=lambda: now))
    committer = Committer(Mock(commit_interval=lambda: 10), Mock(), Stats())

    def seconds_left_for_a_batch():
        committer.add(Mock(), RecordBatch("t/0", [], 1))
        left = committer.seconds_left()
        committer.commit()
        return left

    now = 3
    assert seconds_left_for_a_batch() == 7
    assert seconds_left_for_a_batch() == 10
    now = 60
    assert seconds_left_for_a_batch() == 0
