"""The routes, as a WSGI application."""

import hmac
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from prometheus_client import make_wsgi_app

from streamxml.codecs.decoder import Decoder
from streamxml.codecs.predictions import to_json
from streamxml.errors import InputError
from streamxml.events.event import Event
from streamxml.service import prometheus
from streamxml.service.http import html, openapi
from streamxml.service.http.page import Page
from streamxml.service.http.settings import MAX_BATCH, MAX_BODY_BYTES, is_loopback
from streamxml.service.status import NotReady, Status

EVENTS_PER_TURN = 64
"""A batch lets the stream's loop go on after this many. Explanations do after each one."""

_HEADERS = [
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
    ("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'"),
]


class Response(NamedTuple):
    body: bytes
    content_type: str = "application/json"
    status: HTTPStatus = HTTPStatus.OK
    headers: tuple[tuple[str, str], ...] = ()


class Refusal(Exception):
    def __init__(self, status: HTTPStatus, reason: str, *headers: tuple[str, str]) -> None:
        body = msgspec.json.encode({"error": reason})
        self.response = Response(body, status=status, headers=headers)


class Application:
    """Only `/v1/predict` shows labels, so only it asks for the token."""

    def __init__(self, status: Status, token: str | None, local: bool) -> None:
        self.page = Page(status)
        self._status, self._token, self._local = status, token, local
        self._metrics = make_wsgi_app(prometheus.registry(status))
        self._pages: dict[str, Callable[[], Response]] = {
            "/": lambda: _text(self.page.document(asks_token=token is not None), "html"),
            "/figures.html": lambda: _text(self.page.figures(), "html"),
            "/page.js": lambda: _text(html.asset("page.js"), "javascript"),
            "/page.css": lambda: _text(html.asset("page.css"), "css"),
            "/healthz": lambda: _health(status.why_not_live()),
            "/readyz": lambda: _health(status.why_not_ready()),
            "/v1/openapi.json": lambda: Response(msgspec.json.encode(openapi.describe())),
        }

    def __call__(self, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/metrics":
            return self._metrics(request, start)
        try:
            response = self._route(request)
        except Refusal as refusal:
            response = refusal.response
        content = [
            ("Content-Type", response.content_type),
            ("Content-Length", str(len(response.body))),
        ]
        status = f"{response.status.value} {response.status.phrase}"
        start(status, [*content, *_HEADERS, *response.headers])
        return [] if request["REQUEST_METHOD"] == "HEAD" else [response.body]

    def _route(self, request: WSGIEnvironment) -> Response:
        path = request["PATH_INFO"]
        if path == "/v1/predict":
            _allow(request, "POST")
            self._authorise(request)
            return self._predict(request)
        if path not in self._pages:
            raise Refusal(HTTPStatus.NOT_FOUND, "there is no such route: see /v1/openapi.json")
        _allow(request, "GET", "HEAD")
        return self._pages[path]()

    def _authorise(self, request: WSGIEnvironment) -> None:
        if self._token is not None:
            scheme, _, given = request.get("HTTP_AUTHORIZATION", "").partition(" ")
            matches = hmac.compare_digest(given.strip().encode(), self._token.encode())
            if scheme.lower() != "bearer" or not matches:
                reason = "the bearer token is missing or wrong"
                raise Refusal(HTTPStatus.UNAUTHORIZED, reason, ("WWW-Authenticate", "Bearer"))
        # A web page can point its own name at loopback, so the name that was used counts too.
        elif not (self._local and is_loopback(_host_name(request))):
            reason = "beyond loopback, predictions need a token: start with STREAMXML_TOKEN set"
            raise Refusal(HTTPStatus.FORBIDDEN, reason)

    def _predict(self, request: WSGIEnvironment) -> Response:
        size = int(request.get("CONTENT_LENGTH") or 0)
        if size > MAX_BODY_BYTES:
            reason = f"the body has {size:,} bytes; the limit is {MAX_BODY_BYTES:,}"
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
        body = request["wsgi.input"].read(size)
        is_batch = body.lstrip().startswith(b"[")
        explain = _explain(request)
        step = 1 if explain else EVENTS_PER_TURN
        predictions: list[bytes] = []
        try:
            events = self._decode(_split(body) if is_batch else [body], is_batch)
            for first in range(0, len(events), step):
                predictions += to_json(self._status.predict(events[first : first + step], explain))
        except InputError as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, str(error)) from None
        except NotReady as error:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, str(error)) from None
        return Response(b"[%s]" % b",".join(predictions) if is_batch else predictions[0])

    def _decode(self, values: list[bytes], is_batch: bool) -> list[Event]:
        decoder = (self._status.decoder or Decoder()).for_questions()
        events = []
        for index, value in enumerate(values):
            try:
                events.append(decoder.decode_question(value, source=f"http/{index}"))
            except InputError as error:
                raise InputError(f"event {index}: {error}" if is_batch else str(error)) from None
        return events


def _allow(request: WSGIEnvironment, *methods: str) -> None:
    if request["REQUEST_METHOD"] not in methods:
        allowed = ("Allow", ", ".join(methods))
        raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, f"use {methods[0]}", allowed)


def _host_name(request: WSGIEnvironment) -> str:
    try:
        return urlsplit("//" + request.get("HTTP_HOST", "localhost")).hostname or ""
    except ValueError:
        return ""


def _explain(request: WSGIEnvironment) -> bool:
    value = parse_qs(request.get("QUERY_STRING", "")).get("explain", ["false"])[-1].lower()
    if value not in ("true", "1", "false", "0"):
        raise Refusal(HTTPStatus.BAD_REQUEST, "explain must be true or false")
    return value in ("true", "1")


def _split(body: bytes) -> list[bytes]:
    try:
        items = msgspec.json.decode(body, type=list[msgspec.Raw])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"the body is not a JSON array: {error}") from None
    if len(items) > MAX_BATCH:
        reason = f"the batch has {len(items):,} events; the limit is {MAX_BATCH:,}"
        raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
    return [bytes(item) for item in items]


def _text(text: str, kind: str) -> Response:
    return Response(text.encode(), f"text/{kind}; charset=utf-8")


def _health(fault: str | None) -> Response:
    status = HTTPStatus.SERVICE_UNAVAILABLE if fault else HTTPStatus.OK
    return _text(f"{fault or 'ok'}\n", "plain")._replace(status=status)
