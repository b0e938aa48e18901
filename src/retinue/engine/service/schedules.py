"""Schedules, which start a run at each time that a cron line names."""

import time
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from retinue.core.errors import ConfigError, NotFoundError
from retinue.core.jsonio import dumps, loads
from retinue.engine.format.records import read_request
from retinue.engine.reading.scope import Scope
from retinue.stores.base import RunRow, Store
from retinue.stores.keys import key_of
from retinue.stores.schedules import ScheduleRow, Schedules

MAX_ID = 200  # a run's id is this and a time


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A run that is started at each time that `cron` names. `next_time` is in seconds since the epoch."""

    id: str
    member: str
    input: Any
    cron: str
    timezone: str
    next_time: float | None
    session_id: str | None
    user_id: str | None
    tenant: str | None
    metadata: dict[str, Any] | None

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON values."""
        return asdict(self)


def next_time(cron: str, timezone: str, after: float) -> float | None:
    """Raises ConfigError for a wrong cron line or time zone."""
    try:
        zone = ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
        raise ConfigError(f'{timezone!r:.60} is not a time zone. Give one such as "Europe/Paris" or "UTC".') from None
    try:
        times = (moment.timestamp() for moment in CronSim(cron, datetime.fromtimestamp(after, zone)))
        return next((moment for moment in times if moment > after), None)
    except (CronSimError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"{cron!r:.80} is not a cron line ({error}). It has five fields: minute, hour, day of the month, month and "
            'day of the week, as in "30 9 * * MON-FRI".'
        ) from None


async def put_schedule(store: Store, id: str, run: RunRow, cron: str, timezone: str) -> Schedule:
    """`run` is the row of a run like those that it is to start."""
    if not (isinstance(id, str) and 0 < len(id) <= MAX_ID):
        raise ConfigError(f"A schedule's id is text of 1 to {MAX_ID} characters, not {id!r:.80}.")
    if (first := next_time(cron, timezone, time.time())) is None:
        raise ConfigError(f"The cron line {cron!r} names no time that will ever come.")
    table, key = Schedules(store), key_of(id, run.tenant)
    if (old := await table.get(key)) and run.user_id not in (None, old.user_id):
        raise ConfigError(f"The schedule id {id!r} is taken. Choose another.")
    if run.session_id and (session := await store.session(run.session_key)) and session.user_id != run.user_id:
        raise NotFoundError(f"There is no session {run.session_id!r}.")
    definition = dumps([cron, timezone, run.session_id, run.metadata.decode(), run.request.decode()])
    row = ScheduleRow(
        id=id, tenant=run.tenant, user_id=run.user_id, member=run.member, next_time=first, definition=definition
    )
    await table.put(row)
    return _shown(await table.get(key) or row)


async def list_schedules(store: Store, scope: Scope, all_tenants: bool) -> list[Schedule]:
    rows = await Schedules(store).of(scope.tenant, all_tenants=all_tenants)
    return [_shown(row) for row in rows if scope.user_id in (None, row.user_id)]


async def remove_schedule(store: Store, id: str, scope: Scope) -> None:
    row = await Schedules(store).get(key_of(id, scope.tenant)) if isinstance(id, str) else None
    if row is None or scope.user_id not in (None, row.user_id):
        raise NotFoundError(f"There is no schedule {id!r:.80}.")
    await Schedules(store).remove(row.key)


def _shown(row: ScheduleRow) -> Schedule:
    cron, timezone, session_id, metadata, request = loads(row.definition)
    return Schedule(
        id=row.id,
        member=row.member,
        input=read_request(request.encode()).input,
        cron=cron,
        timezone=timezone,
        next_time=row.next_time,
        session_id=session_id,
        user_id=row.user_id,
        tenant=row.tenant,
        metadata=loads(metadata),
    )


def firing_of(row: ScheduleRow, now: float) -> tuple[RunRow, float | None]:
    """The run for a schedule that is due, and its next time. Times that were missed make one run between them.

    The run's id is made from the time, so processes that fire it at once make the same run.
    """
    cron, timezone, session_id, metadata, request = loads(row.definition)
    run = RunRow(
        run_id=f"{row.id}@{datetime.fromtimestamp(row.next_time or now, UTC):%Y-%m-%dT%H:%M:%SZ}",
        member=row.member,
        tenant=row.tenant,
        session_id=session_id,
        user_id=row.user_id,
        metadata=metadata.encode(),
        request=request.encode(),
        created=now,
        updated=now,
    )
    return run, next_time(cron, timezone, now)
