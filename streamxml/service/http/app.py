"""The routes, as an ASGI application.

Probes are answered on the event loop. Whatever waits for the engine runs in a thread: Starlette
sees to that for the endpoints that are plain functions.
"""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from prometheus_client.exposition import choose_encoder
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import (
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from streamxml.errors import InputError
from streamxml.service import prometheus
from streamxml.service.http import openapi, review
from streamxml.service.http.access import Access, Endpoint, same_origin_only
from streamxml.service.http.events import Receiver
from streamxml.service.http.page import Page
from streamxml.service.http.predict import Predictor
from streamxml.service.http.requests import discard_body
from streamxml.service.http.tenants import TenantViews, UnknownTenant
from streamxml.service.service import NotReady, Service


def create_app(service: Service, page: Page, token: str | None, local: bool) -> Starlette:
    """A route asks for the token if it takes events, or shows a label, a tenant or a text."""
    access, health, registry = Access(token, local), service.health, prometheus.registry(service)
    receive = same_origin_only(Receiver(service).answer)
    tenants = TenantViews(service)

    async def live(_: Request) -> Response:
        return _probe(health.why_not_live())

    async def ready(_: Request) -> Response:
        return _probe(health.why_not_ready())

    def metrics(request: Request) -> Response:
        encode, media_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(registry), media_type=media_type)

    def behind_token(view: Callable[[Service], Response]) -> Endpoint:
        turn = asyncio.Lock()  # However many ask, they take one thread.

        async def endpoint(_: Request) -> Response:
            async with turn:
                return await run_in_threadpool(view, service)

        return access.guard(endpoint)

    routes = [
        Route("/", lambda _: HTMLResponse(page.render("page.html"))),
        Route("/figures.html", lambda _: HTMLResponse(page.render("figures.html"))),
        Route("/advice.html", behind_token(review.advice)),
        Mount("/assets", StaticFiles(packages=[(__package__, "assets")])),
        # 0.1.0 served the page's script and style from these two addresses.
        Route("/page.js", lambda _: RedirectResponse("assets/status.js")),
        Route("/page.css", lambda _: RedirectResponse("assets/page.css")),
        Route("/healthz", live),
        Route("/readyz", ready),
        Route("/metrics", metrics),
        Route("/v1/openapi.json", lambda _: JSONResponse(openapi.describe())),
        Route("/v1/predict", access.guard(Predictor(service).answer), methods=["POST"]),
        Route("/v1/events", access.guard(receive), methods=["POST"]),
        Route("/v1/review", behind_token(review.review_list)),
        Route("/v1/tenants", access.guard(tenants.some)),
        Route("/v1/tenants/{tenant:path}", access.guard(tenants.one)),
    ]
    errors = HTTPException, InputError, NotReady, ClientDisconnect
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _refuse))
    app.router.redirect_slashes = False  # It would lose a proxy's prefix.
    return app


def _probe(fault: str | None) -> Response:
    status = HTTPStatus.SERVICE_UNAVAILABLE if fault else HTTPStatus.OK
    return PlainTextResponse(f"{fault or 'ok'}\n", status)


async def _refuse(request: Request, error: Any) -> Response:
    await discard_body(request)
    match error:
        case UnknownTenant():
            pass
        case HTTPException(status_code=HTTPStatus.NOT_FOUND):
            error.detail = "there is no such route: see /v1/openapi.json"
        case HTTPException(status_code=HTTPStatus.METHOD_NOT_ALLOWED, headers={"Allow": methods}):
            error.detail = f"use {methods}"
        case NotReady():
            error = HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        case InputError() | ClientDisconnect():
            error = HTTPException(HTTPStatus.BAD_REQUEST, str(error))
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)
