"""One attempt at a tree, in a task of its own, from its lease to the ending that gives the lease up."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from retinue.core import events as e
from retinue.core.errors import BusyError, ReplayError, RetinueError, RunError
from retinue.core.jsonio import dumps, loads
from retinue.core.values import copy_json
from retinue.engine.activity import attempt
from retinue.engine.endings import after_crash, committed_state, ending_of
from retinue.engine.records import Decoder, Record, RunRequest
from retinue.engine.result import RunResult
from retinue.engine.scope import Scope
from retinue.engine.sessions import RECEIVED, SessionView, unread
from retinue.engine.tasks import call_from_thread, wait_out, wake_after
from retinue.engine.tree import Reader, Stop, Tree, log
from retinue.stores.base import LOST, Lease, Status, taken_over

if TYPE_CHECKING:
    from retinue.engine.host import Host

_STATUS: dict[Stop | None, Status] = {
    "paused": "paused",
    "cancelled": "cancelled",
    "abandoned": "running",
    "failed": "failed",
}


class Attempt:
    """`cancel`, `abandon` and `send` may be called from any thread, and before `begin`."""

    task: asyncio.Task[None] | None = None
    reader: Reader | None = None
    background = False
    stop_as: Stop | None = None
    result: RunResult[Any] | None = None
    error: BaseException | None = None
    metadata: dict[str, Any] | None = None
    accepted: asyncio.Event | None = None  # of a background run: it is durable, or it was refused
    wake: Callable[[], object] | None = None  # ends a wait for the session
    was_accepted = False
    _tree: Tree | None = None
    _open = True  # to messages

    def __init__(
        self,
        host: "Host",
        run_id: str,
        work: Callable[["Attempt"], Awaitable[RunResult[Any]]],
        dependencies: Mapping[str, Any],
    ) -> None:
        self.host, self.run_id, self.dependencies, self._work = host, run_id, dependencies, work
        self._sent: list[tuple[str, str]] = []
        self._lock = threading.Lock()

    def begin(self) -> asyncio.Task[None]:
        if self.task is None:
            self.task = asyncio.get_running_loop().create_task(self._run())
            self.host.attempts.add(self)
        return self.task

    async def _run(self) -> None:
        try:
            await self.host.open()
            self.result = await self._work(self)
        except BaseException as error:
            self.error = error
            if self.was_accepted:
                log.warning("The run %s ended: %s", self.run_id, error)
        finally:
            self._open, self._tree, self.wake = False, None, None
            self.host.attempts.discard(self)
            if self.accepted:
                self.accepted.set()
            if self.host.one_off:
                await self.host.release()

    def accept(self) -> None:
        if self.accepted:
            self.was_accepted = True
            self.accepted.set()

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

    def abandon(self) -> None:
        """Stop, and leave the run to be resumed."""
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
        if self._tree and self.stop_as:
            self._tree.stop(self.stop_as)
        elif self.wake:
            self.wake()

    def send(self, text: str, signal: str | None = None) -> None:
        with self._lock:
            if not self._open:
                raise BusyError(f"The run {self.run_id!r} has ended. Send the message as a new run.")
            self._sent.append((signal or os.urandom(8).hex(), text))
        self._on_loop(self._receive)

    def _receive(self) -> None:
        while (tree := self._tree) and tree.root.started and self._sent:
            signal, text = self._sent.pop(0)
            tree.inbox.append((signal, text))
            event = tree.root.event(e.StepCompletedEvent, RECEIVED + signal, name=signal, result=text)
            tree.root.write(Record(event, "private"))

    def _on_root(self, ending: bool) -> None:
        if ending:
            with self._lock:
                self._open = False
        self._receive()

    def listen(self, lease: Lease) -> None:
        def on_signal(data: bytes) -> None:
            if data == LOST:
                return self._on_loop(self._lose)
            kind, *details = loads(data)
            if kind == "cancel":
                self.cancel()
            elif details[0] == lease.row.epoch:  # the sender of an older one was told that it did not arrive
                with contextlib.suppress(BusyError):
                    self.send(details[2], details[1])

        lease.listen(on_signal)

    def _lose(self) -> None:
        if self._tree:
            self._tree.abort(taken_over(self._tree.row.run_id))

    def publish(self, event: e.Event) -> None:
        self.host.subscribers.put(event)
        if self.reader:
            self.reader.put(event)

    async def execute(
        self, lease: Lease, request: RunRequest, records: list[Record], session: SessionView
    ) -> RunResult[Any]:
        tree = self._plant(lease, request, records, session)
        failure: RunError | None = None
        status: Status = "completed"
        try:
            await attempt(tree.root, partial(Scope.execute, data=request.input, shape=request.shape))
        except RunError as error:
            failure, status = error, "failed"
        except asyncio.CancelledError:
            status = _STATUS[tree.stopping]
        tree.close()
        if tree.task.cancelling():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0)  # a cancel that is still on its way must not hit the ending
        try:
            return await self._end(tree, lease, request, session, status, failure)
        finally:
            tree.dismantle()

    def _plant(self, lease: Lease, request: RunRequest, records: list[Record], session: SessionView) -> Tree:
        host, row, member = self.host, lease.row, self.host.require_member()
        metadata = self.metadata if self.metadata is not None or row.metadata == b"null" else Decoder(row).metadata
        self._tree = tree = Tree(lease, records, host.settings, metadata)
        tree.task, tree.dependencies, tree.on_root = self.begin(), self.dependencies, self._on_root
        tree.bounds, tree.policy = {**host.settings.bounds, **request.limits}, request.on_error or host.settings.policy
        tree.history, tree.base_state, tree.holders = session.conversation, session.state, session.holders
        tree.store = host.store
        tree.reader, tree.live = self.reader, self.background
        tree.listeners = [self.reader.put, host.subscribers.put] if self.reader else [host.subscribers.put]
        past = None
        if records:
            for record in after_crash(records, tree.journal.index()):
                tree.journal.add(record)
                tree.journal.seq = record.event.seq
            past = tree.journal.index().root
            tree.visit(past, enters=True)
            tree.inbox.extend(unread(records))
        tree.root = Scope(member, None, tree, None, None, "", past)
        return tree

    async def _end(
        self,
        tree: Tree,
        lease: Lease,
        request: RunRequest,
        session: SessionView,
        status: Status,
        failure: RunError | None,
    ) -> RunResult[Any]:
        journal, row = tree.journal, lease.row
        if status != "completed":
            state = committed_state(session.state, journal.index())
        else:
            state = copy_json(tree.made_state.root["state"]) if tree.made_state else session.state
        ending, outcome = ending_of(
            row, journal.records, status, session, state, close=status in ("completed", "cancelled")
        )
        if isinstance(tree.fatal, ReplayError) and row.status == "paused" and not self.background:
            ending.status, ending.outcome = "paused", None  # with the right code, it goes on as if nothing had happened
        if tree.inbox and ending.close:
            log.warning("The run %s ended before an agent could read %d sent message(s).", row.run_id, len(tree.inbox))
        ending.entries, ending.request = journal.take(), dumps(request) if row.epoch > 1 else None
        last = tree.last_event
        try:
            if journal.error:  # it has a hole, so nothing more may be added
                ending = replace(ending, status="running", entries=(), outcome=None, close=False)
            await lease.release(ending)
            if ending.close:
                self.host.sessions.add_turn(session, row, journal.records, ending.turn)
        except RetinueError as error:
            tree.fatal = journal.error or error
        tree.fatal = tree.fatal or journal.error
        if last and tree.fatal and not isinstance(last, e.RunFailedEvent) and isinstance(tree.fatal, Exception):
            last = tree.root.fatal_event(tree.fatal)
        if last:
            self.publish(last)
        if tree.fatal:
            raise tree.fatal
        contained = (
            [r.event.seq for r in journal.records if type(r.event) is e.FailureContainedEvent] if tree.errors else []
        )
        raised = {position: tree.errors[seq] for position, seq in enumerate(contained) if seq in tree.errors}
        if failure:
            raised[-1] = failure
        ended = replace(row, status=status, alive=False, updated=last.time if last else row.updated)
        return RunResult(ended, outcome, copy_json(state), tree.root.member.output_type, raised)
