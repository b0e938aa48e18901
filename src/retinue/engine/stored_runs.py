"""The half of `Runner` that reads and manages stored runs. It needs no member."""

import contextlib
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from copy import deepcopy
from datetime import timedelta
from typing import Any, Generic, get_args

from msgspec.structs import replace

from retinue.core.errors import BusyError, ConfigError, NotFoundError, suggestion
from retinue.core.events import Event
from retinue.core.jsonio import dumps
from retinue.core.limits import is_number
from retinue.core.messages import Message
from retinue.core.readonly import read_only_metadata
from retinue.engine.blocking import background_loop, block_on, blocking
from retinue.engine.following import PAGE, follow, is_going, mailbox, until_settled
from retinue.engine.host import Host
from retinue.engine.member import Output
from retinue.engine.options import as_id
from retinue.engine.records import Decoder, decode
from retinue.engine.result import RunResult, RunStatus, status_of
from retinue.engine.sessions import tell
from retinue.engine.streams import as_message
from retinue.stores.base import Ending, RunFilter, SessionRow, Status, run_topic

_PATIENCE = 15.0  # seconds that a cancel or a message waits for an owner that may be frozen
_NOT_GIVEN: Any = object()  # not None, so that an id that is None by mistake cannot erase a whole user
_LARGEST = 2**62


def _count(name: str, value: int) -> None:
    if not (is_number(value) and value < _LARGEST):
        raise ConfigError(f"{name}= takes a whole number of at least 0, not {value!r:.40}.")


class StoredRuns(Generic[Output]):
    """In every call, `user_id` limits it to that user's runs and sessions. Without one, the caller is trusted."""

    _host: Host

    async def get_async(self, run_id: str, *, user_id: str | None = None) -> RunResult[Output]:
        """A run as it stands. A failed one is returned, with its `error`, and not raised."""
        return await self._host.result_of(await self._host.find(run_id, user_id))

    async def wait_async(self, run_id: str, *, user_id: str | None = None) -> RunResult[Output]:
        """`get`, once the run is no longer queued or running."""
        await until_settled(self._host.store, await self._host.find(run_id, user_id), self._host.owned)
        return await self.get_async(run_id, user_id=user_id)

    async def runs_async(
        self,
        *,
        user_id: str | None = None,
        session_id: str | None = None,
        status: RunStatus | None = None,
        member: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        before: str | None = None,
        limit: int = 50,
    ) -> list[RunResult[Any]]:
        """Runs, newest first. For the next page, pass the last one's id as `before`."""
        _count("limit", limit)
        if not isinstance(member, str | None):
            raise ConfigError(f"member= takes a member's name, not {member!r:.40}.")
        if status is not None and status not in get_args(RunStatus):
            raise ConfigError(f"{status!r} is not a status.{suggestion(str(status), get_args(RunStatus))}")
        stored: tuple[Status, ...] | None = ("queued", "running") if status == "interrupted" else status and (status,)
        where = RunFilter(
            user_id=as_id("user_id", user_id),
            session_id=as_id("session_id", session_id),
            member=member,
            statuses=stored,
            metadata=read_only_metadata(metadata),
        )
        where.before = None if before is None else (await self._host.find(before, user_id)).position
        found: list[RunResult[Any]] = []
        while len(found) < limit and (page := await self._host.store.runs(where, limit)):
            found += [await self._host.result_of(row) for row in page if status in (None, status_of(row))]
            where.before = page[-1].position
            if len(page) < limit:
                break
        return found[:limit]

    async def _session(self, session_id: str, user_id: str | None) -> SessionRow:
        session = await self._host.store.session(session_id) if isinstance(session_id, str) else None
        if session is None or as_id("user_id", user_id) not in (None, session.user_id):
            raise NotFoundError(f"There is no session {session_id!r}.")
        return session

    async def history_async(
        self, session_id: str, *, user_id: str | None = None, offset: int = 0, limit: int | None = None
    ) -> list[Message]:
        """A session's messages, oldest first, with nothing trimmed or condensed."""
        _count("offset", offset)
        _count("limit", 0 if limit is None else limit)
        store, session = self._host.store, await self._session(session_id, user_id)
        view = await self._host.sessions.view(session)
        conversation = view.conversation
        if session.open_run and view.turns == session.turns and (row := await store.get(session.open_run)):
            ended = not is_going(row) and row.status != "paused"
            tell(conversation := conversation.copy(), row, decode(row, await store.read(row.run_id)), ended=ended)
        # Later turns are sent these same messages, and a call's arguments are the one part that can be changed.
        return [
            replace(m, tool_calls=deepcopy(m.tool_calls)) if m.tool_calls else m
            for m in conversation.messages[offset:][:limit]
        ]

    async def events_async(
        self, run_id: str, *, user_id: str | None = None, after: int = 0, limit: int | None = None
    ) -> list[Event]:
        """The stored events whose `seq` is above `after`. Deltas are not stored, and outputs are JSON."""
        _count("after", after)
        _count("limit", 0 if limit is None else limit)
        row = await self._host.find(run_id, user_id)
        read, found = Decoder(row), list[Event]()
        while (limit is None or len(found) < limit) and (page := await self._host.store.read(row.run_id, after, PAGE)):
            found += [record.event for record in map(read, page) if record.role == "public"]
            after = page[-1].seq
        return found[:limit]

    async def follow_async(self, run_id: str, *, user_id: str | None = None, after: int = 0) -> AsyncIterator[Event]:
        """`events`, and then each new one until the run is no longer queued or running. Leaving affects no run."""
        _count("after", after)
        async with contextlib.aclosing(
            follow(self._host.store, await self._host.find(run_id, user_id), after, self._host.owned)
        ) as events:
            async for event in events:
                yield event

    def follow(self, run_id: str, *, user_id: str | None = None, after: int = 0) -> Iterator[Event]:
        """`events`, and then each new one until the run is no longer queued or running. Leaving affects no run."""
        events: Any = self.follow_async(run_id, user_id=user_id, after=after)
        loop = background_loop()
        try:
            while event := block_on(_next(events), loop):
                yield event
        finally:
            if loop.is_running():
                loop.call_soon_threadsafe(lambda: loop.create_task(events.aclose()))

    async def send_async(self, run_id: str, text: str, *, user_id: str | None = None) -> None:
        """Give a running run a message. Raises BusyError if it is not running, or ends before the message arrives."""
        store, row, signal = self._host.store, await self._host.find(run_id, user_id), os.urandom(8).hex()
        text, seen, deadline = as_message(text), 0, time.monotonic() + _PATIENCE
        if row.alive and row.status == "running":
            with mailbox(store, run_topic(row.run_id)) as box:
                await store.signal(row.run_id, dumps(["message", row.epoch, signal, text]))
                while time.monotonic() < deadline:
                    latest = await store.get(row.run_id)
                    for entry in await store.read(row.run_id, seen):
                        if signal.encode() in entry.data:
                            return
                        seen = entry.seq
                    if not (latest and latest.alive and latest.epoch == row.epoch):
                        break
                    await box.wait()
        raise BusyError(f"The run {row.run_id!r} is not running, so it did not get the message. Send it as a new run.")

    async def cancel_async(self, run_id: str, *, user_id: str | None = None) -> RunResult[Output]:
        """Stop a run for good, wherever it is running. One that has already ended is left as it is."""
        host, row = self._host, await self._host.find(run_id, user_id)
        deadline = time.monotonic() + _PATIENCE
        while row.status in ("queued", "running", "paused"):
            try:
                # An owner that has not answered by the deadline is frozen, and its epoch will stop it.
                lease = await host.store.claim(row.run_id, force=time.monotonic() > deadline)
            except BusyError:
                await host.store.signal(row.run_id, dumps(["cancel"]))
                await until_settled(host.store, row, seconds=1.0)
            else:
                if lease.row.status in ("queued", "running", "paused"):
                    return await host.close(lease)
                await lease.release(Ending(status=lease.row.status))
            row = await host.find(run_id, user_id)
        return await host.result_of(row)

    async def delete_async(
        self, run_id: str = _NOT_GIVEN, *, session_id: str = _NOT_GIVEN, user_id: str | None = None
    ) -> int:
        """Erase a run, a session, or with `user_id` alone everything of that user's. Returns how many runs went."""
        store = self._host.store
        if run_id is not _NOT_GIVEN and session_id is _NOT_GIVEN:
            count = await store.delete(run_id=(await self._host.find(run_id, user_id)).run_id)
        elif session_id is not _NOT_GIVEN and run_id is _NOT_GIVEN:
            count = await store.delete(session_id=(await self._session(session_id, user_id)).session_id)
        elif user_id is not None and run_id is _NOT_GIVEN:
            count = await store.delete(user_id=as_id("user_id", user_id))
        else:
            raise ConfigError("delete takes one of a run's id, session_id= or user_id=.")
        self._host.sessions.forget()
        return count

    async def prune_async(self, *, older_than: timedelta) -> int:
        """Erase the runs that ended that long ago. Paused runs stay, and so does each session's state."""
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise ConfigError(f"older_than= takes a timedelta that is not negative, not {older_than!r:.40}.")
        host, count = self._host, 0
        cutoff = time.time() - older_than.total_seconds()
        where = RunFilter(statuses=("completed", "failed", "cancelled"), updated_before=cutoff)
        while page := await host.store.runs(where, PAGE):
            for row in page:
                with contextlib.suppress(BusyError, NotFoundError):  # it has been resumed or deleted meanwhile
                    if row.session_id is not None and not row.closed:  # so that the session keeps what it wrote
                        lease = await host.store.claim(row.run_id)
                        if lease.row.epoch != row.epoch + 1:
                            await lease.release(Ending(status=lease.row.status))
                            continue
                        await host.close(lease)
                    count += await host.store.delete(run_id=row.run_id)
            where.before = page[-1].position
        host.sessions.forget()
        return count

    get = blocking(get_async)
    wait = blocking(wait_async)
    runs = blocking(runs_async)
    history = blocking(history_async)
    events = blocking(events_async)
    send = blocking(send_async)
    cancel = blocking(cancel_async)
    delete = blocking(delete_async)
    prune = blocking(prune_async)


async def _next(events: AsyncGenerator[Event, None]) -> Event | None:
    return await anext(events, None)
