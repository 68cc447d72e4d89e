"""What the page shows of items and labels. Unlike its figures, these need the token."""

from itertools import chain, zip_longest

import msgspec
from starlette.responses import HTMLResponse, JSONResponse, Response

from streamxml.service.http.advice import advice_tables
from streamxml.service.http.html import render
from streamxml.service.service import Service

ITEMS_LISTED = 20
CHARACTERS_SHOWN = 4000


def review_list(service: Service) -> Response:
    queues = []
    for task in service.loaded_tasks():
        with task.lock:
            queues.append(task.engine.review_queue(ITEMS_LISTED))
    in_turn = filter(None, chain.from_iterable(zip_longest(*queues)))
    items = msgspec.to_builtins(list(in_turn)[:ITEMS_LISTED])
    for item in items:
        item["id"] = str(item["id"])  # JavaScript would round a large number, and "7" joins 7.
        if len(item.get("text") or "") > CHARACTERS_SHOWN:
            item["text"] = item["text"][:CHARACTERS_SHOWN] + "…"
    return JSONResponse(items)


def advice(service: Service) -> Response:
    task = service.loaded_tasks()[0]
    with task.lock:
        found = task.engine.advice()
    return HTMLResponse(render("advice.html", advice=advice_tables(found)))
