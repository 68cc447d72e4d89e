"""Read a request's query and its events, within the limits."""

import asyncio
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple, Self, TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from streamxml.codecs.reader import Reading
from streamxml.errors import InputError
from streamxml.events.event import EventBatch
from streamxml.events.record import Record
from streamxml.service.http.settings import MAX_BATCH, MAX_BODY_BYTES

DISCARD_SECONDS = 5

Query = TypeVar("Query", bound=msgspec.Struct)


class Body(NamedTuple):
    """One event, or an array of them."""

    records: list[Record]
    is_array: bool

    @classmethod
    def parse(cls, content: bytes) -> Self:
        if not content.lstrip().startswith(b"["):
            return cls([Record(0, "http/0", content)], is_array=False)
        try:
            values = msgspec.json.decode(content, type=list[msgspec.Raw])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"the body is not a JSON array: {error}") from None
        if len(values) > MAX_BATCH:
            reason = f"the batch has {len(values):,} events; the limit is {MAX_BATCH:,}"
            raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
        return cls([Record(n, f"http/{n}", bytes(x)) for n, x in enumerate(values)], is_array=True)

    def all_or_none(self, reading: Reading) -> EventBatch:
        """Return the events that the records were read as, unless one was refused."""
        for record, reason in reading.refusals:
            raise InputError(f"event {record.offset}: {reason}" if self.is_array else reason)
        return reading.events

    def respond(self, answers: list[bytes]) -> Response:
        """Answer in the request's own shape."""
        content = b"[%s]" % b",".join(answers) if self.is_array else answers[0]
        return Response(content, media_type="application/json")


def read_query(request: Request, kind: type[Query]) -> Query:
    given = {name: value for name, value in request.query_params.items() if value}
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"the query is wrong: {error}") from None


async def read_content(request: Request) -> bytes:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_BODY_BYTES:
            reason = f"the body is too large; the limit is {MAX_BODY_BYTES:,} bytes"
            raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
    return bytes(content)


async def discard_body(request: Request) -> None:
    """Many clients send their whole body before they read, and would else miss a refusal."""
    # Starlette raises RuntimeError for a body that has been read to its end.
    with suppress(ClientDisconnect, TimeoutError, RuntimeError):
        async with asyncio.timeout(DISCARD_SECONDS):
            async for _ in request.stream():
                pass
