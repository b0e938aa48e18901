"""`GET /metrics`: this server's own counts, and the state of the whole database."""

import time
from collections.abc import Collection, Iterator

from fastapi import APIRouter, Response
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from retinue.core.errors import ForbiddenError
from retinue.metrics import Metrics
from retinue.server.client import CurrentClient
from retinue.server.service import Service
from retinue.stores.rows import Backlog, Status

ROLE = "metrics"
_OPEN: tuple[Status, ...] = ("queued", "running", "paused", "failed")


def metrics_router(service: Service) -> APIRouter:
    router, metrics = APIRouter(tags=["Server"]), Metrics(service.runners)

    @router.get("/metrics", summary="Read metrics", response_class=Response)
    async def get_metrics(client: CurrentClient) -> Response:
        """In Prometheus's text format. They cover all tenants, so they need the role `metrics` and no tenant."""
        if client.caller and (client.tenant is not None or ROLE not in client.caller.roles):
            raise ForbiddenError(f"Metrics are for a caller with the role {ROLE!r} and no tenant.")
        stored = _Backlog(await service.store.unfinished(), service.members)
        return Response(
            generate_latest(metrics.registry) + generate_latest(stored), media_type="text/plain; version=0.0.4"
        )

    return router


class _Backlog(Collector):
    """Every served member has every series, so that an alert can tell zero from no data."""

    def __init__(self, backlogs: list[Backlog], served: Collection[str]) -> None:
        self._backlogs = {(backlog.member, backlog.status): backlog for backlog in backlogs}
        self._members = sorted({*served, *(backlog.member for backlog in backlogs)})

    def collect(self) -> Iterator[GaugeMetricFamily]:
        runs = GaugeMetricFamily("retinue_runs", "Runs that have not ended for good.", labels=["member", "status"])
        depth = GaugeMetricFamily("retinue_queue_depth", "Runs that wait for their turn.", labels=["member"])
        queued = GaugeMetricFamily("retinue_oldest_queued_seconds", "The longest such wait.", labels=["member"])
        asked = GaugeMetricFamily(
            "retinue_oldest_request_seconds",
            "The longest that a paused run has waited for a person.",
            labels=["member"],
        )
        for member in self._members:
            for status in _OPEN:
                runs.add_metric([member, status], self._count(member, status))
            depth.add_metric([member], self._count(member, "queued"))
            in_queue, paused = self._backlogs.get((member, "queued")), self._backlogs.get((member, "paused"))
            queued.add_metric([member], _age(in_queue.since if in_queue else None))
            asked.add_metric([member], _age(paused.asking_since if paused else None))
        yield from (runs, depth, queued, asked)

    def _count(self, member: str, status: Status) -> int:
        backlog = self._backlogs.get((member, status))
        return backlog.runs if backlog else 0


def _age(since: float | None) -> float:
    return 0 if since is None else max(0, time.time() - since)
