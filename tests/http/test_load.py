"""Whatever clients do under /v1/, probes and scrapes are answered and the work is bounded."""

import json
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from streamxml.service.http import admission, predict
from streamxml.service.http import server as http_server
from streamxml.service.http.settings import MAX_BATCH
from tests.broker import until
from tests.http.client import call

QUESTION = {"text": "purr meow"}
LARGEST = [QUESTION] * MAX_BATCH
PROBE = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


def connection_to(server):
    return closing(HTTPConnection(server.url.removeprefix("http://")))


def answers_probes(server):
    _, scraped = call(server, "/metrics")
    return call(server, "/healthz") == (200, "ok\n") and "streamxml_model_version 200" in scraped


class HeldEngine:
    """Keeps the task busy in each step until it is released, and counts the steps."""

    def __init__(self, engine):
        self.steps, self.released, self._predict = 0, threading.Event(), engine.predict
        engine.predict = self.predict

    def predict(self, *arguments, **options):
        self.steps += 1
        self.released.wait()
        return self._predict(*arguments, **options)


@pytest.fixture
def held(service, serve, monkeypatch):
    monkeypatch.setattr(predict, "TURN_SECONDS", -1)
    service.task.report()
    held = HeldEngine(service.task.engine)
    yield held
    held.released.set()


def test_idle_connections_keep_nobody_out_even_at_the_usual_limit_on_descriptors(serve):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
        server = serve()
        for _ in range(1000):
            stack.enter_context(connection_to(server)).connect()
        assert answers_probes(server)
        assert call(server, "/v1/predict", QUESTION)[0] == 200


@pytest.mark.parametrize(
    "sent",
    [b"", PROBE[:20], PROBE, PROBE + PROBE[:20]],
    ids=["none", "half", "one", "one-and-half"],
)
def test_a_silent_connection_is_closed(serve, monkeypatch, sent):
    monkeypatch.setattr(http_server, "IDLE_SECONDS", 0.2)
    with connection_to(serve()) as connection:
        connection.connect()
        connection.sock.settimeout(30)
        connection.sock.sendall(sent)
        with connection.sock.makefile("rb") as answers:
            assert answers.read().count(b"200 OK") == sent.count(PROBE)


def test_a_head_that_comes_a_byte_at_a_time_is_cut_off(serve, monkeypatch):
    monkeypatch.setattr(http_server, "IDLE_SECONDS", 0.2)
    with connection_to(serve()) as connection, pytest.raises(ConnectionError):
        connection.connect()
        for byte in PROBE[:-2] + b"Slow: " + b"x" * 500:
            connection.sock.sendall(bytes([byte]))
            time.sleep(0.02)


def test_a_client_that_never_reads_its_answers_is_cut_off(serve, monkeypatch):
    monkeypatch.setattr(http_server, "IDLE_SECONDS", 0.2)
    with connection_to(serve()) as connection, pytest.raises(ConnectionError):
        connection.connect()
        connection.sock.settimeout(30)
        while True:
            connection.sock.sendall(PROBE.replace(b"/healthz", b"/v1/openapi.json"))


def test_a_request_under_way_outlasts_the_limit_on_silence(serve, held, monkeypatch):
    monkeypatch.setattr(http_server, "IDLE_SECONDS", 0.3)
    with connection_to(serve()) as connection:
        connection.request("POST", "/v1/predict", json.dumps(QUESTION))
        until(lambda: held.steps)
        time.sleep(0.7)
        held.released.set()
        assert connection.getresponse().status == 200


def test_excess_is_refused_while_probes_pass_and_the_rest_are_answered(serve, held, monkeypatch):
    monkeypatch.setattr(admission, "QUEUE_SECONDS", 0.05)
    server, excess = serve(), 30
    with ThreadPoolExecutor(admission.PLACES + excess) as clients:
        ask = server, "/v1/predict", QUESTION
        asked = [clients.submit(call, *ask) for _ in range(admission.PLACES + excess)]
        until(lambda: sum(request.done() for request in asked) == excess)
        was_answering = answers_probes(server)
        held.released.set()
    assert was_answering
    codes = sorted(request.result()[0] for request in asked)
    assert codes == [200] * admission.PLACES + [503] * excess


def test_work_stops_when_its_client_leaves(serve, held):
    server = serve()
    for _ in range(8):
        with connection_to(server) as connection:
            connection.request("POST", "/v1/predict?explain=true", json.dumps(LARGEST))
            until(lambda: held.steps)
    assert answers_probes(server)
    held.released.set()
    assert call(server, "/v1/predict", QUESTION)[0] == 200
    server.close()
    assert held.steps <= 8 + 1


def test_a_small_request_passes_a_large_one(serve, held):
    server = serve()
    with connection_to(server) as large:
        large.request("POST", "/v1/predict?explain=true", json.dumps(LARGEST))
        until(lambda: held.steps)
        with connection_to(server) as small:
            small.request("POST", "/v1/predict", json.dumps(QUESTION))
            held.released.set()
            assert small.getresponse().status == 200
        assert held.steps < MAX_BATCH


def test_a_requests_work_is_bounded(serve, monkeypatch):
    monkeypatch.setattr(predict, "MAX_WORK_SECONDS", 0)
    code, answer = call(serve(), "/v1/predict?explain=true", LARGEST)
    assert code == 413
    assert "send fewer" in answer["error"]


def test_a_body_that_never_comes_gives_up_its_place(serve, monkeypatch):
    monkeypatch.setattr(admission, "UPLOAD_SECONDS", 0.05)
    monkeypatch.setattr(admission, "PLACES", 1)
    monkeypatch.setattr("streamxml.service.http.requests.DISCARD_SECONDS", 0.05)
    server = serve()
    with connection_to(server) as stalled:
        stalled.request("POST", "/v1/predict", b"{", {"Content-Length": "100"})
        assert stalled.getresponse().status == 408
        assert call(server, "/v1/predict", QUESTION)[0] == 200
