"""A short form of benchmarks/sharding.py, on the real command and the real broker."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.sharding import Chaos, Group
from streamxml.transport.kafka.settings import CLIENTS
from tests.daemons import events


@pytest.mark.slow
def test_sharded_learners_outlast_a_kill_a_freeze_and_a_leave_on_each_client(broker, tmp_path):
    def run(client):
        flags = "--client", client, "--model", "fast", "--memory", "8MiB"
        with Group(broker, tmp_path, *flags) as group:
            return Chaos(group, list(events(3000)), ["kill", "freeze", "leave"]).run()

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, CLIENTS)) == [3000, 3000]
