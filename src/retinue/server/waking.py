"""The routes by which the outside world and the clock move runs: signals and schedules."""

from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, Field

from retinue.core.errors import ForbiddenError
from retinue.server import schemas
from retinue.server.client import Client, CurrentClient
from retinue.server.ids import as_given
from retinue.server.problems import Json, invalid
from retinue.server.runs import RunId

router = APIRouter(prefix="/v1", tags=["Signals and schedules"])

# A run's own user may not send signals, or a customer could announce their own payment.
SIGNALS_ROLE = "signals"
_SCHEDULE = "/schedules/{schedule_id:path}"


class NewSignal(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str = Field(min_length=1, description="What the run's `ctx.receive` names.", examples=["paid"])
    value: Any = None
    key: str | None = Field(None, min_length=1, description="Makes a retry safe: a key counts once in a run.")


class NewSchedule(BaseModel):
    model_config = ConfigDict(extra="forbid")
    input: Any = Field(description="The input of each run.", examples=["Write the daily report."])
    cron: str = Field(description="Minute, hour, day of the month, month and day of the week.", examples=["0 9 * * *"])
    timezone: str = Field("UTC", examples=["Europe/Paris"])
    member: str | None = Field(None, description="Needed if the server has several.")
    session_id: schemas.NewId | None = None
    metadata: dict[str, Any] | None = None


class Schedule(BaseModel):
    id: str
    member: str
    input: Any
    cron: str
    timezone: str
    next_time: float | None = Field(description="Seconds since the epoch.")
    session_id: str | None
    user_id: str | None = Field(description="Who made it. Its runs are theirs.")
    tenant: str | None
    metadata: dict[str, Any] | None


class Schedules(BaseModel):
    schedules: list[Schedule]


@router.post("/runs/{run_id:path}/signals", status_code=202, summary="Send a signal", response_model=dict[str, Any])
async def send_signal(client: CurrentClient, run_id: RunId, body: NewSignal) -> Json:
    """Stores a signal for the run, whatever it is doing. It needs the role `signals` or `admin`."""
    if not (client.is_admin or (client.caller and SIGNALS_ROLE in client.caller.roles)):
        await client.check(run_id)
        raise ForbiddenError(f"Only a caller with the role {SIGNALS_ROLE!r} or 'admin' may send a signal.")
    await client.service.runner.signal_async(run_id, body.name, body.value, key=body.key, tenant=client.tenant)
    return Json({}, 202)  # the role lets its holder read nothing


def _require_admin(client: Client) -> None:
    if not client.is_admin:
        raise ForbiddenError("Only an admin may read and change schedules.")


def _public(client: Client, schedule: dict[str, Any]) -> dict[str, Any]:
    if client.user_id and schedule["user_id"] == client.user_id and schedule["session_id"]:
        schedule["session_id"] = as_given(schedule["session_id"])
    return schedule


@router.get("/schedules", summary="List schedules", response_model=Schedules)
async def list_schedules(client: CurrentClient) -> Json:
    """The tenant's. Schedules are for admins."""
    _require_admin(client)
    found = await client.service.runner.schedules_async(tenant=client.tenant)
    return Json({"schedules": [_public(client, schedule.to_dict()) for schedule in found]})


@router.put(_SCHEDULE, summary="Make or change a schedule", response_model=Schedule)
async def put_schedule(client: CurrentClient, schedule_id: schemas.NewId, body: NewSchedule) -> Json:
    """Starts a run at each time that `cron` names, once across all servers."""
    _require_admin(client)
    if body.input is None:
        raise invalid("input: Give text, or JSON for a member with an input_type.")
    schedule = await client.service.runner_for(body.member).schedule_async(
        schedule_id,
        body.input,
        cron=body.cron,
        timezone=body.timezone,
        session_id=body.session_id and await client.session_id(body.session_id),
        metadata=body.metadata,
        **client.own,
    )
    return Json(_public(client, schedule.to_dict()))


@router.delete(_SCHEDULE, status_code=204, summary="Delete a schedule")
async def delete_schedule(client: CurrentClient, schedule_id: str) -> Response:
    """The runs that it has started stay."""
    _require_admin(client)
    await client.service.runner.unschedule_async(schedule_id, tenant=client.tenant)
    return Response(status_code=204)
