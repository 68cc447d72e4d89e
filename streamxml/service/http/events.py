"""POST /v1/events. It writes to the log and never to the model, so a replay stays exact."""

import asyncio
from concurrent.futures import Future
from http import HTTPStatus

from msgspec import Struct
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from streamxml.service.http.admission import Admission
from streamxml.service.http.requests import Body, read_query
from streamxml.service.service import Service
from streamxml.transport.base import BrokerError, Interrupted
from streamxml.transport.kafka.inbox import Inbox, Submission
from streamxml.transport.kafka.producer import key_of

WAIT_SECONDS = 30


class EventsQuery(Struct):
    wait: bool = False


class Receiver:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._admission = Admission()

    async def answer(self, request: Request) -> Response:
        if (inbox := self._service.inbox) is None:
            reason = "events are sent to a Kafka topic, and this process has none: it needs --topic"
            raise HTTPException(HTTPStatus.CONFLICT, reason)
        query = read_query(request, EventsQuery)
        async with self._admission.admit(request) as body:
            coming = await run_in_threadpool(self._send, inbox, body, query.wait)
        accepted = len(body.records)
        if coming is None:
            return _accepted(accepted)
        body.records.clear()  # A request that waits has given up its place, so it holds no memory.
        try:
            predictions = await asyncio.wait_for(asyncio.wrap_future(coming), WAIT_SECONDS)
        except TimeoutError:
            return _accepted(accepted, note=f"the predictions did not come in {WAIT_SECONDS} s")
        except BrokerError as error:
            return _accepted(accepted, note=f"the predictions could not be read: {error}")
        if predictions or body.is_array:
            return body.respond(predictions)
        return _accepted(accepted, note="no prediction was published, as for an unchanged item")

    def _send(self, inbox: Inbox, body: Body, wait: bool) -> Future[list[bytes]] | None:
        """Send every event, or none if the stream's reader would refuse one."""
        reader = self._service.loaded_tasks()[0].reader.copy()
        events = body.all_or_none(reader.read(body.records))
        values = (record.value or b"" for record in body.records)
        keys = map(key_of, events.tenant, events.id)
        submissions = list(map(Submission, keys, values, events.has_content()))
        try:
            if wait and any(events.has_content()):
                return inbox.send_and_watch(submissions)
            inbox.send(submissions)
        except BrokerError as error:
            may_pass = isinstance(error, Interrupted)
            status = HTTPStatus.SERVICE_UNAVAILABLE if may_pass else HTTPStatus.BAD_GATEWAY
            raise HTTPException(status, f"not every event was stored: {error}") from error
        return None


def _accepted(count: int, **details: str) -> Response:
    return JSONResponse({"accepted": count, **details}, HTTPStatus.ACCEPTED)
