"""Finds the open runs that today's code could not resume, by replaying a copy of each and doing nothing new."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from retinue.core.errors import ConfigError, ReplayError, RunError
from retinue.core.jsonio import dumps
from retinue.engine.execution.plugins import Plugin
from retinue.engine.execution.settings import names_of
from retinue.engine.format.records import read_request
from retinue.engine.reading.following import PAGE
from retinue.engine.reading.result import RunStatus, status_of
from retinue.engine.reading.scope import Scope
from retinue.engine.service.forks import copy_of, detach
from retinue.engine.service.service import RunService
from retinue.stores.base import RunFilter, RunRow, Store
from retinue.stores.memory import MemoryStore


@dataclasses.dataclass(frozen=True, kw_only=True)
class BrokenRun:
    """An open run that this code could not resume, and why. `member` is the name that it was stored under."""

    run_id: str
    tenant: str | None
    member: str
    status: RunStatus
    reason: str


class _ReplayOnly(Plugin):
    """Toolsets see the real database, or they would move what they keep for a run to the copy's."""

    replays_only = True

    def __init__(self, db: Store) -> None:
        self.db = db


async def check_open_runs(service: RunService, dependencies: Mapping[str, Any]) -> list[BrokenRun]:
    service.require_member()
    where, broken = RunFilter(statuses=("queued", "running", "paused", "failed"), all_tenants=True), []
    checker = checker_of(service)
    try:
        while page := await service.store.runs(where, PAGE):
            for row in page:
                if not row.closed and (reason := await why_not_resumable(service, checker, row, dependencies)):
                    status = status_of(row)
                    broken.append(
                        BrokenRun(run_id=row.run_id, tenant=row.tenant, member=row.member, status=status, reason=reason)
                    )
            where.before = page[-1].position
    finally:
        await checker.close()
    return broken


def checker_of(service: RunService) -> RunService:
    """A service for the same member, in memory, whose attempts stop where their replay ends. Close it after use."""
    settings = replace(service.settings, plugins=[partial(_ReplayOnly, service.store)], quota=None)
    return RunService(service.require_member(), settings, MemoryStore())


async def why_not_resumable(
    service: RunService, checker: RunService, row: RunRow, dependencies: Mapping[str, Any]
) -> str | None:
    request, member = read_request(row.request), checker.require_member()
    if row.member not in names_of(member):
        return f"It is a run of {row.member!r}. If {member.name!r} had that name, add it to its previous_names."
    detach(request, await service.reader.session_of(row))
    copy, scope = copy_of(row, row.run_id, request), Scope(row.tenant)
    copy.session_id, copy.created, copy.request = row.session_id, row.created, dumps(request)
    if not (entries := await service.store.read(row.key)):
        return None  # it has not begun, so there is nothing to match
    await checker.store.create(copy, own=False, entries=entries)
    resume = partial(checker.admission.resume, run_id=row.run_id, scope=scope, answers={}, bounds={})
    try:
        await checker.attempt(row.run_id, resume, dependencies).wait()
    except (ReplayError, ConfigError) as error:
        return str(error)
    except RunError as error:
        return None if row.status == "failed" else f"Its replay fails: {error}"
    finally:
        if row.session_id is None:
            await checker.store.delete(run_id=row.run_id, tenant=row.tenant)
        else:
            await checker.store.delete(session_id=row.session_id, tenant=row.tenant)
    return None
