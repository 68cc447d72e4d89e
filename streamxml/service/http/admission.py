"""Bound the requests that a route works on at once, and with them its memory and threads."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import Request

from streamxml.service.http.requests import Body, read_content

PLACES = 16
QUEUE_SECONDS = 5
"""How long a request waits for a place. The wait also paces clients that retry at once."""
UPLOAD_SECONDS = 30


class Admission:
    def __init__(self) -> None:
        self._places = asyncio.Semaphore(PLACES)

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[Body]:
        """Wait for a place, and only then read the body. The place is held for the block."""
        try:
            async with asyncio.timeout(QUEUE_SECONDS):
                await self._places.acquire()
        except TimeoutError:
            reason = "the server is busy: try again"
            raise HTTPException(
                HTTPStatus.SERVICE_UNAVAILABLE, reason, {"Retry-After": "1"}
            ) from None
        try:
            yield Body.parse(await _upload(request))
        finally:
            self._places.release()


async def _upload(request: Request) -> bytes:
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            return await read_content(request)
    except TimeoutError:
        reason = f"the body did not arrive in {UPLOAD_SECONDS} s"
        raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, reason) from None
