"""Acting on a stored run from outside, wherever it is running: sending to it, cancelling it and erasing it."""

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from retinue.core.errors import BusyError, ConfigError, NotFoundError
from retinue.core.events import Event
from retinue.core.jsonio import dumps
from retinue.core.objects import Unstorable
from retinue.core.values import freeze
from retinue.engine.execution.checks import walk
from retinue.engine.execution.settings import Runnable, Settings
from retinue.engine.reading.following import PAGE, mailbox, until_settled
from retinue.engine.reading.reader import RunReader
from retinue.engine.reading.result import RunResult
from retinue.engine.service.cancelling import after_close
from retinue.engine.service.endings import WAKE_TOPIC, close_run, give_back
from retinue.stores.base import RunFilter, RunRow, Store, run_topic
from retinue.stores.open import open_store
from retinue.stores.rows import Feedback

if TYPE_CHECKING:
    from retinue.engine.service.memories import UserMemories

_PATIENCE = 15.0  # seconds that a cancel or a message waits for an owner that may be frozen
_FROZEN = 1.5  # seconds of silence, from an owner that has been told of a cancel
MAX_SIGNAL_BYTES = 1_000_000
MAX_MAIL = 1000
_OPEN = ("queued", "running", "paused")


class Management:
    def __init__(
        self, reader: RunReader, publish: Callable[[Event], None], member: Runnable[Any] | None, settings: Settings
    ) -> None:
        self._member, self._settings = member, settings
        self._reader, self._store, self._publish = reader, reader.store, publish

    async def send(self, row: RunRow, text: str, *, is_checked: bool) -> None:
        """Returns once the run's journal has the message."""
        store, id, seen, deadline = self._store, os.urandom(8).hex(), 0, time.monotonic() + _PATIENCE
        if row.alive and row.status == "running":
            with mailbox(store, run_topic(row.key)) as box:
                await store.signal(row.key, dumps(["message" if is_checked else "unchecked", row.epoch, id, text]))
                while time.monotonic() < deadline:
                    latest = await store.get(row.key)
                    for entry in await store.read(row.key, seen):
                        if id.encode() in entry.data:
                            return
                        seen = entry.seq
                    if not (latest and latest.alive and latest.epoch == row.epoch):
                        break
                    await box.wait()
        raise BusyError(f"The run {row.run_id!r} is not running, so it did not get the message. Send it as a new run.")

    async def signal(self, row: RunRow, name: str, value: object, key: str | None) -> bool:
        try:
            data = dumps(freeze(value))
        except Unstorable as error:
            raise ConfigError(f"The value of the signal {name!r} cannot be stored: {error}.") from None
        if len(data) > MAX_SIGNAL_BYTES:
            raise ConfigError(f"The signal {name!r} is over the limit of {MAX_SIGNAL_BYTES:,} bytes. Send a reference.")
        posted = (
            await self._store.post(row.key, name, data, dedupe=key, limit=MAX_MAIL) if row.status in _OPEN else "closed"
        )
        if posted == "closed":
            raise ConfigError(f"The run {row.run_id!r} has ended, so it cannot receive the signal {name!r}.")
        if posted == "full":
            raise ConfigError(f"The run {row.run_id!r} has reached its limit of {MAX_MAIL:,} signals and answers.")
        if posted == "stored":
            self._store.hub.publish(WAKE_TOPIC, [])
            if (latest := await self._store.get(row.key)) and latest.alive:
                await self._store.signal(row.key, dumps(["mail"]))
        return posted == "stored"

    async def cancel(self, row: RunRow) -> RunResult[Any]:
        asked: float | None = None  # when its owner was told
        while row.status in _OPEN:
            # An owner that is silent, or has not stopped in time, is frozen, and its next write will be refused.
            waited = 0.0 if asked is None else time.monotonic() - asked
            force = waited > _PATIENCE or (waited > 1.0 and await self._store.silence(row) > _FROZEN)
            try:
                lease = await self._store.claim(row.key, force=force)
            except BusyError:
                if asked is None:  # any later owner hears it too
                    await self._store.signal(row.key, dumps(["cancel"]))
                    asked = time.monotonic()
                await until_settled(self._store, row, seconds=0.2)
            else:
                if lease.row.status in _OPEN:
                    closed = await close_run(self._reader, lease, self._publish)
                    await after_close(self._member, self._settings, self._reader, lease.row)
                    return closed
                await give_back(lease)
            row = await self._reader.latest(row)
        return await self._reader.result_of(row)

    async def rate(self, row: RunRow, feedback: Feedback) -> RunResult[Any]:
        await self._store.set_feedback(row.key, feedback)
        return await self._reader.result_of(await self._reader.latest(row))

    async def delete(
        self,
        tenant: str | None,
        *,
        run_id: str | None = None,
        session_id: str | None = None,
        user_id: str | None = None,
    ) -> int:
        run_ids = [run_id] if run_id else []
        if session_id is not None and self._other_stores():
            where = RunFilter(session_id=session_id, tenant=tenant, all_trials=True)
            run_ids = [row.run_id for row in await self._store.runs(where, sys.maxsize)]
        count = await self._store.delete(run_id=run_id, session_id=session_id, user_id=user_id, tenant=tenant)
        await self._forget(tenant=tenant, run_ids=[run_id] if run_id else [], session_id=session_id, user_id=user_id)
        await self._forget_memories(tenant, user_id, run_ids)
        return count

    async def prune(self, older_than: timedelta, tenant: str | None, all_tenants: bool) -> int:
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise ConfigError(f"older_than= takes a timedelta that is not negative, not {older_than!r:.40}.")
        cutoff, erased = time.time() - older_than.total_seconds(), dict[str | None, list[str]]()
        where = RunFilter(
            statuses=("completed", "failed", "cancelled"),
            updated_before=cutoff,
            tenant=tenant,
            all_tenants=all_tenants,
            all_trials=True,
        )
        while page := await self._store.runs(where, PAGE):
            for row in page:
                with contextlib.suppress(BusyError, NotFoundError):  # it has been resumed or deleted meanwhile
                    if row.session_id is not None and not row.closed:  # so that the session keeps what it wrote
                        lease = await self._store.claim(row.key)
                        if lease.row.epoch != row.epoch + 1:
                            await give_back(lease)
                            continue
                        await close_run(self._reader, lease, self._publish)
                    if await self._store.delete(run_id=row.run_id, tenant=row.tenant):
                        erased.setdefault(row.tenant, []).append(row.run_id)
            where.before = page[-1].position
        for owner, run_ids in erased.items():
            await self._forget(tenant=owner, run_ids=run_ids)
            await self._forget_memories(owner, None, run_ids)
        return sum(map(len, erased.values()))

    def memories(self, user_id: str, tenant: str | None) -> "UserMemories":
        from retinue.engine.service.memories import UserMemories

        return UserMemories([self._store, *self._other_stores()], user_id, tenant)

    def _other_stores(self) -> list[Store]:
        """Those in which the member's toolsets keep memories."""
        toolsets = [toolset for inner in walk(self._member) for toolset in inner.toolsets] if self._member else []
        return [open_store(db) for toolset in toolsets for db in toolset.databases]

    async def _forget_memories(self, tenant: str | None, user_id: str | None, run_ids: list[str]) -> None:
        for store in self._other_stores():
            from retinue.stores.retrieval.memories import erase_memories

            await erase_memories(store, tenant, user_id, run_ids)

    async def _forget(self, **erased: Any) -> None:
        """Drop the copies that are kept outside the store."""
        from retinue.tools.baselines import erase_baselines

        self._reader.sessions.forget()
        await asyncio.to_thread(erase_baselines, self._store, **erased)
