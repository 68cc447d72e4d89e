import time
from concurrent.futures import ThreadPoolExecutor
from urllib.error import URLError

import msgspec
import numpy as np
import openapi_spec_validator
import pytest

from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import FieldMapping
from streamxml.engine.engine import Engine
from streamxml.errors import SettingsError
from streamxml.events.synthetic import Catalogue
from streamxml.service.http.server import Server
from streamxml.service.http.settings import MAX_BATCH, MAX_BODY_BYTES, HttpSettings
from tests.engine.helpers import feed
from tests.http.client import best, call


def test_one_event_or_a_batch(serve, hostile_label):
    server = serve()
    code, answer = call(server, "/v1/predict", {"id": 7, "text": "meow"})
    assert (code, answer["id"], best(answer), answer["model_version"]) == (200, 7, "cat", 200)
    _, answers = call(server, "/v1/predict", [{"text": "meow"}, {"text": "woof"}] * 50)
    assert list(map(best, answers)) == ["cat", hostile_label] * 50
    assert call(server, "/v1/predict", []) == (200, [])


@pytest.mark.parametrize(
    ("query", "labels"),
    [("", 2), ("top_k=1", 1), ("threshold=0.5", 1), ("threshold=1&explain=TRUE", 0), ("top_k=", 2)],
)
def test_a_request_may_choose_its_own_cut(serve, query, labels):
    _, answer = call(serve(), f"/v1/predict?{query}", {"text": "purr meow"})
    assert len(answer["predictions"]) == labels


def test_the_openapi_description_is_valid(serve):
    _, description = call(serve(), "/v1/openapi.json")
    openapi_spec_validator.validate(description)
    assert f"{MAX_BODY_BYTES:,} bytes or {MAX_BATCH:,} events" in str(description)


def test_the_streams_fields_and_our_own_are_both_read(serve, service):
    service.task.reader = Reader(FieldMapping(text=("after.name",)))
    _, answers = call(serve(), "/v1/predict", [{"after": {"name": "meow"}}, {"text": "meow"}])
    assert list(map(best, answers)) == ["cat", "cat"]
    assert service.task.reader.state() == Reader(service.task.reader.mapping).state()


@pytest.mark.parametrize(
    ("path", "body", "code", "reason"),
    [
        ("/v1/predict", b"{oops", 400, "not valid JSON"),
        ("/v1/predict", b"[" * 100_000, 400, "not a JSON array"),
        ("/v1/predict", [{"text": "a"}, {"text": 1}], 400, "event 1: "),
        ("/v1/predict", {"id": 1, "labels": ["a"]}, 400, "no text or features"),
        ("/v1/predict?explain=maybe", {"text": "a"}, 400, "explain"),
        ("/v1/predict?top_k=0", {"text": "a"}, 400, "top_k"),
        ("/v1/predict?top_k=101", {"text": "a"}, 400, "top_k"),
        ("/v1/predict?threshold=nan", {"text": "a"}, 400, "threshold"),
        ("/v1/predict?threshold=95", {"text": "a"}, 400, "threshold"),
        ("/v1/predict", [{"text": "a"}] * (MAX_BATCH + 1), 413, "the limit is"),
        ("/v1/predict", b" " * (MAX_BODY_BYTES + 1), 413, "the limit is"),
        ("/v1/predict", None, 405, "POST"),
        ("/healthz", b"a", 405, "GET"),
        ("/nowhere", None, 404, "no such route"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_refusals(serve, path, body, code, reason):
    got, answer = call(serve(), path, body)
    assert got == code
    assert reason in answer["error"]


def test_the_token_guards_predictions_alone(serve):
    server = serve("s3cret")
    for header in ("", "Bearer wrong", "Basic s3cret", "Bearer é"):
        assert call(server, "/v1/predict", {"text": "a"}, Authorization=header)[0] == 401
    assert call(server, "/v1/predict", {"text": "a"}, Authorization="Bearer s3cret")[0] == 200
    for path in ("/", "/figures.html", "/metrics", "/healthz", "/readyz", "/v1/openapi.json"):
        code, content = call(server, path)
        assert code == 200
        assert "s3cret" not in str(content)
        assert "onerror" not in str(content)
    assert "s3cret" not in repr(HttpSettings.parse(None, "s3cret"))


def test_beyond_loopback_predictions_need_a_token(serve, monkeypatch):
    assert call(serve(), "/v1/predict", {"text": "a"}, Host="elsewhere.example")[0] == 403
    monkeypatch.setattr("streamxml.service.http.server.is_loopback", lambda _: False)
    exposed = serve()
    assert call(exposed, "/v1/predict", {"text": "a"})[0] == 403
    assert call(exposed, "/metrics")[0] == 200


def test_a_refusal_reaches_a_client_that_is_still_sending(serve):
    server, body = serve("s3cret"), b" " * (3 * MAX_BODY_BYTES)
    assert call(server, "/v1/predict", body)[0] == 401
    assert call(server, "/v1/predict", body, Authorization="Bearer s3cret")[0] == 413


def test_a_scrape_chooses_its_format(serve):
    assert call(serve(), "/metrics", Accept="application/openmetrics-text")[1].endswith("# EOF\n")


def test_while_no_model_is_loaded(serve, service):
    service.task, service.health.waiting = None, "loading the model"
    server = serve()
    assert call(server, "/readyz") == (503, "loading the model\n")
    assert call(server, "/v1/predict", {"text": "a"})[0] == 503
    assert [call(server, path)[0] for path in ("/healthz", "/metrics", "/")] == [200] * 3
    service.health.stall_seconds = 0
    assert call(server, "/healthz")[0] == 503


def test_asking_during_learning_leaves_the_model_as_if_nobody_had(serve, service):
    meta, arrays = service.task.engine.state()
    undisturbed = Engine.from_state(meta, {name: a.copy() for name, a in arrays.items()})
    server, catalogue, now = serve(), Catalogue(labels=50), time.time()
    question = {"text": "oak lamp unheard", "labels": ["never-learned"]}
    with ThreadPoolExecutor(4) as clients:
        asked = [clients.submit(call, server, "/v1/predict", question) for _ in range(100)]
        while not all(request.done() for request in asked):
            events = catalogue.events(10)
            with service.task.lock:
                published = feed(service.task.engine, events, now)
            assert published == feed(undisturbed, events, now)
    assert {request.result()[0] for request in asked} == {200}
    for name, array in undisturbed.state()[1].items():
        if name.startswith("model."):
            assert np.array_equal(array, service.task.engine.state()[1][name]), name


def test_a_taken_port_is_an_error_unless_nobody_chose_it(serve, service):
    taken = HttpSettings.parse(serve().url.removeprefix("http://"))
    with pytest.raises(SettingsError, match=r"cannot listen on .*--metrics-addr"):
        Server(taken, service)
    with Server(msgspec.structs.replace(taken, movable=True), service) as moved:
        assert call(moved, "/healthz") == (200, "ok\n")
    with pytest.raises(URLError):
        call(moved, "/healthz")


def test_addresses():
    assert HttpSettings.parse(":80") == HttpSettings("127.0.0.1", 80)
    assert HttpSettings.parse("[::1]:80") == HttpSettings("::1", 80)
    for address in ("localhost", "localhost:99999", "localhost:-1"):
        with pytest.raises(SettingsError, match="HOST:PORT"):
            HttpSettings.parse(address)
