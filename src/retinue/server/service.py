"""A server's runners, taken together: it admits their runs, takes up and wakes unfinished ones, and drains them."""

import asyncio
import contextvars
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from retinue.core.errors import ConfigError, RetinueError, suggestion
from retinue.engine.runner import Runner, service_of
from retinue.engine.service.waking import keep_waking
from retinue.member import Member
from retinue.server.problems import Problem, invalid, log
from retinue.server.visibility import Visibility
from retinue.stores.base import Store
from retinue.stores.memory import MemoryStore

LAST_EVENTS_SECONDS = 0.5  # after a drain, for the clients of the runs that ended to be told so
_RECOVERY_SECONDS = 3
_THREAD_GRACE_SECONDS = 0.5  # past the drain's time, for a sync tool that is about to end
_SOON = {"Retry-After": "1"}


def _shared_store(runners: Sequence[Runner[Any]]) -> Store:
    """Runners that were given no database come to share the first one's memory."""
    store = service_of(runners[0]).store
    for other in map(service_of, runners[1:]):
        if isinstance(store, MemoryStore) and isinstance(other.store, MemoryStore) and other.store.is_empty:
            other.use_store(store)
        if other.store.location != store.location:
            raise ConfigError("The runners on a server share one database. Give them all the same db=.")
    return store


class Service:
    """`runner` is the first runner. They all share one database, so it can read any run."""

    def __init__(
        self, runners: Sequence[Runner[Any]], visibility: Visibility, max_runs: int, drain_seconds: float
    ) -> None:
        self.runners = runners
        self.runner = runners[0]
        self.visibility = visibility
        self.members: dict[str, Member[Any]] = {r.member.name: r.member for r in runners if r.member}
        self._by_member = {name: r for r in runners if r.member for name in r.member.previous_names}
        self._by_member |= {r.member.name: r for r in runners if r.member}
        if len(runners) > 1 and len(self.members) < len(runners):
            raise ConfigError("Each runner on a server needs a member, with a name that no other has.")
        self.store = _shared_store(runners)
        service_of(self.runner).reader.expects_recovery = bool(self.members)
        for runner in runners:
            service_of(runner).manage()
        self._max_runs = max_runs
        self.drain_seconds = drain_seconds
        self._stopped = False
        self._waiting: set[Callable[[], object]] = set()
        self._chores: list[asyncio.Task[None]] = []
        self._draining: asyncio.Task[None] | None = None

    def runner_for(self, member: str | None) -> Runner[Any]:
        """The runner for a new run of `member`, which may be left out on a server that has only one."""
        self._require_member()
        if member is None and len(self.members) == 1:
            return self.runner
        if member is None:
            raise invalid(f"member: This server has several, so name one of: {', '.join(self.members)}.")
        if member not in self.members:
            raise Problem(404, "not_found", f"There is no member {member!r:.80}.{suggestion(member, self.members)}")
        return self._by_member[member]

    def runner_of(self, member: str) -> Runner[Any]:
        """The runner for a stored run of `member`. If that is not served here, a resume will say so."""
        return self._by_member.get(member, self.runner)

    def _require_member(self) -> None:
        if not self.members:
            message = "This server has a journal but no member, so it cannot run anything. Use: retinue serve TARGET"
            raise Problem(409, "no_member", message)

    @property
    def in_flight(self) -> int:
        return sum(service_of(runner).in_flight for runner in self.runners)

    def admit(self) -> None:
        """Call it with no `await` before the run's start, which is when the run counts as in flight."""
        self._require_member()
        self.refuse_if_draining()
        if self.in_flight >= self._max_runs:
            message = f"The server is at its limit of {self._max_runs} runs in flight. Try again."
            raise Problem(429, "too_many_runs", message, headers=_SOON)

    def refuse_if_draining(self) -> None:
        if self._draining is not None:
            raise Problem(503, "draining", "The server is shutting down. Try again.", headers=_SOON)

    @contextmanager
    def handing_over(self) -> Iterator[None]:
        """A run that is stored is accepted even if the workers cannot be told: recovery keeps trying to tell them."""
        try:
            yield
        except RetinueError as error:
            if type(error) is not RetinueError or not any(service_of(runner).workers for runner in self.runners):
                raise
            log.warning("%s", error)

    async def open(self) -> None:
        self._draining, self._stopped = None, False
        for runner in self.runners if self.members else ():
            with self.handing_over():
                await service_of(runner).recover()
        self.keep_recovering()

    def keep_recovering(self) -> None:
        if self._draining is None and self.members and all(chore.done() for chore in self._chores):
            chores = [self._recover(), *(keep_waking(service_of(runner), self._room) for runner in self.runners)]
            # In contexts of their own, so that their runs inherit nothing from whoever called first.
            self._chores = [asyncio.create_task(chore, context=contextvars.Context()) for chore in chores]

    def _room(self) -> int:
        return self._max_runs - self.in_flight

    async def _recover(self) -> None:
        while True:
            for runner in self.runners:
                try:
                    await service_of(runner).recover()
                except Exception as error:  # the store may come back, and nobody is waiting to be told
                    log.warning("Cannot look for unfinished runs: %s", error)
            await asyncio.sleep(_RECOVERY_SECONDS)

    def drain(self) -> asyncio.Task[None]:
        """Admit nothing more, and give the runs in flight time to end. The rest are left for the next server."""
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())
        return self._draining

    async def _drain(self) -> None:
        if chores := [chore for chore in self._chores if chore.cancel()]:
            await asyncio.wait(chores)
        for runner in self.runners:
            service_of(runner).leave_queued()
        await self.stop_runs(self.drain_seconds)
        asyncio.get_running_loop().call_later(LAST_EVENTS_SECONDS, self._stop_waiting)

    def _stop_waiting(self) -> None:
        self._stopped = self._draining is not None  # it may have been opened again
        while self._stopped and self._waiting:
            self._waiting.pop()()

    async def stop_runs(self, seconds: float) -> None:
        await asyncio.gather(*(service_of(runner).drain(seconds, _THREAD_GRACE_SECONDS) for runner in self.runners))

    @contextmanager
    def on_stop(self, give_up: Callable[[], object]) -> Iterator[None]:
        """Calls `give_up` once the server has stopped, so that a client does not wait for a run in vain."""
        self._waiting.add(give_up)
        if self._stopped:
            self._stop_waiting()
        try:
            yield
        finally:
            self._waiting.discard(give_up)
