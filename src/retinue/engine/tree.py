"""What all the runs of one attempt at a tree share."""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Protocol

from retinue.core.errors import ReplayError, RunError, StoreError
from retinue.core.events import Event
from retinue.core.hooks import HookChain
from retinue.core.limits import ErrorPolicy
from retinue.core.messages import ModelRequest
from retinue.core.pauses import Request
from retinue.engine.budget import Bounds
from retinue.engine.checks import Models
from retinue.engine.conversation import Conversation
from retinue.engine.idle import until_idle
from retinue.engine.journal import Journal
from retinue.engine.observers import OBSERVERS
from retinue.engine.past import Past
from retinue.engine.records import Record
from retinue.engine.state import State
from retinue.models.base import Model
from retinue.stores.base import Lease, Store, taken_over
from retinue.tools.toolset import Toolset

if TYPE_CHECKING:
    from retinue.engine.scope import Scope

log = logging.getLogger("retinue")
_making_state = threading.Lock()
_FRESH_SECONDS = 1.0  # well under the silence after which an owner loses its runs

Stop = Literal["paused", "cancelled", "abandoned", "failed", "ended"]


class Reader(Protocol):
    """A stream's end of a tree."""

    full: bool

    def put(self, event: Event) -> None: ...
    async def room(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A runner's rules."""

    models: Models
    model: Model | str | None
    hooks: HookChain
    dependencies: Mapping[str, Any]
    bounds: Bounds
    policy: ErrorPolicy | None
    in_doubt: str
    toolsets: Sequence[Toolset]
    # For the testing kit: stands between a step and the function of a tool or of `ctx.step`.
    intercept: Callable[[Any, Callable[[], Awaitable[Any]]], Awaitable[Any]] | None = None
    # And gives another run's record of a workflow, whose order its steps are to keep.
    guide: Callable[[Any], Past | None] | None = None


class Tree:
    # Its attempt sets these before the root runs.
    root: "Scope"
    task: asyncio.Task[Any]
    dependencies: Mapping[str, Any]
    bounds: Bounds
    policy: ErrorPolicy | None
    history: Conversation
    holders: Mapping[str, str]
    base_state: dict[str, Any]
    store: Store
    reader: Reader | None
    listeners: Sequence[Callable[[Event], None]]
    live: bool  # deltas go through the store, to followers
    on_root: Callable[[bool], None]  # called as the root's run starts, and before it ends

    made_state: State | None = None
    last_event: Event | None = None  # the root's end, which is published once it is durable
    stopping: Stop | None = None
    fatal: BaseException | None = None
    _visits = 0
    _watcher: asyncio.Task[None] | None = None

    def __init__(
        self, lease: Lease, records: list[Record], settings: Settings, metadata: dict[str, Any] | None
    ) -> None:
        self.row = lease.row
        self.settings = settings
        self.metadata = metadata
        self.loop = asyncio.get_running_loop()
        self.journal = Journal(lease, records, self.abort)
        self.provided: dict[object, asyncio.Future[Any]] = {}  # what each dependency function gave
        self.inbox: list[tuple[str, str]] = []  # messages sent in mid-run, with their signals' ids
        self.errors: dict[int, RunError] = {}  # this attempt's contained failures, by their events' seq
        self.checked: set[object] = set()
        self.observers = [make() for make in OBSERVERS]
        self.pending: dict[int, tuple[Scope, Request]] = {}  # by the seq at which each was first asked
        # Until a replay has reached every step that the journal leads it to expect, nothing new may begin.
        self.replaying = bool(records)
        self.expected: set[Past] = set()
        self._gate = asyncio.Event() if records else None

    @property
    def state(self) -> State:
        if self.made_state is None:
            with _making_state:  # tools run in threads
                self.made_state = self.made_state or State(self.base_state, getattr(self, "root", None))
        return self.made_state

    def observe(self, event: Event, request: ModelRequest | None = None) -> None:
        for observer in self.observers:
            try:
                observer(event, request)
            except Exception:
                log.exception("An observer raised.")

    async def commit(self) -> None:
        """Come here before any effect: if the journal cannot be written, the run stops."""
        began = time.time()  # the monotonic clock stands still while a machine is suspended
        if self.reader and self.reader.full:
            await self.reader.room()
        await self.journal.commit()
        if self.journal.error:
            await self.halt(self.journal.error)
        if time.time() - began > _FRESH_SECONDS:
            await self._confirm_ownership()

    async def _confirm_ownership(self) -> None:
        """A process that froze during a commit wakes to an answer that is out of date."""
        try:
            row = await self.store.get(self.row.run_id)
        except StoreError as error:
            await self.halt(error)
        if row is None or (row.position, row.epoch) != (self.row.position, self.row.epoch):
            await self.halt(taken_over(self.row.run_id))

    def stop(self, how: Stop) -> None:
        if self.stopping is None:
            self.stopping = how
            self.task.cancel()

    def abort(self, error: BaseException) -> None:
        """Fail the tree in a way that no policy and no user's code can contain."""
        if self.stopping is None:
            self.fatal = error
            self.stop("failed")

    async def halt(self, error: BaseException) -> NoReturn:
        self.abort(error)
        await asyncio.sleep(0)  # takes delivery of the cancel, which would otherwise hit the clean-up
        raise asyncio.CancelledError

    def visit(self, past: Past, *, enters: bool) -> None:
        """A replay has reached this step, and if it `enters` it, must reach the steps inside."""
        if self.replaying:
            self._visits += 1
            self.expected.discard(past)
            if enters:
                self.expected.update(child for child in past.children.values() if _is_required(child))
            self._open_if_replayed()

    def skip(self, past: Past) -> None:
        """A replay passes over a step that has ended, and takes what it wrote to the state."""
        self.visit(past, enters=False)
        if writes := list(past.writes()):
            self.state.replay(writes)

    def excuse(self, past: Past) -> None:
        """This step has ended early, so the steps inside it will not be reached."""
        self.expected.difference_update(past.children.values())
        self._open_if_replayed()

    def _open_if_replayed(self) -> None:
        if not self.expected and self._gate:
            self.replaying = False
            self._gate.set()

    async def replayed(self) -> None:
        if self._gate:
            self.watch()
            await self._gate.wait()

    def mismatch(self, past: Past) -> ReplayError:
        return ReplayError(
            f"The run {self.row.run_id!r} cannot go on: its journal has {past.describe()}{_place(past)}, which the "
            "code no longer makes. Restore the code, give the call a key= if its input varies, or fork from before it."
        )

    def watch(self) -> None:
        """Something is waiting, so look out for the moment when everything is."""
        if self._watcher is None:
            self._watcher = self.loop.create_task(self._stop_when_idle())

    async def _stop_when_idle(self) -> None:
        while self.replaying or self.pending:
            await until_idle(self.root, lambda: self.journal.seq + self._visits)
            if self.replaying:
                return self.abort(self.mismatch(min(self.expected, key=lambda past: past.last_start)))
            if self.pending:
                for seq, (scope, request) in self.pending.items():
                    scope.await_answer(seq, request)
                return self.stop("paused")
        self._watcher = None

    def unwatch(self) -> None:
        if self._watcher and not (self.replaying or self.pending):
            self._watcher.cancel()
            self._watcher = None

    def close(self) -> None:
        self.stopping = self.stopping or "ended"
        self.replaying = False
        self.pending.clear()
        self.unwatch()

    def dismantle(self) -> None:
        """Break the cycles, so that a finished run's memory is freed at once and not by a later collection."""
        self.journal.close()
        self.on_root = _ignore
        self.root.task = None
        del self.task
        if self.made_state is None:  # else it is in a cycle anyway
            del self.root


def _ignore(_: object) -> None:
    pass


def _is_required(past: Past) -> bool:
    # Emitted events and hooks may come and go between versions of the code without changing what a run does.
    return not past.optional and not past.segment.startswith("~")


def _place(past: Past) -> str:
    node = past.parent
    while node and not node.run:
        node = node.parent
    return f" in {' > '.join(node.first.event.path)}" if node and node.first else ""
