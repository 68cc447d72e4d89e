"""POST /v1/predict."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response

from streamxml.codecs.predictions import to_json
from streamxml.service.http.requests import Body, read_content, read_query
from streamxml.service.service import Service

EVENTS_PER_TURN = 64
"""A batch lets the stream's loop go on after this many. Explanations do after each one."""


class PredictQuery(Struct):
    explain: Annotated[bool, Meta(description="Name the words behind each label.")] = False


class Predictor:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def answer(self, request: Request) -> Response:
        query = read_query(request, PredictQuery)
        return await asyncio.to_thread(self._predict, await read_content(request), query)

    def _predict(self, content: bytes, query: PredictQuery) -> Response:
        body, task = Body.parse(content), self._service.loaded_task()
        events = body.all_or_none(task.reader.read_questions(body.records))
        step = 1 if query.explain else EVENTS_PER_TURN
        answers: list[bytes] = []
        for first in range(0, len(events), step):
            some = events.slice(first, first + step)
            answers += to_json(task.predict(some, explain=query.explain))
        return body.respond(answers)
