import pytest

from streamxml.events.event import Event
from tests.engine.helpers import ask, trained


@pytest.fixture(scope="module", params=["ensemble", "fast"])
def engine(request):
    return trained(model=request.param)


@pytest.mark.parametrize(
    ("event", "reasons"),
    [
        (Event(text="zzyzx"), set()),
        (Event(text="never seen before"), set()),
        (Event(text="寿司"), set()),
        (Event(features={"colour=mauve": 1.0}, known=["unheard-of"]), set()),
        (Event(text="zzyzx w1x2 unheard", features={"colour=mauve": 1.0}), {"w1x2"}),
    ],
)
def test_what_was_never_seen_is_no_reason(engine, event, reasons):
    [answer] = ask(engine, [event], explain=True)
    assert {reason.name for label in answer.predictions for reason in label.because} == reasons
