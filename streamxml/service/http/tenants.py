"""GET /v1/tenants: each tenant's quality, which would be too many series for Prometheus."""

import heapq
from http import HTTPStatus
from typing import TYPE_CHECKING, Annotated

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from streamxml.engine.report import TenantReport
from streamxml.service.http.requests import read_query
from streamxml.service.routing import home_of
from streamxml.service.service import Service

if TYPE_CHECKING:  # Importing the engine is slow, and probes are answered meanwhile.
    from streamxml.service.task import Task

MAX_LISTED = 1000


class TenantsQuery(msgspec.Struct):
    after: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_LISTED)] = 100


class TenantViews:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def some(self, request: Request) -> Response:
        return _json(await run_in_threadpool(self._page, read_query(request, TenantsQuery)))

    async def one(self, request: Request) -> Response:
        return _json(await run_in_threadpool(self._find, request.path_params["tenant"]))

    def _page(self, query: TenantsQuery) -> list[TenantReport]:
        reports = []
        for task in self._tasks():
            with task.lock:
                later = (x for x in task.engine.tenants.with_events() if x > query.after)
                reports += task.engine.tenant_reports(heapq.nsmallest(query.limit, later))
        # Of a tenant that is in several partitions, the one that has learned most comes last.
        by_name = {x.tenant: x for x in sorted(reports, key=lambda x: (x.tenant, x.learned))}
        return list(by_name.values())[: query.limit]

    def _find(self, tenant: str) -> TenantReport:
        if task := home_of(tenant, self._tasks()):
            with task.lock:
                return task.engine.tenant_reports([tenant])[0]
        raise UnknownTenant(HTTPStatus.NOT_FOUND, "this process has had no event of that tenant")

    def _tasks(self) -> list["Task"]:
        tasks = self._service.loaded_tasks()
        if not tasks[0].engine.tenants.field:
            raise HTTPException(HTTPStatus.CONFLICT, "there are no tenants: see --tenant-field")
        return tasks


class UnknownTenant(HTTPException):
    """A 404 for a route that does exist."""


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")
