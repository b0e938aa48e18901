"""A session runs one run at a time. This gets a run its turn, and deals with any run that is in the way."""

import contextlib
from typing import Any

from retinue.core.context import current_step
from retinue.core.errors import BusyError, ConfigError, NotFoundError, ReplayError
from retinue.core.events import RunPausedEvent
from retinue.core.pauses import Request
from retinue.engine.execution.execution import Environment
from retinue.engine.execution.settings import Runnable, Settings, names_of
from retinue.engine.format.conversation import opening
from retinue.engine.format.inputs import read_input
from retinue.engine.format.records import RunRequest, read_outcome, read_request
from retinue.engine.reading.following import is_active, mailbox, poll_seconds
from retinue.engine.reading.reader import RunReader
from retinue.engine.service.attempt import Attempt
from retinue.engine.service.cancelling import after_close
from retinue.engine.service.endings import close_run, give_back, holding
from retinue.stores.base import Ending, Lease, RunRow, SessionRow, session_topic


def check_can_resume(member: Runnable[Any], settings: Settings, attempt: Attempt, row: RunRow) -> RunRequest:
    """The run's request, if the run is this member's and the attempt has the dependencies that it had."""
    request = read_request(row.request)
    if row.member not in names_of(member) or request.kind != member.kind:
        raise ReplayError(
            f"The run {row.run_id!r} belongs to the {request.kind} {row.member!r}, "
            f"not to the {member.kind} {member.name!r}."
        )
    have = {*attempt.dependencies, *settings.dependencies}
    if missing := [name for name in request.dependencies if name not in have]:
        raise ConfigError(
            f"The run {row.run_id!r} was given the dependencies {', '.join(map(repr, missing))}. "
            "They are never stored, so pass them again in dependencies=."
        )
    return request


def question_of(row: RunRow) -> Request | None:
    """The question that a session's next message would answer: the only thing that its run asks of a person."""
    asked = [r for r in read_outcome(row.outcome).pending if r.is_for_person] if row.status == "paused" else []
    return asked[0] if [request.kind for request in asked] == ["question"] else None


class _LostRace(Exception):
    """Someone else got to the run first."""


class Turns:
    def __init__(self, member: Runnable[Any], environment: Environment, reader: RunReader) -> None:
        self._member, self._environment, self._reader = member, environment, reader

    async def take(
        self, attempt: Attempt, lease: Lease, request: RunRequest, *, wait: bool, managed: bool
    ) -> SessionRow | Lease | None:
        """The session; or the lease on the run whose question this message answers; or None if it stopped waiting.

        `managed` says that a server or a worker will take up a run whose owner has died.
        """
        with mailbox(self._reader.store, session_topic(lease.row.session_key)) as box:
            attempt.wake = lambda: box([])
            while not attempt.stop_as:
                other = await lease.take_turn()
                if isinstance(other, SessionRow):
                    return other
                if not other.alive and not (is_active(other) and managed):
                    with contextlib.suppress(_LostRace):
                        if answered := await self._answer_or_close(attempt, other, request):
                            return answered
                    continue
                caller = current_step.get()
                if caller and caller.execution.row.key == other.key and not attempt.background:
                    raise BusyError(
                        f"The run {other.run_id!r} would wait for its own session. Use ctx.call, or another session."
                    )
                if not wait:
                    return None
                attempt.accept()
                await box.wait(poll_seconds(other.key, self._reader.running_here))
        return None

    async def _answer_or_close(self, attempt: Attempt, other: RunRow, request: RunRequest) -> Lease | None:
        """For a run in the way that nobody is running: its lease if the message answers it. Otherwise it is closed."""
        answers = self._is_reply(attempt, other, request)
        try:
            lease = await self._reader.store.claim(other.key, status="running" if answers else None)
        except (BusyError, NotFoundError):
            raise _LostRace from None
        if lease.row.epoch != other.epoch + 1:
            await give_back(lease)
            raise _LostRace
        if answers:
            return lease
        async with holding(lease):
            last = [r.event for r in await self._reader.records(lease.row)][-1:] if other.status == "running" else []
        if last and isinstance(last[0], RunPausedEvent) and last[0].parent_run_id is None:
            await lease.release(Ending(status="paused"))  # a resume died before it stored anything
            raise _LostRace
        await close_run(self._reader, lease, self._environment.publish)
        await after_close(self._member, self._environment.settings, self._reader, lease.row)
        return None

    def _is_reply(self, attempt: Attempt, other: RunRow, request: RunRequest) -> bool:
        """Whether a new message answers the other run's question. Raises if it can neither answer nor replace it."""
        member, pending = self._member, read_outcome(other.outcome).pending if other.status == "paused" else []
        if question_of(other) and other.member in names_of(member) and request.may_reply and not request.supersede:
            check_can_resume(member, self._environment.settings, attempt, other)
            if opening(request.input, request.shape)[-1].files:
                raise ConfigError(
                    f"The session's run {other.run_id!r} is waiting for a reply, which cannot carry files. "
                    "Send text alone, or pass supersede=True to close that run."
                )
            return True
        if not request.supersede and (pending or is_active(other)):
            what = (
                ", ".join(f"{r.kind} {r.id}" if r.is_for_person else r.describe_wait() for r in pending[:5])
                or "a server or worker to take it up"
            )
            raise BusyError(
                f"The session's run {other.run_id!r} is waiting for {what}. "
                "Resume it, or pass supersede=True to close it."
            )
        if member.input_type is not None:
            read_input(request.input, request.shape, member)  # a message that will be refused must close nothing
        return False
