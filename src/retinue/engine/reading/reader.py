"""Reads stored runs and sessions. Where a call takes `user_id`, another user's run is not found."""

import contextlib
from collections.abc import AsyncGenerator
from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from retinue.core.errors import NotFoundError
from retinue.core.events import Event
from retinue.core.messages import Message, ModelRequest
from retinue.engine.execution.settings import Runnable
from retinue.engine.format.conversation import Conversation
from retinue.engine.format.history import SessionView, append_run_to_history
from retinue.engine.format.records import Decoder, Record, RunRequest, decode, read_outcome, read_request
from retinue.engine.format.writes import changed
from retinue.engine.options import as_id, check_count
from retinue.engine.reading.following import PAGE, current, follow, is_active, until_settled
from retinue.engine.reading.result import RunResult, RunStatus, status_of
from retinue.engine.reading.sent import request_sent
from retinue.engine.reading.sessions import Sessions
from retinue.engine.replay.index import Index
from retinue.stores.base import RunFilter, RunRow, SessionRow, Store

_NO_SESSION = SessionView()


def session_of_request(request: RunRequest) -> SessionView:
    """What a run that is in no session begins from: nothing, unless it is a fork."""
    base = request.fork
    return SessionView(Conversation(base.messages), base.state, base.holders) if base else _NO_SESSION


class RunReader:
    """`member` gives the type of its own runs' outputs."""

    def __init__(self, store: Store, member: Runnable[Any] | None) -> None:
        self.store, self._member = store, member
        self.sessions = Sessions(store)
        self.running_here: set[str] = set()  # their news comes through the hub, so followers need seldom poll

    async def find(self, run_id: str, user_id: str | None = None, *, strictly: bool = False) -> RunRow:
        """With no `user_id` the caller is trusted with any run, unless `strictly`."""
        as_id("user_id", user_id)
        row = await current(self.store, run_id) if isinstance(run_id, str) else None
        if row is None or ((strictly or user_id is not None) and row.user_id != user_id):
            raise NotFoundError(f"There is no run {run_id!r}.")
        return row

    async def find_session(self, session_id: str, user_id: str | None) -> SessionRow:
        session = await self.store.session(session_id) if isinstance(session_id, str) else None
        if session is None or as_id("user_id", user_id) not in (None, session.user_id):
            raise NotFoundError(f"There is no session {session_id!r}.")
        return session

    async def records(self, row: RunRow) -> list[Record]:
        return decode(row, await self.store.read(row.run_id))

    async def session_of(self, row: RunRow, *, journals: bool = True) -> SessionView:
        """What a run began from. Without `journals` it has the state, and no conversation."""
        if row.session_id is None:
            return session_of_request(read_request(row.request))
        turn = read_outcome(row.outcome).turn if row.closed else None
        return await self.sessions.before(row, turn, journals=journals)

    async def result_of(self, row: RunRow) -> RunResult[Any]:
        outcome = read_outcome(row.outcome)
        state = outcome.state or {}
        if status_of(row) == "interrupted":  # it stored no outcome, so only its journal knows how far it got
            index = Index().catch_up(await self.records(row))
            outcome.usage = index.root.run.tally.usage() if index.root.run else outcome.usage
            state = index.committed_state((await self.session_of(row, journals=False)).state)
        elif row.outcome and outcome.state is None:
            state = changed((await self.session_of(row, journals=False)).state, outcome.changes)
        member = self._member
        return RunResult(row, outcome, state, member.output_type if member and member.name == row.member else None)

    async def get(self, run_id: str, user_id: str | None = None) -> RunResult[Any]:
        return await self.result_of(await self.find(run_id, user_id))

    async def wait(self, run_id: str, user_id: str | None) -> RunResult[Any]:
        await until_settled(self.store, await self.find(run_id, user_id), self.running_here)
        return await self.get(run_id, user_id)

    async def runs(self, where: RunFilter, status: RunStatus | None, limit: int) -> list[RunResult[Any]]:
        check_count("limit", limit)
        # The store cannot tell an interrupted run from a running one, so that part of the filter is applied here.
        where.statuses = ("queued", "running") if status == "interrupted" else status and (status,)
        found: list[RunResult[Any]] = []
        while len(found) < limit and (page := await self.store.runs(where, limit)):
            found += [await self.result_of(row) for row in page if status in (None, status_of(row))]
            where.before = page[-1].position
            if len(page) < limit:
                break
        return found[:limit]

    async def history(self, session_id: str, user_id: str | None, offset: int, limit: int | None) -> list[Message]:
        check_count("offset", offset)
        check_count("limit", 0 if limit is None else limit)
        session = await self.find_session(session_id, user_id)
        view = await self.sessions.view(session)
        conversation = view.conversation
        if session.open_run and view.turns == session.turns and (row := await self.store.get(session.open_run)):
            ended = not is_active(row) and row.status != "paused"
            append_run_to_history(conversation := conversation.copy(), row, await self.records(row), ended=ended)
        # Later turns are sent these same messages, and a call's arguments are the one part that a caller could change.
        return [
            replace(m, tool_calls=deepcopy(m.tool_calls)) if m.tool_calls else m
            for m in conversation.messages[offset:][:limit]
        ]

    async def events(self, run_id: str, user_id: str | None, after: int, limit: int | None) -> list[Event]:
        check_count("after", after)
        check_count("limit", 0 if limit is None else limit)
        row = await self.find(run_id, user_id)
        read, found = Decoder(row), list[Event]()
        while (limit is None or len(found) < limit) and (page := await self.store.read(row.run_id, after, PAGE)):
            found += [record.event for record in map(read, page) if record.role == "public"]
            after = page[-1].seq
        return found[:limit]

    async def follow(self, run_id: str, user_id: str | None, after: int) -> AsyncGenerator[Event, None]:
        check_count("after", after)
        row = await self.find(run_id, user_id)
        async with contextlib.aclosing(follow(self.store, row, after, self.running_here)) as events:
            async for event in events:
                yield event

    async def request_sent(self, run_id: str, seq: int, user_id: str | None = None) -> ModelRequest:
        row = await self.find(run_id, user_id)
        return request_sent(row, await self.records(row), await self.session_of(row), seq)
