"""POST /v1/predict."""

import asyncio
import time
from collections.abc import Iterator
from functools import cache, partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from streamxml.errors import InputError
from streamxml.model.settings import MAX_TOP_K
from streamxml.service.http.admission import Admission
from streamxml.service.http.requests import Body, read_query
from streamxml.service.routing import Tenant, home_of, predict_each
from streamxml.service.service import Service
from streamxml.state.checkpoint import WHOLE

if TYPE_CHECKING:  # Importing the engine is slow, and probes are answered meanwhile.
    from streamxml.service.task import Task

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
    partition: Annotated[int, Meta(ge=0)] | None = None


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
        tasks = self._service.loaded_tasks()
        events = body.all_or_none(tasks[0].reader.read_questions(body.records))
        task_of = cache(partial(self._choose, tasks, query.partition))
        options = {"k": query.top_k, "threshold": query.threshold, "explain": query.explain}
        size = 1 if query.explain else EVENTS_PER_STEP
        for first in range(0, len(events), size):
            yield predict_each(events.slice(first, first + size), task_of, **options)

    def _choose(self, tasks: list["Task"], partition: int | None, tenant: Tenant) -> "Task":
        if tasks[0].id is WHOLE:
            return tasks[0]
        held = f"this {self._service.role} has partitions {', '.join(str(x.id) for x in tasks)}"
        if partition is not None:
            task = next((task for task in tasks if task.id == partition), None)
            fault = f"{held}, and not {partition}"
        elif tenant is not None:
            # A replica has every partition, so a tenant that none has had is simply new.
            is_replica = self._service.role == "replica"
            task = home_of(tenant, tasks) or (tasks[0] if is_replica else None)
            fault = f"{held}, and none has had this tenant: ask `streamxml serve`, which has all"
        else:
            raise InputError(f"each partition has its own model: add ?partition=N, where {held}")
        if task is None:
            raise HTTPException(HTTPStatus.MISDIRECTED_REQUEST, fault)
        return task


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
