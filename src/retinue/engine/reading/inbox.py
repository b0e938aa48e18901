"""The runs that a caller has a part in: their own, those that they may approve, or as an admin the tenant's."""

from collections.abc import Container
from typing import Any

from retinue.core.callers import ADMIN, Caller
from retinue.core.events import InputRequestedEvent
from retinue.engine.format.records import read_outcome
from retinue.engine.options import check_count
from retinue.engine.reading.reader import RunReader, no_run
from retinue.engine.reading.result import RunResult
from retinue.engine.reading.scope import Scope
from retinue.stores.base import RunFilter, RunRow

_PAGE = 100


async def check_visible(reader: RunReader, row: RunRow, caller: Caller, answering: Container[str] = ()) -> None:
    """Raises NotFoundError unless the caller has a part in this run of their tenant. An approver keeps theirs.

    Someone who is `answering` a request for approvers knows of it already, and may be told that it is not theirs.
    """
    if row.user_id == caller.user_id or ADMIN in caller.roles:
        return
    asked = [r.event.request for r in await reader.records(row) if type(r.event) is InputRequestedEvent]
    if not any(r.approvers and (r.id in answering or caller.may_answer(r, row.user_id)) for r in asked):
        raise no_run(row.run_id)


async def inbox_of(reader: RunReader, caller: Caller | Scope, before: int | None, limit: int) -> list[RunResult[Any]]:
    """A `Scope` stands for trusted code, which may answer any request in its tenant."""
    check_count("limit", limit)
    sources: list[dict[str, Any]] = [{"waits_for_person": True}]
    if isinstance(caller, Caller) and ADMIN not in caller.roles:
        sources = [{"user_id": caller.user_id}, {"approvers": caller.roles}]
    found: dict[int, RunRow] = {}
    for source in sources:
        where = RunFilter(tenant=caller.tenant, statuses=("paused",), before=before, **source)
        found |= {row.position: row for row in await _answerable(reader, where, caller, limit)}
    return [await reader.result_of(found[position]) for position in sorted(found, reverse=True)[:limit]]


async def _answerable(reader: RunReader, where: RunFilter, caller: Caller | Scope, limit: int) -> list[RunRow]:
    found: list[RunRow] = []
    while len(found) < limit and (page := await reader.store.runs(where, _PAGE)):
        for row in page:
            if any(
                isinstance(caller, Scope) or caller.may_answer(r, row.user_id)
                for r in read_outcome(row.outcome).pending
                if r.is_for_person
            ):
                found.append(row)
        where.before = page[-1].position
    return found
