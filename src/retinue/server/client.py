"""The server as one request's caller may use it. Routes and protocols reach runs through this alone.

It keeps a caller to their tenant, and in it to their own runs and those that they approve. An admin has them all. It
also leaves out what the server hides.
"""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Annotated, Any

from fastapi import Depends, Request

from retinue.core.callers import ADMIN, Caller
from retinue.core.errors import ForbiddenError, NotFoundError
from retinue.core.events import Event, InputRequestedEvent
from retinue.core.messages import Message
from retinue.core.pauses import Request as Pending
from retinue.engine.calls import new_run_id
from retinue.engine.reading.inbox import check_visible, inbox_of
from retinue.engine.reading.result import RunResult
from retinue.engine.reading.scope import Scope
from retinue.engine.reading.sent import SentRequest
from retinue.engine.runner import Runner, service_of
from retinue.server.answers import read_answers
from retinue.server.ids import as_given, existing_id, stored_id
from retinue.server.problems import invalid
from retinue.server.service import Service
from retinue.server.visibility import EVERYTHING
from retinue.stores.base import RunRow, SessionRow
from retinue.stores.keys import key_of

CLIENT = "retinue.client"  # its key in a request's ASGI scope
_ID_FIELDS = ("run_id", "parent_run_id", "root_run_id", "session_id", "forked_from")

Run = RunResult[Any]


class Client:
    """Methods take stored ids, which `run_id` and `session_id` give, unless they say otherwise.

    `caller` is None on a server with no authentication, where everyone is an admin of `tenant`.
    """

    def __init__(self, service: Service, caller: Caller | None, tenant: str | None = None) -> None:
        self.service = service
        self.caller = caller
        self.user_id = caller.user_id if caller else None
        self.tenant = caller.tenant if caller else tenant
        self.is_admin = caller is None or ADMIN in caller.roles
        self.sees_others = caller is None or bool(caller.roles)
        self.visibility = EVERYTHING if self.is_admin else service.visibility
        self.started: str | None = None  # the run that this request started, for the log
        self._checked: RunRow | None = None
        self._runner = service.runner
        self._reader = service_of(service.runner).reader

    @property
    def own(self) -> dict[str, Any]:
        """The arguments that keep a call of `Runner` to what the caller owns."""
        return {"tenant": self.tenant, "user_id": self.user_id}

    @property
    def scope(self) -> dict[str, Any]:
        """As `own`, but for an admin they cover the whole tenant."""
        return {**self.own, "user_id": None} if self.is_admin else self.own

    async def run_id(self, given: str) -> str:
        return await stored_id(given, self.user_id, self._run_row)

    async def session_id(self, given: str) -> str:
        return await stored_id(given, self.user_id, self._session_row)

    async def find_run(self, given: str, owner: str | None = None) -> str:
        """As `run_id`, but it may be another user's. The caller's own comes first, unless `owner` names whose."""
        return await existing_id(given, owner or self.user_id, self._run_row)

    async def find_session(self, given: str, owner: str | None = None) -> str:
        return await existing_id(given, owner or self.user_id, self._session_row)

    async def _run_row(self, run_id: str) -> RunRow | None:
        return await self.service.store.get(key_of(run_id, self.tenant))

    async def _session_row(self, session_id: str) -> SessionRow | None:
        return await self.service.store.session(key_of(session_id, self.tenant))

    def public(self, item: Run | Event) -> dict[str, Any]:
        """A run or an event that this client gave, as JSON."""
        data = item.to_dict() if isinstance(item, Event) else self.visibility.run_json(item)
        if not isinstance(item, Event):
            for shown, request in zip(data["pending"], item.pending, strict=True):
                shown["may_answer"] = self._may_answer(request, item.user_id)
        if self.user_id is not None and item.user_id == self.user_id:
            data.update({name: as_given(data[name]) for name in _ID_FIELDS if data.get(name)})
        return data

    def _may_answer(self, request: Pending, owner: str | None) -> bool:
        return request.is_for_person and (self.caller is None or self.caller.may_answer(request, owner))

    async def check(self, run_id: str) -> RunRow:
        """Raises NotFoundError as `get` does, but is cheaper. The row is as this request first found it."""
        if self._checked is None or self._checked.run_id != run_id:
            row = await self._reader.find(run_id, Scope(self.tenant, None if self.sees_others else self.user_id))
            if self.caller:
                await check_visible(self._reader, row, self.caller)
            self._checked = row
        return self._checked

    async def _reading(self, run_id: str) -> dict[str, Any]:
        """As `scope`, but it also covers this run if the caller is one of its approvers."""
        if self.sees_others and not self.is_admin:
            return {"tenant": self.tenant, "user_id": (await self.check(run_id)).user_id}
        return self.scope

    async def _managing(self, run_id: str) -> dict[str, Any]:
        """`scope`. An approver can see the run, so they are told that they may not manage it."""
        if await self._reading(run_id) != self.scope:
            raise ForbiddenError("Only the run's own user or an admin may do that.")
        return self.scope

    async def get(self, run_id: str) -> Run:
        return self.visibility.run(await self._runner.get_async(run_id, **await self._reading(run_id)))

    async def wait(self, run_id: str, seconds: float | None = None) -> Run:
        """The run once it has stopped, or as it is when the time is up or the server stops."""
        if seconds != 0:
            runner, scope = await self._runner_of(run_id), await self._reading(run_id)
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds) as timeout:
                    with self.service.on_stop(lambda: None if timeout.expired() else timeout.reschedule(0)):
                        return self.visibility.run(await runner.wait_async(run_id, **scope))
        return await self.get(run_id)

    async def runs(self, *, user_id: str | None = None, **filters: Any) -> list[Run]:
        """Takes the filters of `Runner.runs`."""
        if not self.is_admin and user_id not in (None, self.user_id):
            return []
        scope = self.scope if user_id is None else {**self.scope, "user_id": user_id}
        return list(map(self.visibility.run, await self._runner.runs_async(**scope, **filters)))

    async def inbox(self, before: str | None, limit: int) -> list[Run]:
        """The paused runs with a request that the caller may answer."""
        position = None if before is None else (await self.check(before)).position
        found = await inbox_of(self._reader, self.caller or Scope(self.tenant), position, limit)
        return list(map(self.visibility.run, found))

    async def events(self, run_id: str) -> list[Event]:
        stored = await self._runner.events_async(run_id, **await self._reading(run_id))
        return [shown for event in stored if (shown := self.visibility.event(event))]

    async def follow(self, run_id: str, after: int = 0) -> AsyncGenerator[Event, None]:
        row = await self.check(run_id)
        async with aclosing(service_of(self.service.runner_of(row.member)).reader.follow_row(row, after)) as events:
            async for event in events:
                if shown := self.visibility.event(event):
                    yield shown

    async def history(self, session_id: str, offset: int = 0, limit: int | None = None) -> list[Message]:
        scope = self.scope
        # An approver reads the conversation for as long as the run is open, and not what is said after it.
        if self.sees_others and (session := await self._session_row(session_id)) and session.open_run:
            with suppress(NotFoundError):
                scope = await self._reading(session.open_run)
        messages = await self._runner.history_async(session_id, offset=offset, limit=limit, **scope)
        return list(map(self.visibility.message, messages))

    async def request_sent(self, run_id: str, seq: int) -> SentRequest:
        run = await self.get(run_id)
        if self.visibility.hidden:  # a hook may have put anything in it
            raise ForbiddenError("On this server, only an admin may read what a model was sent.")
        sent = await self._reader.request_sent(run.run_id, seq, Scope(run.tenant))
        if not self.is_admin:
            sent.unused_reply = None  # it may be just what a guardrail kept from this user
        return sent

    async def has_session(self, given: str) -> bool:
        """Whether the caller has a session with this id, as given."""
        session = await self._session_row(await self.session_id(given))
        return session is not None and self.user_id in (None, session.user_id)

    async def answered_at(self, given: str) -> int | None:
        """If the message with this run id, as given, answered a question: the `seq` at which that run was waiting."""
        row = await self._run_row(await self.run_id(given))
        return int(row.outcome or 0) if row and row.alias and self.user_id in (None, row.user_id) else None

    async def start(
        self,
        input: object,
        *,
        member: str | None = None,
        session_id: str | None = None,
        run_id: str | None = None,
        **options: Any,
    ) -> Run:
        """Start a run, or find the one that has this `run_id`. It takes ids as given."""
        runner, ids = self.service.runner_for(member), await self._new_ids(session_id, run_id)
        while True:
            try:
                return self.visibility.run(await self._start(runner, input, *ids, options))
            except NotFoundError:
                tried, ids = ids, await self._new_ids(session_id, run_id)  # another user may have just taken one
                if ids == tried:
                    raise

    async def _new_ids(self, session_id: str | None, run_id: str | None) -> tuple[str | None, str | None]:
        return session_id and await self.session_id(session_id), run_id and await self.run_id(run_id)

    async def _start(
        self, runner: Runner[Any], input: object, session_id: str | None, run_id: str | None, options: dict[str, Any]
    ) -> Run:
        if run_id is not None and await self._run_row(run_id):  # a retry, which needs no free place
            run = await runner.get_async(run_id, **self.own)
            if len(self.service.runners) > 1 and self.service.runner_of(run.member) is not runner:
                raise invalid(f"run_id: It is taken by a run of {run.member!r}. Choose another.")
            return run
        self.service.admit()
        self.started = run_id = run_id or new_run_id()
        with self.service.handing_over():
            return await runner.start_async(input, session_id=session_id, run_id=run_id, **self.own, **options)
        return await runner.get_async(run_id, **self.own)

    async def resume(self, run: Run, answers: Mapping[str, Any], **options: Any) -> Run:
        """`answers` are JSON, as `POST /v1/runs/{id}/resume` takes them."""
        requests = run.pending
        if answers.keys() - {request.id for request in requests}:  # a run lists them only while it is paused
            events = await self._runner.events_async(run.run_id, tenant=self.tenant)
            requests = [event.request for event in events if isinstance(event, InputRequestedEvent)]
        answers = read_answers(answers, requests)
        runner = self.service.runner_of(run.member)
        self.service.admit()
        with self.service.handing_over():
            resumed = await runner.resume_async(
                run.run_id, answers=answers, background=True, tenant=self.tenant, by=self.caller, **options
            )
            return self.visibility.run(resumed)
        return await self.get(run.run_id)

    async def send(self, run_id: str, text: str) -> None:
        row = await self.check(run_id)
        if self.user_id not in (None, row.user_id):
            raise ForbiddenError("Only the run's own user may send it a message.")
        await self.service.runner_of(row.member).send_async(run_id, text, **self.own)

    async def cancel(self, run_id: str) -> Run:
        return self.visibility.run(
            await (await self._runner_of(run_id)).cancel_async(run_id, **await self._managing(run_id))
        )

    async def delete(self, run_id: str) -> None:
        await (await self._runner_of(run_id)).delete_async(run_id, **await self._managing(run_id))

    async def delete_session(self, session_id: str) -> None:
        await self._runner.delete_async(session_id=session_id, **self.scope)

    async def _runner_of(self, run_id: str) -> Runner[Any]:
        """Any runner can read a stored run, but only its own hears it live."""
        if len(self.service.runners) == 1:
            return self._runner
        return self.service.runner_of((await self.check(run_id)).member)


async def _current_client(request: Request) -> Client:
    client: Client = request.scope[CLIENT]
    return client


CurrentClient = Annotated[Client, Depends(_current_client)]
