"""Short forms of benchmarks/chaos.py, on the real command and the real broker."""

from benchmarks import chaos
from tests.broker import require
from tests.daemons import events

FLAGS = ("--model", "fast", "--memory", "8MiB")


def test_kills_and_a_broker_restart_lose_and_repeat_nothing(broker, kafka, tmp_path):
    job = chaos.Job(broker, tmp_path, 3, "--client", kafka.client, *FLAGS)
    assert chaos.kill_at_random(job, list(events(20_000)), kills=3, restarts=1) == 20_000


def test_prometheus_sees_the_quality_after_sigterm_and_a_restart(broker, tmp_path):
    require("prometheus", "prometheus")
    job = chaos.Job(broker, tmp_path, 4, *FLAGS)
    figures = chaos.restart_under_prometheus(job, list(events(10_000)))
    assert figures["predictions"] == 10_000
    assert figures["P@1"] > 0.9
    assert figures["PSP@5"] > 0.9
