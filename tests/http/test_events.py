"""POST /v1/events, on a learner that reads a real broker."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from streamxml.transport.kafka.settings import KafkaSettings
from tests.broker import HOST, free_port, until
from tests.daemons import SMALL, drain, events, spawned
from tests.http.client import Address, best, call, daemon, inbox_of, is_ready

ITEM = {"id": "a", "text": "word3 other3"}


def test_items_and_feedback_reach_their_topics_and_each_waiter_gets_its_own(broker, kafka):
    topic, verdicts = broker.topic(3), broker.topic(2)
    with daemon(kafka, topic, feedback_topics=(verdicts,)) as (server, service):
        assert call(server, "/v1/events", list(events(200))) == (202, {"accepted": 200})
        until(lambda: service.task.report().learned == 200)

        code, answer = call(server, "/v1/events?wait=true", ITEM)
        assert (code, best(answer)) == (200, "label3")
        assert answer in broker.predictions(topic)

        verdict = {"id": "a", "labels": ["label3"]}
        assert call(server, "/v1/events?wait=true", verdict) == (202, {"accepted": 1})
        until(lambda: service.task.report().joins["joined"] == 1)
        assert [(r.key, json.loads(r.value)) for r in broker.read(verdicts)] == [(b"a", verdict)]

        def ask(n):
            body = [{"text": f"word{n}"}, verdict, {"id": "same", "text": f"other{7 - n}"}]
            return list(map(best, call(server, "/v1/events?wait=true", body)[1]))

        with ThreadPoolExecutor(8) as clients:
            answers = list(clients.map(ask, range(8)))
        assert answers == [[f"label{n}", f"label{7 - n}"] for n in range(8)]


def test_an_item_that_gets_no_prediction_is_not_waited_for(broker, kafka):
    with daemon(kafka, broker.topic(2), replace(SMALL, upsert=True)) as (server, _):
        assert call(server, "/v1/events?wait=true", ITEM)[0] == 200
        code, answer = call(server, "/v1/events?wait=true", ITEM)
        assert (code, answer["accepted"]) == (202, 1)
        assert "unchanged" in answer["note"]
        _, answers = call(server, "/v1/events?wait=true", [ITEM, ITEM | {"id": "b"}])
        assert [answer["id"] for answer in answers] == ["b"]


def test_a_replica_takes_events_and_answers_with_what_it_published(broker, tmp_path):
    topic, address = broker.topic(2), f"{HOST}:{free_port()}"
    broker.send(taught := broker.topic(), events(200))
    drain(broker.settings(), taught, tmp_path)
    flags = "--bootstrap-servers", broker.address, "--metrics-addr", address
    with spawned("serve", "--state", tmp_path, "--topic", topic, *flags):
        until(lambda: is_ready(Address(f"http://{address}")))
        code, answer = call(Address(f"http://{address}"), "/v1/events?wait=true", ITEM)
    assert (code, best(answer)) == (200, "label3")
    assert broker.predictions(topic) == [answer]


def test_only_the_log_is_written_and_only_whole_requests(broker, serve, service, monkeypatch):
    monkeypatch.setattr("streamxml.service.http.events.WAIT_SECONDS", 0.2)
    server, topic, before = serve(), broker.topic(), service.task.report()
    broker.topic(name=f"{topic}.predictions")
    with inbox_of(service, broker.settings(), topic):
        code, answer = call(server, "/v1/events", [ITEM, {"text": 1}])
        assert (code, answer["error"][:8]) == (400, "event 1:")
        code, answer = call(server, "/v1/events?wait=true", ITEM | {"labels": ["new"]})
        assert (code, answer["accepted"]) == (202, 1)
        assert "did not come" in answer["note"]
    assert len(broker.read(topic)) == 1
    assert service.task.report() == before


def test_a_refusal_by_the_cluster_is_passed_on_and_the_next_request_works(
    broker, kafka, serve, service
):
    server = serve()
    with inbox_of(service, kafka, broker.topic()):
        code, answer = call(server, "/v1/events", ITEM | {"padding": "x" * 2_000_000})
        assert code == 502
        assert "large" in answer["error"].lower()
        assert call(server, "/v1/events", ITEM)[0] == 202


def test_without_a_cluster_nothing_is_accepted(serve, service):
    nobody = KafkaSettings(bootstrap_servers=f"127.0.0.1:{free_port()}", timeout=0.1)
    with inbox_of(service, nobody, "events"):
        code, answer = call(serve(), "/v1/events", ITEM)
    assert code == 503
    assert "no broker answers" in answer["error"]


def test_on_files_it_says_what_it_needs(serve):
    code, answer = call(serve(), "/v1/events", ITEM)
    assert code == 409
    assert "--topic" in answer["error"]


def test_it_needs_the_token(serve):
    server = serve("s3cret")
    assert call(server, "/v1/events", ITEM)[0] == 401
    assert call(server, "/v1/events", ITEM, Authorization="Bearer s3cret")[0] == 409
    assert call(serve(), "/v1/events", ITEM, Host="elsewhere.example")[0] == 403


@pytest.mark.parametrize(
    ("headers", "is_let_in"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Sec-Fetch-Site": "same-site", "Origin": "http://localhost:1"}, False),
        ({"Origin": "http://localhost:1"}, False),
        ({"Origin": "null"}, False),
        ({"Origin": "http://localhost:9464"}, True),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}, True),
    ],
)
def test_only_its_own_page_may_post(serve, headers, is_let_in):
    code, _ = call(serve(), "/v1/events", ITEM, Host="localhost:9464", **headers)
    assert code == (409 if is_let_in else 403)
