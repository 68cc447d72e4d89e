"""POST /v1/predict."""

import asyncio
import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import Annotated

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from streamxml.codecs.predictions import to_json
from streamxml.model.settings import MAX_TOP_K
from streamxml.service.http.admission import Admission
from streamxml.service.http.requests import Body, read_query
from streamxml.service.service import Service

THREADS = 4
EVENTS_PER_STEP = 64
"""A step holds the engine for this many events, or for one that is explained."""
TURN_SECONDS = 0.02
"""A request takes steps for this long, and then goes to the back of the queue."""
MAX_WORK_SECONDS = 30
"""The processor time that one request may take."""


class PredictQuery(Struct):
    explain: bool = False
    top_k: Annotated[int, Meta(ge=1, le=MAX_TOP_K)] | None = None
    threshold: Annotated[float, Meta(ge=0, le=1)] | None = None


class Predictor:
    """Requests take turns on a few threads: there is one engine, and the stream needs it too."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._admission = Admission()
        self._turn = asyncio.Semaphore(THREADS)

    async def answer(self, request: Request) -> Response:
        query = read_query(request, PredictQuery)
        async with self._admission.admit(request) as body:
            job = _Job(self._steps(body, query))
            while len(job.answers) < len(body.records):
                async with self._turn:
                    if job.answers and await request.is_disconnected():
                        raise ClientDisconnect
                    await asyncio.to_thread(job.take_turn)
        return body.respond(job.answers)

    def _steps(self, body: Body, query: PredictQuery) -> Iterator[list[bytes]]:
        task = self._service.loaded_task()
        events = body.all_or_none(task.reader.read_questions(body.records))
        size = 1 if query.explain else EVENTS_PER_STEP
        for first in range(0, len(events), size):
            some = events.slice(first, first + size)
            yield to_json(
                task.predict(some, k=query.top_k, threshold=query.threshold, explain=query.explain)
            )


class _Job:
    """One request's work, which can be left between steps."""

    def __init__(self, steps: Iterator[list[bytes]]) -> None:
        self.answers: list[bytes] = []
        self._steps = steps
        self._seconds = 0.0

    def take_turn(self) -> None:
        if self._seconds > MAX_WORK_SECONDS:
            done = len(self.answers)
            reason = f"a request may take {MAX_WORK_SECONDS} s, which answered {done:,} events"
            raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"{reason}: send fewer")
        start = time.thread_time()
        for answers in self._steps:
            self.answers += answers
            if (spent := time.thread_time() - start) > TURN_SECONDS:
                self._seconds += spent
                return
