"""`GET /metrics`: this server's own counts, and the state of the whole database."""

from fastapi import APIRouter, Response
from prometheus_client import generate_latest

from retinue.core.errors import ForbiddenError
from retinue.metrics import Metrics
from retinue.server.client import CurrentClient
from retinue.server.service import Service

ROLE = "metrics"


def metrics_router(service: Service) -> APIRouter:
    router, metrics = APIRouter(tags=["Server"]), Metrics(service.runners)

    @router.get("/metrics", summary="Read metrics", response_class=Response)
    async def get_metrics(client: CurrentClient) -> Response:
        """In Prometheus's text format. They cover all tenants, so they need the role `metrics` and no tenant."""
        if client.caller and (client.tenant is not None or ROLE not in client.caller.roles):
            raise ForbiddenError(f"Metrics are for a caller with the role {ROLE!r} and no tenant.")
        return Response(generate_latest(metrics.registry), media_type="text/plain; version=0.0.4")

    return router
