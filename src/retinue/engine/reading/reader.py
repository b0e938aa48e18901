"""Reads stored runs and sessions. A run outside the `Scope` of a call is not found."""

import contextlib
from collections.abc import AsyncGenerator
from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from retinue.core.errors import ConfigError, NotFoundError
from retinue.core.events import Event
from retinue.core.messages import Message
from retinue.engine.execution.settings import Runnable, names_of
from retinue.engine.format.conversation import Conversation
from retinue.engine.format.history import SessionView, append_run_to_history
from retinue.engine.format.records import Record, RunRequest, decode, read_outcome, read_request
from retinue.engine.format.writes import changed
from retinue.engine.options import as_id, check_count
from retinue.engine.reading.following import (
    PAGE,
    as_seen,
    current,
    follow,
    is_active,
    is_active_or_waking,
    read_page,
    until_settled,
)
from retinue.engine.reading.result import RunResult, RunStatus, status_of
from retinue.engine.reading.scope import Scope
from retinue.engine.reading.sent import SentRequest, request_sent
from retinue.engine.reading.sessions import EventDecoder, Sessions
from retinue.engine.replay.index import Index
from retinue.stores.base import RunFilter, RunRow, SessionRow, Store
from retinue.stores.keys import Key, key_of

_NO_SESSION = SessionView()


def session_of_request(request: RunRequest) -> SessionView:
    """What a run that is in no session begins from: nothing, unless it is a fork."""
    if (base := request.fork) is None:
        return _NO_SESSION
    said = Conversation(base.messages)
    said.summary, said.shortened, said.tokens = base.summary, dict(base.shortened), base.tokens
    return SessionView(said, base.state, base.holders)


def no_run(run_id: object) -> NotFoundError:
    return NotFoundError(f"There is no run {run_id!r}.")


class RunReader:
    """`member` gives the type of its own runs' outputs."""

    def __init__(self, store: Store, member: Runnable[Any] | None) -> None:
        self.store, self._member = store, member
        self.sessions = Sessions(store)
        self.running_here: set[Key] = set()  # their news comes through the hub, so followers need seldom poll
        self.expects_recovery = True  # if not, a dead server's run is shown as interrupted

    async def find(self, run_id: str, scope: Scope) -> RunRow:
        row = await current(self.store, key_of(run_id, scope.tenant)) if isinstance(run_id, str) else None
        if row is None or scope.user_id not in (None, row.user_id):
            raise no_run(run_id)
        return as_seen(row, self.expects_recovery)

    async def latest(self, row: RunRow) -> RunRow:
        return await self.find(row.run_id, Scope(row.tenant))

    async def find_session(self, session_id: str, scope: Scope) -> SessionRow:
        session = await self.store.session(key_of(session_id, scope.tenant)) if isinstance(session_id, str) else None
        if session is None or scope.user_id not in (None, session.user_id):
            raise NotFoundError(f"There is no session {session_id!r}.")
        return session

    async def records(self, row: RunRow) -> list[Record]:
        return decode(row, await self.store.read(row.key))

    async def session_of(self, row: RunRow, *, journals: bool = True) -> SessionView:
        """What a run began from. Without `journals` it has the state, and no conversation."""
        if row.session_id is None:
            return session_of_request(read_request(row.request))
        turn = read_outcome(row.outcome).turn if row.closed else None
        return await self.sessions.before(row, turn, journals=journals)

    async def result_of(self, row: RunRow) -> RunResult[Any]:
        outcome = read_outcome(row.outcome)
        state = outcome.state or {}
        if row.status == "running" or status_of(row) == "interrupted":  # only its journal knows how far it has got
            index = Index().catch_up(await self.records(row))
            outcome.usage = index.root.run.tally.usage() if index.root.run else outcome.usage
        if status_of(row) == "interrupted":
            state = index.committed_state((await self.session_of(row, journals=False)).state)
        elif row.outcome and outcome.state is None:
            state = changed((await self.session_of(row, journals=False)).state, outcome.changes)
        member = self._member
        return RunResult(row, outcome, state, member.output_type if member and row.member in names_of(member) else None)

    async def get(self, run_id: str, scope: Scope) -> RunResult[Any]:
        return await self.result_of(await self.find(run_id, scope))

    async def latest_result(self, row: RunRow) -> RunResult[Any]:
        return await self.result_of(await self.latest(row))

    async def wait(self, run_id: str, scope: Scope) -> RunResult[Any]:
        row = await self.find(run_id, scope)
        await until_settled(
            self.store, row, self.running_here, expects_recovery=self.expects_recovery, is_busy=is_active_or_waking
        )
        return await self.get(run_id, scope)

    async def runs(self, where: RunFilter, status: RunStatus | None, limit: int) -> list[RunResult[Any]]:
        check_count("limit", limit)
        # The store cannot tell an interrupted run from a running one, or find a session without its tenant.
        where.statuses = ("queued", "running") if status == "interrupted" else status and (status,)
        session_id, where.session_id = where.session_id, None if where.all_tenants else where.session_id
        found: list[RunRow] = []
        while len(found) < limit and (page := await self.store.runs(where, limit)):
            page = [as_seen(row, self.expects_recovery) for row in page]
            found += [row for row in page if status in (None, status_of(row)) and session_id in (None, row.session_id)]
            where.before = page[-1].position
            if len(page) < limit:
                break
        return [await self.result_of(row) for row in found[:limit]]

    async def position_of(self, run: "str | RunResult[Any]", scope: Scope, *, all_tenants: bool) -> int:
        """Where a page of runs ended. A result knows that, even if its run has been deleted since."""
        if isinstance(run, RunResult):
            return run._row.position
        if not all_tenants:
            return (await self.find(run, scope)).position
        where = RunFilter(all_tenants=True, all_trials=True, text=as_id("before", run))
        rows = [row for row in await self.store.runs(where, PAGE) if row.run_id == run]
        if len(rows) > 1:
            raise ConfigError(f"Several tenants have a run {run!r}. Give before= the run's result, not its id.")
        if not rows:
            raise no_run(run)
        return rows[0].position

    async def history(self, session_id: str, scope: Scope, offset: int, limit: int | None) -> list[Message]:
        check_count("offset", offset)
        check_count("limit", 0 if limit is None else limit)
        session = await self.find_session(session_id, scope)
        view = await self.sessions.view(session)
        conversation = view.conversation
        is_current = session.open_run and view.turns == session.turns
        if is_current and (row := await self.store.get(key_of(session.open_run or "", session.tenant))):
            ended = not is_active(row) and row.status != "paused"
            append_run_to_history(conversation := conversation.copy(), row, await self.records(row), ended=ended)
        # Later turns are sent these same messages, and a call's arguments are the one part that a caller could change.
        return [
            replace(m, tool_calls=deepcopy(m.tool_calls)) if m.tool_calls else m
            for m in conversation.messages[offset:][:limit]
        ]

    async def events(self, run_id: str, scope: Scope, after: int, limit: int | None) -> list[Event]:
        check_count("after", after)
        check_count("limit", 0 if limit is None else limit)
        row = await self.find(run_id, scope)
        read, found, more = EventDecoder(row, self.store), list[Event](), True
        while more and (limit is None or len(found) < limit):
            page, more = await read_page(self.store, row.key, after)
            found += [record.event for entry in page if (record := await read.complete(entry)).role == "public"]
            after = page[-1].seq if page else after
        return found[:limit]

    async def follow(self, run_id: str, scope: Scope, after: int) -> AsyncGenerator[Event, None]:
        check_count("after", after)
        async with contextlib.aclosing(self.follow_row(await self.find(run_id, scope), after)) as events:
            async for event in events:
                yield event

    def follow_row(self, row: RunRow, after: int) -> AsyncGenerator[Event, None]:
        return follow(self.store, row, after, self.running_here, expects_recovery=self.expects_recovery)

    async def request_sent(self, run_id: str, seq: int, scope: Scope) -> SentRequest:
        row = await self.find(run_id, scope)
        intact = await self.sessions.since_deletion(row, read_outcome(row.outcome).turn if row.closed else None)
        return request_sent(row, await self.records(row), await self.session_of(row), seq, intact)
