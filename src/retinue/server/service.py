"""The runner as a server needs it: runs are admitted, recovered and drained, and each caller sees only their own."""

import asyncio
import contextvars
import math
import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Annotated, Any, cast

from fastapi import Depends, Request

from retinue.core.errors import NotFoundError, RetinueError
from retinue.core.events import Event
from retinue.core.pauses import Deny, Outcome
from retinue.engine.member import Member
from retinue.engine.result import RunResult
from retinue.engine.runner import Runner, new_run_id
from retinue.server.ids import as_given, stored_id
from retinue.server.problems import Problem, invalid, log

CALLER = "retinue.caller"  # its key in a request's ASGI scope
PATIENCE_SECONDS = 0.5  # how often a waiting client looks whether the server has stopped
_RECOVERY_SECONDS = 3
_ID_FIELDS = ("run_id", "parent_run_id", "root_run_id", "session_id")
_SOON = {"Retry-After": "1"}
_DECISIONS = {"approval": 'true, false or {"deny": "why"}', "in_doubt": 'true, false or {"outcome": result}'}


class Service:
    def __init__(self, runner: Runner[Any], max_runs: int, drain_seconds: float) -> None:
        self.runner = runner
        runner._host.managed = True
        self._max_runs = max_runs
        self._drain_seconds = drain_seconds
        self._drained_at = math.inf
        self._recovery: asyncio.Task[None] | None = None
        self._draining: asyncio.Task[None] | None = None

    async def open(self) -> None:
        self._draining, self._drained_at = None, math.inf
        if self.runner.member is not None:
            with self.handing_over():
                await self.runner._host.recover()
        self.keep_recovering()

    @contextmanager
    def handing_over(self) -> Iterator[None]:
        """A run that is stored is accepted even if the workers cannot be told: recovery keeps trying to tell them."""
        try:
            yield
        except RetinueError as error:
            if type(error) is not RetinueError or self.runner._host.workers is None:
                raise
            log.warning("%s", error)

    def keep_recovering(self) -> None:
        idle = self._recovery is None or self._recovery.done()
        if idle and self._draining is None and self.runner.member is not None:
            # In a context of its own, so that recovered runs inherit nothing from whoever called first.
            self._recovery = asyncio.create_task(self._recover(), context=contextvars.Context())

    async def _recover(self) -> None:
        while True:
            try:
                await self.runner._host.recover()
            except Exception as error:  # the store may come back, and nobody is waiting to be told
                log.warning("Cannot look for unfinished runs: %s", error)
            await asyncio.sleep(_RECOVERY_SECONDS)

    def drain(self) -> asyncio.Task[None]:
        """Admit nothing more, and give the runs in flight time to end. The rest are left for the next server."""
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())
        return self._draining

    async def _drain(self) -> None:
        if self._recovery is not None:
            self._recovery.cancel()
            await asyncio.wait([self._recovery])
        await self.runner._host.drain(self._drain_seconds)
        self._drained_at = time.monotonic()

    def has_stopped(self) -> bool:
        """Whether a client that still waits for a run is waiting in vain. Those of drained runs get a moment."""
        return time.monotonic() > self._drained_at + PATIENCE_SECONDS

    @property
    def member(self) -> Member[Any]:
        if self.runner.member is None:
            message = "This server has a journal but no member, so it cannot run anything. Use: retinue serve TARGET"
            raise Problem(409, "no_member", message)
        return self.runner.member

    def admit(self) -> None:
        """Call it with no `await` before the run's start, which is when the run counts as in flight."""
        _ = self.member
        if self._draining is not None:
            raise Problem(503, "draining", "The server is shutting down. Try again.", headers=_SOON)
        if self.runner._host.in_flight >= self._max_runs:
            message = f"The server is at its limit of {self._max_runs} runs in flight. Try again."
            raise Problem(429, "too_many_runs", message, headers=_SOON)


class Caller:
    """One user's view of the service. Methods take stored ids, which `run_id` and `session_id` give."""

    def __init__(self, service: Service, user_id: str | None) -> None:
        self.service = service
        self.runner = service.runner
        self.user_id = user_id

    async def run_id(self, given: str) -> str:
        return await stored_id(given, self.user_id, self.runner._host.store.get)

    async def session_id(self, given: str) -> str:
        return await stored_id(given, self.user_id, self.runner._host.store.session)

    def public(self, item: RunResult[Any] | Event) -> dict[str, Any]:
        data = item.to_dict()
        if self.user_id is not None:
            data.update({name: as_given(data[name]) for name in _ID_FIELDS if data.get(name)})
        return data

    async def start(
        self, input: object, *, session_id: str | None = None, run_id: str | None = None, **options: Any
    ) -> RunResult[Any]:
        """Start a run, or find the one that has this `run_id`. Unlike the other methods, it takes ids as given."""
        ids = await self._new_ids(session_id, run_id)
        while True:
            try:
                return await self._start(input, *ids, options)
            except NotFoundError:
                tried, ids = ids, await self._new_ids(session_id, run_id)  # another user may have just taken one
                if ids == tried:
                    raise

    async def _new_ids(self, session_id: str | None, run_id: str | None) -> tuple[str | None, str | None]:
        return session_id and await self.session_id(session_id), run_id and await self.run_id(run_id)

    async def _start(
        self, input: object, session_id: str | None, run_id: str | None, options: dict[str, Any]
    ) -> RunResult[Any]:
        if run_id is not None and await self.runner._host.store.get(run_id):
            return await self.runner.get_async(run_id, user_id=self.user_id)  # a retry needs no place
        self.service.admit()
        run_id = run_id or new_run_id()
        with self.service.handing_over():
            return await self.runner.start_async(
                input, session_id=session_id, run_id=run_id, user_id=self.user_id, **options
            )
        return await self.runner.get_async(run_id, user_id=self.user_id)

    async def resume(self, run: RunResult[Any], answers: Mapping[str, Any]) -> RunResult[Any]:
        kinds = {request.id: request.kind for request in run.pending}
        answers = {id: _answer(id, kinds.get(id), value) for id, value in answers.items()}
        self.service.admit()
        with self.service.handing_over():
            return await self.runner.resume_async(run.run_id, answers=answers, user_id=self.user_id, background=True)
        return await self.runner.get_async(run.run_id, user_id=self.user_id)

    async def wait(self, run_id: str, seconds: float = math.inf) -> RunResult[Any]:
        """The run once it has stopped, or as it is when the time is up or the server stops."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and not self.service.has_stopped():
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, PATIENCE_SECONDS)):
                    return await self.runner.wait_async(run_id, user_id=self.user_id)
        return await self.runner.get_async(run_id, user_id=self.user_id)

    def follow(self, run_id: str, after: int = 0) -> AsyncGenerator[Event, None]:
        return cast("AsyncGenerator[Event, None]", self.runner.follow_async(run_id, user_id=self.user_id, after=after))


def _answer(id: str, kind: str | None, value: Any) -> Any:
    """A JSON answer as the runner takes it. `kind` is None for a request that is not open, which the runner judges."""
    match kind, value:
        case "approval" | None, {"deny": str(reason), **rest} if not rest:
            return Deny(reason)
        case "in_doubt" | None, {"outcome": result, **rest} if not rest:
            return Outcome(result)
        case "approval" | "in_doubt", _ if not isinstance(value, bool):
            raise invalid(f"answers: The {kind} request {id!r} takes {_DECISIONS[kind]}.")
    return value


async def _current_caller(request: Request) -> Caller:
    caller: Caller = request.scope[CALLER]
    return caller


CurrentCaller = Annotated[Caller, Depends(_current_caller)]
