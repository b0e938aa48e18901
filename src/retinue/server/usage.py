"""`GET /v1/usage`: sums from the ledger."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict

from retinue.core.errors import ForbiddenError
from retinue.core.usage import NO_USAGE
from retinue.server import schemas
from retinue.server.client import CurrentClient
from retinue.server.problems import Json

router = APIRouter(prefix="/v1", tags=["Usage"])

Dimension = Literal["tenant", "user", "member", "model", "day"]
Moment = Annotated[
    datetime | None, Query(description="A date, a time (in UTC unless it says), or seconds since the epoch.")
]


class UsageRow(BaseModel):
    """It also has a field for each `by`."""

    model_config = ConfigDict(extra="allow")
    usage: schemas.Usage


class UsageReport(BaseModel):
    total: schemas.Usage
    rows: list[UsageRow]


@router.get("/usage", summary="Read usage", response_model=UsageReport)
async def get_usage(
    client: CurrentClient,
    since: Moment = None,
    until: Moment = None,
    user_id: Annotated[str | None, schemas.text_query("For an admin: only this user's.")] = None,
    by: Annotated[
        list[Dimension] | None, Query(description="What to split it by. Repeatable. Days are in UTC.")
    ] = None,
    all_tenants: Annotated[bool, Query(description="For a server with no sign-in and no tenant of its own.")] = False,
) -> Json:
    """Your own model calls' tokens and cost, or for an admin the tenant's. Running and deleted runs count too."""
    if not client.is_admin and user_id not in (None, client.user_id):
        raise ForbiddenError("Only an admin may read another user's usage.")
    scope = client.scope if user_id is None else {**client.scope, "user_id": user_id}
    if all_tenants:
        if client.caller or client.tenant:
            raise ForbiddenError("Only a server with no sign-in and no tenant of its own shows every tenant's usage.")
        scope = {**scope, "all_tenants": True}
    names = list(dict.fromkeys(by or ()))
    parts = await client.service.runner.usage_by_async(names, since=_seconds(since), until=_seconds(until), **scope)
    rows = [{**dict(zip(names, key, strict=True)), "usage": usage.to_dict()} for key, usage in parts.items()]
    return Json({"total": sum(parts.values(), NO_USAGE).to_dict(), "rows": rows if names else []})


def _seconds(moment: datetime | None) -> float | None:
    return None if moment is None else max(0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
