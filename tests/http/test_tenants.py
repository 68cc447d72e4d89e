"""Tenants over HTTP, and on the page."""

from urllib.parse import quote

import pytest
from msgspec.structs import replace

from streamxml.codecs.reader import Reader
from streamxml.codecs.settings import FieldMapping
from streamxml.engine.engine import Engine
from streamxml.events.event import Event
from streamxml.service.task import Task
from tests.daemons import SMALL
from tests.engine.helpers import feed
from tests.http.client import best, call

TENANTS = ["a/b ü", *(f"t{n:03}" for n in range(150))]


@pytest.fixture
def server(service, serve):
    engine = Engine(replace(SMALL, tenant_field="org", memory=32 << 20))
    feed(engine, [Event(text="purr", labels=[f"cat of {x}"], tenant=x) for x in TENANTS * 3])
    service.task = Task(engine, Reader(FieldMapping(tenant="org")))
    return serve()


def test_a_question_names_its_tenant_as_items_do_or_as_predictions_do(server):
    questions = [{"text": "purr", "org": "t001"}, {"text": "purr", "tenant": "t002"}]
    _, answers = call(server, "/v1/predict", questions)
    assert [(x["tenant"], best(x)) for x in answers] == [(x, f"cat of {x}") for x in TENANTS[2:4]]
    status, answer = call(server, "/v1/predict", {"text": "purr"})
    assert (status, answer["error"]) == (
        400,
        "the record has no tenant in 'org': see --tenant-field",
    )


def test_each_tenants_quality_is_listed_in_pages(server):
    _, first = call(server, "/v1/tenants")
    _, rest = call(server, f"/v1/tenants?after={first[-1]['tenant']}")
    assert [x["tenant"] for x in first + rest] == TENANTS
    assert call(server, f"/v1/tenants/{quote(TENANTS[0])}") == (200, first[0])
    assert (first[0]["learned"], first[0]["quality"]["P@1"]) == (3, pytest.approx(2 / 3))
    status, answer = call(server, "/v1/tenants/nobody")
    assert (status, answer["error"]) == (404, "this process has had no event of that tenant")


def test_tenants_are_named_only_behind_the_token(server, serve):
    assert call(serve("s3cret"), "/v1/tenants")[0] == 401
    metrics, page = call(server, "/metrics")[1], call(server, "/")[1]
    assert f"\nstreamxml_tenants {len(TENANTS)}.0\n" in metrics
    assert "t001" not in metrics + page


def test_a_process_without_tenants_says_so(serve):
    assert call(serve(), "/v1/tenants")[0] == 409
