"""What all the steps of one attempt share: the journal, the state, and the means to stop them all."""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NoReturn, Protocol

from msgspec import Struct, field

from retinue.core.context import Context
from retinue.core.errors import RunError, StoreError
from retinue.core.events import RUN_ENDINGS, Event, detached
from retinue.core.log import log
from retinue.core.messages import ModelRequest
from retinue.core.patterns import PatternContext
from retinue.core.pauses import Request
from retinue.core.quotas import Quota
from retinue.engine.execution import plugins
from retinue.engine.execution.journal import Journal
from retinue.engine.execution.pause_detection import until_idle
from retinue.engine.execution.settings import Settings
from retinue.engine.execution.signals import Signals
from retinue.engine.execution.state import State
from retinue.engine.execution.toolsets import OpenToolsets
from retinue.engine.format.history import SessionView, unread_messages
from retinue.engine.format.records import Record, RunRequest
from retinue.engine.replay.barrier import NO_REPLAY, Replay, mismatch
from retinue.engine.replay.index import RecordedStep
from retinue.engine.replay.recording import Recording
from retinue.engine.tasks import THREAD_GRACE
from retinue.models.base import Model
from retinue.stores.base import Lease, Store, taken_over

_ENDINGS = frozenset(RUN_ENDINGS)
_making_state = threading.Lock()
_SLOW_COMMIT = 1.0  # seconds; well under the silence after which an owner loses its runs

# "abandoned" leaves the run to be resumed, as if its process had died.
Stop = Literal["paused", "cancelled", "abandoned", "failed", "ended"]


class Reader(Protocol):
    """The buffer of a stream. While it is `full`, the run waits for `room`."""

    full: bool

    def put(self, event: Event) -> None: ...
    async def room(self) -> None: ...


class Audience(Protocol):
    """A runner's subscribers."""

    @property
    def current(self) -> Sequence[object]: ...


class Environment(Struct, frozen=True, kw_only=True):
    """What a runner gives to each of its executions."""

    settings: Settings
    store: Store
    subscribers: Audience
    publish: Callable[[Event], None]  # to them
    # Steps hand a `ctx` to users' code, and a `ctx` takes steps. These keep that from being a circle of imports.
    make_context: Callable[[Any], Context]
    make_pattern_context: Callable[[Any], PatternContext]
    toolsets: OpenToolsets = field(default_factory=OpenToolsets)


class Execution:
    """`on_root(ending)` is called once the root's run has started, and again just before it ends."""

    stopping: Stop | None = None
    fatal: BaseException | None = None
    last_event: Event | None = None  # the root's end, which is published only once it is durable
    used_state: State | None = None  # made on first use
    quota: Quota | None = None  # the tenant's, for this attempt
    used_signals: Signals | None = None  # likewise
    is_sequential = True  # so far, no steps have run at once, and none has failed
    is_closing = False  # its dependencies are being closed, which a stop must not interrupt
    thread_grace = THREAD_GRACE  # seconds that a stop waits for a sync function
    _watcher: asyncio.Task[None] | None = None

    def __init__(
        self,
        environment: Environment,
        lease: Lease,
        request: RunRequest,
        records: list[Record],
        session: SessionView,
        *,
        task: asyncio.Task[Any],
        metadata: dict[str, Any] | None,
        dependencies: Mapping[str, Any],
        reader: Reader | None,
        has_followers: bool,
        on_root: Callable[[bool], None],
    ) -> None:
        self.environment, self.settings = environment, (settings := environment.settings)
        self.row, self.session, self.metadata, self.dependencies = lease.row, session, metadata, dependencies
        self.bounds, self.policy = {**settings.bounds, **request.limits}, request.on_error or settings.policy
        self.given = request.given
        self.task, self.loop, self.on_root = task, task.get_loop(), on_root
        self.reader, self.has_followers = reader, has_followers  # followers get their deltas through the store
        self.listeners = (reader.put, environment.publish) if reader else (environment.publish,)
        makers = (*plugins.installed, *settings.plugins)
        self.plugins: Sequence[plugins.Plugin] = [make() for make in makers] if makers else ()
        self.journal = Journal(lease, records, self.abort)
        self.recording = None if request.recording is None else Recording(request.recording, records)
        self.replay = NO_REPLAY
        self.roots: dict[Any, None] = {}  # the root's step, while it runs
        self.inbox = unread_messages(records) if records else []
        self.pending: dict[int, Request] = {}  # by the seq at which each was first asked
        self.errors: dict[int, RunError] = {}  # this attempt's contained failures, by the seq of their events
        self.done_once: dict[object, Any] = {}  # checks, dependency functions and toolsets' preparations
        self.generators: list[tuple[str, Any]] = []  # dependencies that have yielded, by name

    def begin_replay(self, crash_records: list[Record]) -> RecordedStep:
        for record in crash_records:
            self.journal.add(record)
            self.journal.seq = record.event.seq
        root = self.journal.index().root
        root.reopen_unhandled()
        self.replay = Replay(root, never_ends=any(plugin.replays_only for plugin in self.plugins))
        return root

    @property
    def stand_in(self) -> Model | None:
        """The model that a plugin puts in the place of all others."""
        return next((plugin.model for plugin in self.plugins if plugin.model), None) if self.plugins else None

    @property
    def state(self) -> State:
        if self.used_state is None:
            with _making_state:  # tools run in threads
                self.used_state = self.used_state or State(self.session.state, self.roots)
        return self.used_state

    @property
    def signals(self) -> Signals:
        self.used_signals = self.used_signals or Signals(self.environment.store, self.row.key, self.journal.records)
        return self.used_signals

    def write(self, record: Record, shown: Event | None = None, request: ModelRequest | None = None) -> Record:
        """Journal a record, and put its event in the stream. `shown` is the same event with live objects in it."""
        self.journal.add(record)
        if record.role == "public":
            event = shown or record.event
            for plugin in self.plugins:
                try:
                    plugin.observe(event, request)
                except Exception:
                    log.exception("An observer raised.")
            if type(event) in _ENDINGS and event.parent_run_id is None:
                self.last_event = event
            elif self.reader or self.environment.subscribers.current:
                event = shown or detached(event)
                for listener in self.listeners:
                    listener(event)
        return record

    async def commit(self) -> None:
        """Make the journal durable. Call it before any effect: if the journal cannot be written, the run stops here."""
        began = time.time()  # not the monotonic clock, which stands still while a machine is suspended
        if self.reader and self.reader.full:
            await self.reader.room()
        if not (journal := self.journal).push():
            await journal.commit()
        if journal.error:
            await self.halt(journal.error)
        if time.time() - began > _SLOW_COMMIT:
            await self._confirm_ownership()

    async def _confirm_ownership(self) -> None:
        """The process may have been frozen during the commit, and another may have taken the run meanwhile."""
        try:
            row = await self.environment.store.get(self.row.key)
        except StoreError as error:
            await self.halt(error)
        if row is None or (row.position, row.epoch) != (self.row.position, self.row.epoch):
            await self.halt(taken_over(self.row.run_id))

    def stop(self, how: Stop) -> None:
        if self.stopping is None:
            self.stopping = how
            if not self.is_closing:
                self.task.cancel()

    def abort(self, error: BaseException) -> None:
        """Fail the run in a way that neither `on_error` nor users' code can contain."""
        if self.stopping is None:
            self.fatal = error
            self.stop("failed")

    async def halt(self, error: BaseException) -> NoReturn:
        """`abort`, from inside a step."""
        self.abort(error)
        await asyncio.sleep(0)  # the cancel arrives here, and not later in the middle of the clean-up
        raise asyncio.CancelledError

    async def halt_on_mismatch(self, recorded: RecordedStep, problem: str | None = None) -> NoReturn:
        await self.halt(mismatch(self.row.run_id, recorded, problem))

    def skip(self, recorded: RecordedStep) -> None:
        """Pass over a step that ended in an earlier attempt, and apply what it wrote to the state."""
        self.replay.visit(recorded)
        if writes := list(recorded.writes()):
            self.state.replay(writes)

    def seconds_to_catch_up(self) -> float:
        """How long a replay's own code may be busy between steps: it may repeat any wait of an earlier attempt."""
        return 2 * self.journal.index().longest_attempt if self.replay.active else 0.0

    def watch(self) -> None:
        """A step has begun to wait, so look out for the moment when all of them do."""
        if self._watcher is None:
            self._watcher = self.loop.create_task(self._stop_when_idle())

    async def _stop_when_idle(self) -> None:
        while self.replay.active or self.pending:
            await until_idle(self.roots, self.seconds_to_catch_up, lambda: self.journal.seq + self.replay.visits)
            if missed := self.replay.first_missed():
                return self.abort(mismatch(self.row.run_id, missed))
            if self.replay.never_ends:
                return self.stop("abandoned")
            if self.pending:
                return self.stop("paused")
        self._watcher = None

    def unwatch(self) -> None:
        if self._watcher and not (self.replay.active or self.pending):
            self._watcher.cancel()
            self._watcher = None

    def close(self) -> None:
        self.stopping, self.replay = self.stopping or "ended", NO_REPLAY
        self.pending.clear()
        self.unwatch()
