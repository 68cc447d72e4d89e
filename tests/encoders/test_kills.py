"""A learner with an encoder, killed at random on the real broker."""

import pytest

from benchmarks import chaos
from tests.daemons import events
from tests.encoders.helpers import pretrained

pytestmark = pytest.mark.slow


def test_kills_end_in_the_undisturbed_model(broker, tmp_path):
    pretrained("static")
    flags = "--encoder", "static", "--memory", "64MiB"
    streams = chaos.two_streams(broker, tmp_path, list(events(3000)), *flags)
    assert chaos.kill_at_random(streams, 2, []) == [3000, 3000]
