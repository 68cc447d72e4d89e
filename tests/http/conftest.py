import time
from contextlib import ExitStack

import pytest

from streamxml.codecs.reader import Reader
from streamxml.engine.engine import Engine
from streamxml.engine.settings import EngineSettings
from streamxml.events.event import Event
from streamxml.service.http.server import Server
from streamxml.service.http.settings import HttpSettings
from streamxml.service.service import Service
from streamxml.service.task import Task
from tests.engine.helpers import feed


@pytest.fixture
def hostile_label():
    return '<img src=x onerror="document.title=1"><b>dog</b>'


@pytest.fixture
def service(hostile_label):
    service = Service()
    service.task = Task(Engine(EngineSettings(memory=2**26)), Reader())
    service.health.waiting = None
    pets = [Event(text="purr meow", labels=["cat"]), Event(text="woof", labels=[hostile_label])]
    feed(service.task.engine, pets * 100, time.time())
    service.health.beat()
    return service


@pytest.fixture
def serve(service):
    with ExitStack() as stack:
        yield lambda token=None: stack.enter_context(
            Server(HttpSettings.parse("127.0.0.1:0", token), service)
        )
