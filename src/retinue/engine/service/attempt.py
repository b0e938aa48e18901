"""One attempt at a run, in a task of its own. It ends when the run completes, fails, pauses or is stopped."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from retinue.core import events as e
from retinue.core.errors import BusyError, ReplayError, RetinueError, RunError
from retinue.core.failures import failure_of
from retinue.core.jsonio import dumps, loads
from retinue.core.log import log
from retinue.core.values import copy_json
from retinue.engine.execution.execution import Environment, Execution, Reader, Stop
from retinue.engine.execution.settings import Runnable
from retinue.engine.execution.state_events import StateEvents
from retinue.engine.format import keys
from retinue.engine.format.given import has_frontend
from retinue.engine.format.history import SessionView
from retinue.engine.format.records import Decoder, Record, RunRequest
from retinue.engine.format.writes import Write
from retinue.engine.reading.result import RunResult
from retinue.engine.reading.sessions import Sessions
from retinue.engine.service.endings import WAKE_TOPIC, after_crash, ending_of, waits_of
from retinue.engine.steps.frame import RunFrame
from retinue.engine.steps.member_run import execute_run
from retinue.engine.steps.perform import run_ending, run_once
from retinue.engine.steps.step import Step
from retinue.engine.tasks import THREAD_GRACE, call_from_thread, wait_out, wake_after
from retinue.stores.base import LOST, Lease, Status, taken_over

_STATUS: dict[Stop | None, Status] = {
    "paused": "paused",
    "cancelled": "cancelled",
    "abandoned": "running",
    "failed": "failed",
}


class Attempt:
    """`work` gets the run's lease and then calls `execute`. While it goes on, the attempt is in the set `in_flight`.

    `cancel`, `abandon` and `send` may be called from any thread, and before `begin`.
    """

    task: asyncio.Task[None] | None = None
    result: RunResult[Any] | None = None
    error: BaseException | None = None
    reader: Reader | None = None  # of a stream
    stop_as: Stop | None = None
    wake: Callable[[], object] | None = None  # ends a wait that comes before the execution
    metadata: dict[str, Any] | None = None  # of a new run, which spares reading it back
    given: Sequence[Write] = ()  # the `state=` and `frontend=` that go with its answers
    guard: Callable[[str], Coroutine[Any, Any, str]] | None = (
        None  # passes a message through the `before_message` hooks
    )
    is_reply_checked = False  # those hooks have seen its input, which is the reply to a question
    was_accepted = False
    mail_seen = 0  # the number of the last piece of mail whose answers are in the journal
    _root: Step | None = None
    _state_events: StateEvents | None = None
    _takes_messages = True

    def __init__(
        self,
        run_id: str,
        work: Callable[["Attempt"], Awaitable[RunResult[Any]]],
        dependencies: Mapping[str, Any],
        *,
        environment: Environment,
        in_flight: set["Attempt"],
        background: bool = False,
        clean_up: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.run_id, self.dependencies, self.background = run_id, dependencies, background
        self._work, self._environment, self._in_flight, self._clean_up = work, environment, in_flight, clean_up
        self._answered: asyncio.Event | None = None
        self._sent: list[tuple[str, str]] = []
        self._early: list[str] | None = []  # messages that were sent before `guard` was known
        self._lock = threading.Lock()

    def begin(self) -> asyncio.Task[None]:
        if self.task is None:
            self.task = asyncio.get_running_loop().create_task(self._run())
            self._in_flight.add(self)
        return self.task

    async def _run(self) -> None:
        try:
            self.result = await self._work(self)
        except BaseException as error:
            self.error = error
            if self.was_accepted:
                log.warning("The run %s ended: %s", self.run_id, error)
        finally:
            self._takes_messages, self._root, self.wake = False, None, None
            self._in_flight.discard(self)
            if self._answered:
                self._answered.set()
            if self._clean_up:
                await self._clean_up()

    @property
    def has_caller(self) -> bool:
        """Whether someone is still waiting for it, who can be told of an error."""
        return not self.background or (self._answered is not None and not self.was_accepted)

    def accept(self) -> None:
        """The run is stored and will go ahead, so the caller of a background run can return."""
        if self._answered:
            self.was_accepted = True
            self._answered.set()

    async def until_accepted(self) -> None:
        """Begin a background run. Raises the error if it is refused."""
        self._answered = asyncio.Event()
        self.begin()
        await self._answered.wait()
        if self.error and not self.was_accepted:
            raise self.error

    def outcome(self) -> RunResult[Any]:
        if self.error or self.result is None:
            raise self.error or asyncio.CancelledError
        if self.result.error:
            raise self.result.error
        return self.result

    async def wait(self) -> RunResult[Any]:
        """Cancelling the caller cancels a foreground run, and waits until that is recorded."""
        task = self.begin()
        try:
            await wake_after(task)
        except asyncio.CancelledError:
            if not self.background:
                self.cancel()
                await wait_out([task])
            raise
        return self.outcome()

    def cancel(self) -> None:
        self._stop("cancelled")

    @property
    def is_queued(self) -> bool:
        return self.was_accepted and self.wake is not None and self._root is None

    def abandon(self, thread_grace: float = THREAD_GRACE) -> None:
        """Stop, and leave the run to be resumed."""
        if root := self._root:
            root.execution.thread_grace = thread_grace
        self._stop("abandoned")

    def _stop(self, how: Stop) -> None:
        self.stop_as = self.stop_as or how
        self._on_loop(self._apply_stop)

    def _on_loop(self, function: Callable[[], None]) -> None:
        if self.task and asyncio._get_running_loop() is self.task.get_loop():
            function()
        elif self.task:
            call_from_thread(self.task.get_loop(), function)

    def _apply_stop(self) -> None:
        if self._root and self.stop_as:
            self._root.execution.stop(self.stop_as)
        elif self.wake:
            self.wake()

    def send(self, text: str, id: str | None = None) -> None:
        with self._lock:
            if not self._takes_messages:
                raise BusyError(f"The run {self.run_id!r} has ended. Send the message as a new run.")
            self._sent.append((id or os.urandom(8).hex(), text))
        self._on_loop(self._journal_messages)

    def send_early(self, text: str) -> bool:
        """Keep a message for `screen_early_messages`. False if it is too late for that, as `guard` is known."""
        with self._lock:
            if self._early is None or not self._takes_messages:
                return False
            self._early.append(text)
            return True

    async def screen_early_messages(self) -> None:
        """Call it once `guard` is set, if there is to be one."""
        while True:
            with self._lock:
                if not self._early:
                    self._early = None
                    return
                text = self._early.pop(0)
            await self._send_if_allowed(text)

    def _journal_messages(self) -> None:
        while (root := self._root) and root.started and self._sent:
            id, text = self._sent.pop(0)
            root.execution.inbox.append((id, text))
            root.execution.write(Record(root.event(e.MessageReceivedEvent, keys.RECEIVED + id, text=text)))

    def _on_root(self, ending: bool) -> None:
        if ending:
            with self._lock:
                self._takes_messages = False
        if self._sent:
            self._journal_messages()

    def listen(self, lease: Lease) -> None:
        """Take the cancels and messages that other processes leave in the store."""

        def on_signal(data: bytes) -> None:
            if data == LOST:
                return self._on_loop(self._lose)
            kind, *details = loads(data)
            if kind == "cancel":
                self.cancel()
            elif kind == "mail":
                self._on_loop(self._notice_mail)
            elif details[0] == lease.row.epoch:  # the sender of an older one was told that it did not arrive
                if kind == "unchecked" and self.guard and self.task:
                    asyncio.run_coroutine_threadsafe(
                        self._send_if_allowed(details[2], details[1]), self.task.get_loop()
                    )
                    return
                with contextlib.suppress(BusyError):
                    self.send(details[2], details[1])

        lease.listen(on_signal)

    async def _send_if_allowed(self, text: str, id: str | None = None) -> None:
        """For a message whose sender could not run the hooks."""
        try:
            self.send(await self.guard(text) if self.guard else text, id)
        except RetinueError as error:
            log.warning("The run %s did not take a message. %s", self.run_id, error)

    def _notice_mail(self) -> None:
        if self._root and (signals := self._root.execution.used_signals):
            signals.notify()

    def _lose(self) -> None:
        if self._root:
            self._root.execution.abort(taken_over(self.run_id))

    def publish(self, event: e.Event) -> None:
        self._environment.publish(event)
        if self.reader:
            self.reader.put(event)

    async def execute(
        self,
        member: Runnable[Any],
        lease: Lease,
        request: RunRequest,
        records: list[Record],
        session: SessionView,
        sessions: Sessions,
    ) -> RunResult[Any]:
        """Run the root's step, commit its ending, and give the lease up."""
        row, task = lease.row, self.begin()
        execution = Execution(
            self._environment,
            lease,
            request,
            records,
            session,
            task=task,
            metadata=self.metadata if self.metadata is not None or row.metadata == b"null" else Decoder(row).metadata,
            dependencies=self.dependencies,
            reader=self.reader,
            has_followers=self.background,
            on_root=self._on_root,
        )
        recorded = execution.begin_replay(after_crash(records, execution.journal.index())) if records else None
        root = self._root = Step(execution, RunFrame(execution, member, None, None, "", recorded), None, "", recorded)
        if request.given and has_frontend(request.given):
            self._state_events = StateEvents(execution, root.frame.place)
        failure: RunError | None = None
        status: Status = "completed"
        try:
            await run_once(root, partial(execute_run, data=request.input, shape=request.shape))
        except RunError as error:
            failure, status = error, "failed"
        except asyncio.CancelledError:
            status = _STATUS[execution.stopping]
        execution.close()
        if task.cancelling():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0)  # a cancel that is still on its way must not hit the ending
        try:
            return await self._end(root, lease, request, sessions, status, failure)
        finally:
            execution.journal.close()  # it calls back to the execution, and that cycle would wait for the collector

    async def _end(
        self,
        root: Step,
        lease: Lease,
        request: RunRequest,
        sessions: Sessions,
        status: Status,
        failure: RunError | None,
    ) -> RunResult[Any]:
        execution, row = root.execution, lease.row
        journal, session = execution.journal, execution.session
        if status == "paused" and self._state_events and self._state_events.latest is not None:
            state = self._state_events.latest  # a frontend goes on showing what a waiting workflow has written
        elif status != "completed":
            state = journal.index().committed_state(session.state)
        else:
            state = copy_json(execution.used_state.root["state"]) if execution.used_state else session.state
        ending, outcome = ending_of(
            row, journal.records, status, session, state, close=status in ("completed", "cancelled")
        )
        if status == "paused":
            ending.waits = waits_of(outcome.pending, self.mail_seen)
        if isinstance(execution.fatal, ReplayError) and row.status == "paused" and not self.background:
            ending.status, ending.outcome = "paused", None  # with the right code, it goes on as if nothing had happened
        if (unread := len(execution.inbox)) and ending.close:
            log.warning("The run %s ended before an agent could read %d sent message(s).", row.run_id, unread)
        ending.entries, ending.request = journal.take(), dumps(request) if row.epoch > 1 else None
        last, fatal = execution.last_event, execution.fatal or journal.error
        try:
            if journal.error:  # it has a hole, so nothing more may be added
                ending = replace(ending, status="running", entries=(), outcome=None, close=False)
            await lease.release(ending)
            if ending.waits:
                self._environment.store.hub.publish(WAKE_TOPIC, [])
            if ending.close:
                sessions.add_turn(session, row, journal.records, ending.turn)
        except RetinueError as error:
            fatal = journal.error or error
        fatal = fatal or journal.error
        if last and isinstance(fatal, Exception) and not isinstance(last, e.RunFailedEvent):
            last = run_ending(root, e.RunFailedEvent, error=failure_of(root.to_run_error(fatal)))
        if last:
            self.publish(last)
        if fatal:
            raise fatal
        raised = (_contained_errors(execution) if execution.errors else {}) | ({-1: failure} if failure else {})
        ended = replace(
            row, status=status, alive=False, closed=ending.close, updated=last.time if last else row.updated
        )
        return RunResult(ended, outcome, copy_json(state), root.frame.member.output_type, raised)


def _contained_errors(execution: Execution) -> dict[int, RunError]:
    """The exceptions that this attempt contained, by their position among all that the run has contained."""
    seqs = [record.event.seq for record in execution.journal.records if type(record.event) is e.FailureContainedEvent]
    return {position: execution.errors[seq] for position, seq in enumerate(seqs) if seq in execution.errors}
