"""Who may use the routes that show labels or text."""

import hmac
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from streamxml.service.http.settings import is_loopback

Endpoint = Callable[[Request], Awaitable[Response]]


class Access(NamedTuple):
    token: str | None
    local: bool
    """Whether the server listens on loopback alone."""

    def guard(self, endpoint: Endpoint) -> Endpoint:
        async def guarded(request: Request) -> Response:
            self._check(request)
            return await endpoint(request)

        return guarded

    def _check(self, request: Request) -> None:
        if self.token is not None:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            matches = hmac.compare_digest(given.strip().encode(), self.token.encode())
            if scheme.lower() != "bearer" or not matches:
                reason = "the bearer token is missing or wrong"
                raise HTTPException(HTTPStatus.UNAUTHORIZED, reason, {"WWW-Authenticate": "Bearer"})
        # A web page can point its own name at loopback, so the name that was used counts too.
        elif not (self.local and is_loopback(_host_name(request))):
            reason = "beyond loopback, this route needs a token: start with STREAMXML_TOKEN set"
            raise HTTPException(HTTPStatus.FORBIDDEN, reason)


def same_origin_only(endpoint: Endpoint) -> Endpoint:
    """Refuse what a browser sends for another site's page. Other clients send neither header."""

    async def guarded(request: Request) -> Response:
        headers = request.headers
        if site := headers.get("Sec-Fetch-Site"):
            is_ours = site == "same-origin"
        else:  # Browsers leave that header out of plain HTTP beyond loopback.
            origin = headers.get("Origin")
            is_ours = origin is None or origin.partition("://")[2] == headers.get("Host")
        if not is_ours:
            raise HTTPException(HTTPStatus.FORBIDDEN, "another site's page may not send events")
        return await endpoint(request)

    return guarded


def _host_name(request: Request) -> str:
    try:
        return urlsplit("//" + request.headers.get("Host", "localhost")).hostname or ""
    except ValueError:
        return ""
