import time
from contextlib import ExitStack

import pytest

from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import Event
from streamxml.service.http.server import Server
from streamxml.service.http.settings import HttpSettings
from streamxml.service.status import Status
from tests.engine.helpers import feed


@pytest.fixture
def hostile_label():
    return '<img src=x onerror="document.title=1"><b>dog</b>'


@pytest.fixture
def status(hostile_label):
    status = Status()
    status.engine, status.waiting = Engine(EngineSettings(memory=2**26)), None
    pets = [Event(text="purr meow", labels=["cat"]), Event(text="woof", labels=[hostile_label])]
    feed(status.engine, pets * 100, time.time())
    status.beat()
    return status


@pytest.fixture
def serve(status):
    with ExitStack() as stack:
        yield lambda token=None: stack.enter_context(
            Server(HttpSettings.parse("127.0.0.1:0", token), status)
        )
