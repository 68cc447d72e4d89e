"""Short forms of benchmarks/chaos.py, on the real command and the real broker."""

from functools import partial

from benchmarks import chaos
from tests.broker import require
from tests.daemons import events

FLAGS = ("--model", "fast", "--memory", "8MiB")


def test_kills_and_a_broker_restart_lose_and_repeat_nothing(broker, tmp_path):
    streams = chaos.two_streams(broker, tmp_path, list(events(10_000)), *FLAGS)
    outages = [partial(chaos.broker_restarted, broker)]
    assert chaos.kill_at_random(streams, 2, outages) == [10_000, 10_000]


def test_prometheus_sees_the_quality_after_sigterm_and_a_restart(broker, tmp_path):
    require("prometheus", "prometheus")
    job = chaos.Job(broker, tmp_path, 4, *FLAGS)
    figures = chaos.restart_under_prometheus(job, list(events(10_000)))
    assert figures["predictions"] == 10_000
    assert figures["P@1"] > 0.9
    assert figures["PSP@5"] > 0.9
