"""Begins a trial's session from a given state, as a turn in which nothing was said."""

import time
from typing import Any

from retinue.core.errors import BusyError
from retinue.core.jsonio import dumps
from retinue.engine.format.records import RunRequest, TurnData
from retinue.engine.format.writes import difference
from retinue.engine.service.endings import holding
from retinue.stores.base import Ending, Lease, RunRow, Store


async def seed_session(store: Store, row: RunRow, state: dict[str, Any], holders: dict[str, str]) -> None:
    """`row` names the session and its owner. The turn outlives that run, which is erased at once."""
    row.request, row.status, row.created = dumps(RunRequest("seed")), "running", time.time()
    if not isinstance(lease := await store.create(row, own=True), Lease):
        raise BusyError(f"The session {row.session_id!r} is being begun elsewhere.")
    async with holding(lease):
        await lease.take_turn()
        turn = dumps(TurnData(difference({}, state), holders))
        await lease.release(Ending(status="completed", close=True, turn=turn))
    await store.delete(run_id=row.run_id, tenant=row.tenant)
