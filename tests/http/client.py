"""A plain HTTP client, and a learner on Kafka to point it at."""

import json
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import jsonschema

from streamxml.service.http.openapi import describe
from streamxml.service.http.server import Server
from streamxml.service.http.settings import HttpSettings
from streamxml.transport.kafka.inbox import Inbox
from streamxml.transport.kafka.settings import TopicSettings
from tests.broker import until
from tests.daemons import SMALL, learner, running


class Address(NamedTuple):
    url: str


def call(server, path, body=None, **headers):
    """Return the status and the content. A POST's answer is checked against its description."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        response = urlopen(Request(server.url + path, data, headers), timeout=120)
    except HTTPError as error:
        response = error
    with response:
        is_json = response.headers.get_content_type() == "application/json"
        content = json.load(response) if is_json else response.read().decode()
    description = describe()
    operation = description["paths"].get(path.partition("?")[0], {}).get("post")
    if operation and data is not None:
        described = operation["responses"][str(response.status)]
        if "$ref" in described:
            described = description["components"]["responses"]["Refusal"]
        schema = described["content"]["application/json"]
        validator = jsonschema.Draft202012Validator(description | schema["schema"])
        validator.validate(content)
    return response.status, content


def is_ready(server):
    with suppress(OSError):
        return call(server, "/readyz")[0] == 200


def best(answer):
    return answer["predictions"][0]["label"]


@contextmanager
def inbox_of(service, kafka, topic, **topics):
    with closing(Inbox(kafka, TopicSettings(topics=(topic,), **topics))) as service.inbox:
        yield


@contextmanager
def daemon(kafka, topic, settings=SMALL, token=None, mapping=None, **topics):
    loop = learner(kafka, topic, settings=settings, mapping=mapping, **topics)
    server = Server(HttpSettings.parse("127.0.0.1:0", token), loop.service)
    with running(loop), inbox_of(loop.service, kafka, topic, **topics), server:
        until(lambda: loop.service.task and not loop.service.health.waiting)
        yield server, loop.service
