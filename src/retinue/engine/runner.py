"""`Runner`: the public calls, each with a sync form and an async one. Their work is done in the modules below."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, Unpack, cast, get_args, overload

from retinue.core.blocking import block_on, blocking, iterate
from retinue.core.callers import Caller
from retinue.core.context import Callee, Output
from retinue.core.errors import ConfigError, suggestion
from retinue.core.events import Event
from retinue.core.hooks import HookChain, Hooks, as_hooks
from retinue.core.limits import Action, ErrorPolicy, Limits, as_policy, given
from retinue.core.messages import Message
from retinue.core.quotas import Quota, QuotaRule
from retinue.core.readonly import read_only_metadata
from retinue.core.recorded import RecordedCall
from retinue.core.usage import NO_USAGE, Usage
from retinue.engine.calls import forked_run, in_background, new_row, new_run, resumed_run
from retinue.engine.execution.plugins import Workers
from retinue.engine.execution.settings import Models, Settings, is_member
from retinue.engine.options import (
    AttemptOptions,
    ForkOptions,
    OneOffOptions,
    ResumeOptions,
    RunOptions,
    ScheduleOptions,
    UsageOptions,
    as_caller,
    as_dependencies,
    as_feedback,
    as_id,
    as_message,
    as_score,
    as_signal_name,
    refuse_unknown,
)
from retinue.engine.reading.inbox import inbox_of
from retinue.engine.reading.result import RunResult, RunStatus
from retinue.engine.reading.scope import scope_of
from retinue.engine.service.attempt import Attempt
from retinue.engine.service.service import RunService
from retinue.engine.service.subscribers import MAX_BACKLOG
from retinue.engine.streams import AsyncStream, Stream
from retinue.models.choice import ModelChoice, as_model_choice
from retinue.stores.base import RunFilter
from retinue.stores.memory import MemoryStore
from retinue.stores.open import Database, open_store

if TYPE_CHECKING:
    from retinue.engine.service.open_runs import BrokenRun
    from retinue.engine.service.schedules import Schedule
    from retinue.stores.retrieval.memories import StoredMemory

Later = Coroutine[Any, Any, RunResult[Output]]

_NOT_GIVEN: Any = object()  # not None, so that an id that is None by mistake cannot erase a whole user


class Runner(Generic[Output]):
    """Runs a member, and keeps its runs and sessions in `db`: a SQLite path, a postgresql:// URL, or else memory.

    It serves any number of threads and event loops. With no member it can only inspect and manage. A call finds only
    the runs and sessions of its `tenant`, or with none those that have none. With a `user_id` it finds only that user's
    among them, and without one the caller is trusted. `quota` is a `Quota`, or a function from a tenant to one.
    """

    def __init__(
        self,
        member: Callee[Output] | None = None,
        *,
        db: Database = None,
        model: ModelChoice | None = None,
        dependencies: Mapping[str, Any] | None = None,
        hooks: Iterable[Hooks] = (),
        limits: Limits | None = None,
        on_error: Action | ErrorPolicy | None = None,
        in_doubt: Literal["pause", "report"] = "pause",
        workers: Workers | None = None,
        quota: QuotaRule | None = None,
    ) -> None:
        if member is not None and not is_member(member):
            raise ConfigError(f"Runner takes a member, not {member!r}. To make a function one, use @workflow.")
        if in_doubt not in ("pause", "report"):
            raise ConfigError(f"in_doubt={in_doubt!r} is not known.{suggestion(str(in_doubt), ['pause', 'report'])}")
        if not (isinstance(quota, Quota | None) or callable(quota)):
            raise ConfigError(f"quota= takes Quota(...), or a function from a tenant to one, not {quota!r:.40}.")
        store = open_store(db)
        if workers is not None and isinstance(store, MemoryStore):
            raise ConfigError("workers= needs a db= that the workers share.")
        settings = Settings(
            models=Models(),
            model=as_model_choice(model, "Runner"),
            hooks=HookChain(as_hooks(hooks)),
            dependencies=as_dependencies(dependencies),
            bounds=given(limits),
            policy=as_policy(on_error),
            in_doubt=in_doubt,
            quota=quota,
        )
        self._service = RunService(member, settings, store, workers)

    @property
    def member(self) -> Any:
        """The member that it runs, or None."""
        return self._service.member

    @overload
    def run(
        self, input: object, *, stream: Literal[False] = False, **options: Unpack[RunOptions]
    ) -> RunResult[Output]: ...
    @overload
    def run(self, input: object, *, stream: Literal[True], **options: Unpack[RunOptions]) -> Stream[Output]: ...
    def run(self, input: object, *, stream: bool = False, **options: Unpack[RunOptions]) -> Any:
        """Run the member until it completes or pauses. Raises RunError if it fails."""
        return _sync(new_run(self._service, input, options), stream, options)

    @overload
    def run_async(
        self, input: object, *, stream: Literal[False] = False, **options: Unpack[RunOptions]
    ) -> Later[Output]: ...
    @overload
    def run_async(
        self, input: object, *, stream: Literal[True], **options: Unpack[RunOptions]
    ) -> AsyncStream[Output]: ...
    def run_async(self, input: object, *, stream: bool = False, **options: Unpack[RunOptions]) -> Any:
        """`run`, to `await`, or with `stream=True` to `async for`."""
        return _async(new_run(self._service, input, options), stream, options)

    def start(self, input: object, **options: Unpack[RunOptions]) -> RunResult[Output]:
        """Begin a run in the background, and return as soon as it is stored."""
        return block_on(self.start_async(input, **options))

    def start_async(self, input: object, **options: Unpack[RunOptions]) -> Later[Output]:
        """`start`, to `await`."""
        return in_background(self._service, new_run(self._service, input, options, background=True), options)

    @overload
    def resume(
        self, run_id: str, *, stream: Literal[False] = False, background: bool = False, **options: Unpack[ResumeOptions]
    ) -> RunResult[Output]: ...
    @overload
    def resume(self, run_id: str, *, stream: Literal[True], **options: Unpack[ResumeOptions]) -> Stream[Output]: ...
    def resume(
        self, run_id: str, *, stream: bool = False, background: bool = False, **options: Unpack[ResumeOptions]
    ) -> Any:
        """Go on with a paused, failed or interrupted run. With `background`, return once the answers are stored.

        With `by`, it acts in that caller's tenant, and raises ForbiddenError for an answer that is not theirs to give.
        """
        attempt = resumed_run(self._service, run_id, options, background)
        return (
            block_on(in_background(self._service, attempt, options, stream))
            if background
            else _sync(attempt, stream, options)
        )

    @overload
    def resume_async(
        self, run_id: str, *, stream: Literal[False] = False, background: bool = False, **options: Unpack[ResumeOptions]
    ) -> Later[Output]: ...
    @overload
    def resume_async(
        self, run_id: str, *, stream: Literal[True], **options: Unpack[ResumeOptions]
    ) -> AsyncStream[Output]: ...
    def resume_async(
        self, run_id: str, *, stream: bool = False, background: bool = False, **options: Unpack[ResumeOptions]
    ) -> Any:
        """`resume`, to `await`, or with `stream=True` to `async for`."""
        attempt = resumed_run(self._service, run_id, options, background)
        return (
            in_background(self._service, attempt, options, stream) if background else _async(attempt, stream, options)
        )

    @overload
    def fork(
        self, run_id: str, *, at: int, stream: Literal[False] = False, **options: Unpack[ForkOptions]
    ) -> RunResult[Output]: ...
    @overload
    def fork(
        self, run_id: str, *, at: int, stream: Literal[True], **options: Unpack[ForkOptions]
    ) -> Stream[Output]: ...
    def fork(self, run_id: str, *, at: int, stream: bool = False, **options: Unpack[ForkOptions]) -> Any:
        """Start a new run, outside any session, that keeps another's steps up to and including the event `at`.

        With `tools="recorded"` no tool runs: each call gets the result that the original had for those arguments, and
        any other call pauses for an `Outcome`. A fork of such a run is the same, unless `tools="live"`.
        """
        return _sync(forked_run(self._service, run_id, at, options), stream, options)

    @overload
    def fork_async(
        self, run_id: str, *, at: int, stream: Literal[False] = False, **options: Unpack[ForkOptions]
    ) -> Later[Output]: ...
    @overload
    def fork_async(
        self, run_id: str, *, at: int, stream: Literal[True], **options: Unpack[ForkOptions]
    ) -> AsyncStream[Output]: ...
    def fork_async(self, run_id: str, *, at: int, stream: bool = False, **options: Unpack[ForkOptions]) -> Any:
        """`fork`, to `await`, or with `stream=True` to `async for`."""
        return _async(forked_run(self._service, run_id, at, options), stream, options)

    async def get_async(
        self, run_id: str, *, tenant: str | None = None, user_id: str | None = None
    ) -> RunResult[Output]:
        """A run as it stands. A failed one is returned, with its `error`, and not raised."""
        return await self._service.reader.get(run_id, scope_of(tenant, user_id))

    async def wait_async(
        self, run_id: str, *, tenant: str | None = None, user_id: str | None = None
    ) -> RunResult[Output]:
        """`get`, once the run is no longer queued or running."""
        return await self._service.reader.wait(run_id, scope_of(tenant, user_id))

    async def runs_async(
        self,
        *,
        tenant: str | None = None,
        all_tenants: bool = False,
        user_id: str | None = None,
        session_id: str | None = None,
        status: RunStatus | None = None,
        member: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        search: str | None = None,
        has_feedback: bool | None = None,
        min_score: float | None = None,
        max_score: float | None = None,
        trial: str | None = None,
        before: str | RunResult[Any] | None = None,
        limit: int = 50,
    ) -> list[RunResult[Any]]:
        """Runs, newest first. For the next page, pass the last one, or its id, as `before`.

        `search` finds text in a run's id or input, in any letter case. The scores are those of `feedback`. The trials
        of evaluations are left out, but for those of the one that `trial` names.
        """
        reader, scope = self._service.reader, scope_of(tenant, user_id, all_tenants=all_tenants)
        if not isinstance(search, str | None):
            raise ConfigError(f"search= takes text, not {search!r:.40}.")
        if not isinstance(member, str | None):
            raise ConfigError(f"member= takes a member's name, not {member!r:.40}.")
        if status is not None and status not in get_args(RunStatus):
            raise ConfigError(f"{status!r} is not a status.{suggestion(str(status), get_args(RunStatus))}")
        where = RunFilter(
            tenant=scope.tenant,
            all_tenants=all_tenants,
            user_id=scope.user_id,
            text=search or None,
            has_feedback=None if has_feedback is None else bool(has_feedback),
            min_score=as_score("min_score", min_score),
            max_score=as_score("max_score", max_score),
            trial=as_id("trial", trial),
            session_id=as_id("session_id", session_id),
            member=member,
            metadata=read_only_metadata(metadata),
            before=None if before is None else await reader.position_of(before, scope, all_tenants=all_tenants),
        )
        return await reader.runs(where, status, limit)

    async def inbox_async(
        self, caller: Caller, *, before: str | RunResult[Any] | None = None, limit: int = 50
    ) -> list[RunResult[Any]]:
        """The paused runs with a request that the caller may answer, newest first. They are paged like `runs`."""
        reader, scope = self._service.reader, scope_of(as_caller(caller).tenant)
        position = None if before is None else await reader.position_of(before, scope, all_tenants=False)
        return await inbox_of(reader, caller, position, limit)

    async def history_async(
        self,
        session_id: str,
        *,
        tenant: str | None = None,
        user_id: str | None = None,
        offset: int = 0,
        limit: int | None = None,
    ) -> list[Message]:
        """A session's messages, oldest first, with nothing trimmed or condensed."""
        return await self._service.reader.history(session_id, scope_of(tenant, user_id), offset, limit)

    async def events_async(
        self,
        run_id: str,
        *,
        tenant: str | None = None,
        user_id: str | None = None,
        after: int = 0,
        limit: int | None = None,
    ) -> list[Event]:
        """The stored events whose `seq` is above `after`. Deltas are not stored, and outputs are JSON."""
        return await self._service.reader.events(run_id, scope_of(tenant, user_id), after, limit)

    def follow_async(
        self, run_id: str, *, tenant: str | None = None, user_id: str | None = None, after: int = 0
    ) -> AsyncIterator[Event]:
        """`follow`, to `async for`."""
        return self._service.reader.follow(run_id, scope_of(tenant, user_id), after)

    def follow(
        self, run_id: str, *, tenant: str | None = None, user_id: str | None = None, after: int = 0
    ) -> Iterator[Event]:
        """`events`, and then each new one until the run is no longer queued or running. Leaving affects no run."""
        return iterate(self._service.reader.follow(run_id, scope_of(tenant, user_id), after))

    async def send_async(
        self, run_id: str, text: str, *, tenant: str | None = None, user_id: str | None = None
    ) -> None:
        """Give a running run a message. Raises BusyError if it is not running, or ends before the message arrives."""
        await self._service.send(await self._service.reader.find(run_id, scope_of(tenant, user_id)), as_message(text))

    async def signal_async(
        self,
        run_id: str,
        name: str,
        value: object = None,
        *,
        key: str | None = None,
        tenant: str | None = None,
        user_id: str | None = None,
    ) -> bool:
        """Store a signal for a run's `ctx.receive(name)`, whatever the run is doing.

        Returns False, and drops it, if the run has had a signal with this `key`.
        """
        row = await self._service.reader.find(run_id, scope_of(tenant, user_id))
        return await self._service.management.signal(row, as_signal_name(name), value, as_id("key", key))

    async def wake_async(self, *, dependencies: Mapping[str, Any] | None = None) -> list[RunResult[Output]]:
        """Go on with every run that is due or has its signal, and start those of schedules that are due.

        It covers all tenants, and returns the results once the runs stop again. A server and a worker do this by
        themselves.
        """
        from retinue.engine.service.waking import wake

        return await wake(self._service, as_dependencies(dependencies))

    async def schedule_async(
        self, id: str, input: object, *, cron: str, timezone: str = "UTC", **options: Unpack[ScheduleOptions]
    ) -> "Schedule":
        """Start a run with this input at each time that `cron` names. It replaces any schedule with this `id`."""
        from retinue.engine.service.schedules import put_schedule

        refuse_unknown("schedule", options, ScheduleOptions)
        return await put_schedule(
            self._service.store, id, new_row(self._service, input, cast(RunOptions, options))[0], cron, timezone
        )

    async def schedules_async(
        self, *, tenant: str | None = None, user_id: str | None = None, all_tenants: bool = False
    ) -> list["Schedule"]:
        """The schedules of every member, each with its `next_time`."""
        from retinue.engine.service.schedules import list_schedules

        return await list_schedules(
            self._service.store, scope_of(tenant, user_id, all_tenants=all_tenants), all_tenants
        )

    async def unschedule_async(self, id: str, *, tenant: str | None = None, user_id: str | None = None) -> None:
        """Remove a schedule. The runs that it has started stay."""
        from retinue.engine.service.schedules import remove_schedule

        await remove_schedule(self._service.store, id, scope_of(tenant, user_id))

    async def check_open_runs_async(self, *, dependencies: Mapping[str, Any] | None = None) -> list["BrokenRun"]:
        """The open runs, of all tenants, that this code could not resume. Each has its `run_id` and the `reason`.

        It replays a copy of each run in memory, calls no model and no tool, and changes nothing.
        """
        from retinue.engine.service.open_runs import check_open_runs

        return await check_open_runs(self._service, as_dependencies(dependencies))

    async def feedback_async(
        self,
        run_id: str,
        score: float | None = None,
        comment: str | None = None,
        *,
        by: str | None = None,
        tenant: str | None = None,
        user_id: str | None = None,
    ) -> RunResult[Output]:
        """Attach a person's score, from 0 to 1, and their comment to a run, in place of any that it had."""
        feedback = as_feedback(score, comment, as_id("by", by) or user_id)
        return await self._service.management.rate(
            await self._service.reader.find(run_id, scope_of(tenant, user_id)), feedback
        )

    async def cancel_async(
        self, run_id: str, *, tenant: str | None = None, user_id: str | None = None
    ) -> RunResult[Output]:
        """Stop a run for good, wherever it is running. One that has already ended is left as it is."""
        return await self._service.management.cancel(await self._service.reader.find(run_id, scope_of(tenant, user_id)))

    async def delete_async(
        self,
        run_id: str = _NOT_GIVEN,
        *,
        session_id: str = _NOT_GIVEN,
        tenant: str | None = None,
        user_id: str | None = None,
    ) -> int:
        """Erase a run, a session, or with `user_id` alone everything of that user's. Returns how many runs went."""
        reader, management, scope = self._service.reader, self._service.management, scope_of(tenant, user_id)
        if run_id is not _NOT_GIVEN and session_id is _NOT_GIVEN:
            return await management.delete(tenant, run_id=(await reader.find(run_id, scope)).run_id)
        if session_id is not _NOT_GIVEN and run_id is _NOT_GIVEN:
            return await management.delete(tenant, session_id=(await reader.find_session(session_id, scope)).session_id)
        if user_id is not None and run_id is _NOT_GIVEN:
            return await management.delete(tenant, user_id=user_id)
        raise ConfigError("delete takes one of a run's id, session_id= or user_id=.")

    async def prune_async(self, *, older_than: timedelta, tenant: str | None = None, all_tenants: bool = False) -> int:
        """Erase the runs that ended that long ago. Paused runs stay, and so does each session's state."""
        scope = scope_of(tenant, all_tenants=all_tenants)
        return await self._service.management.prune(older_than, scope.tenant, all_tenants)

    async def usage_async(self, **options: Unpack[UsageOptions]) -> Usage:
        """What a tenant's or a user's model calls have used, from `since` up to `until`, with those of deleted runs.

        A time is a datetime, a date in UTC, seconds since the epoch, or a timedelta before now. With `trial`, it is the
        usage of that evaluation's trials, which is otherwise left out.
        """
        return (await self.usage_by_async((), **options)).get((), NO_USAGE)

    async def usage_by_async(
        self, by: Sequence[str], **options: Unpack[UsageOptions]
    ) -> dict[tuple[str | None, ...], Usage]:
        """`usage`, split by any of "tenant", "user", "member", "model" and "day". Each key holds their values."""
        from retinue.engine.reading.usage import usage_by

        return await usage_by(self._service.store, by, options)

    async def memories_async(self, *, user_id: str, tenant: str | None = None) -> list["StoredMemory"]:
        """What `Memory` holds of a user, newest first. Each has `id`, `text` and the `run_id` that it came from."""
        return await self._service.management.memories(user_id, tenant).all()

    async def correct_memory_async(
        self, id: str, text: str, *, user_id: str, tenant: str | None = None
    ) -> "StoredMemory":
        """Change the text of one of a user's memories. Raises NotFoundError."""
        return await self._service.management.memories(user_id, tenant).correct(id, text)

    async def delete_memory_async(self, id: str, *, user_id: str, tenant: str | None = None) -> None:
        """Erase one of a user's memories, with its vector. Raises NotFoundError."""
        await self._service.management.memories(user_id, tenant).delete(id)

    get = blocking(get_async)
    wait = blocking(wait_async)
    runs = blocking(runs_async)
    inbox = blocking(inbox_async)
    history = blocking(history_async)
    events = blocking(events_async)
    send = blocking(send_async)
    signal = blocking(signal_async)
    wake = blocking(wake_async)
    schedule = blocking(schedule_async)
    schedules = blocking(schedules_async)
    unschedule = blocking(unschedule_async)
    check_open_runs = blocking(check_open_runs_async)
    feedback = blocking(feedback_async)
    cancel = blocking(cancel_async)
    delete = blocking(delete_async)
    prune = blocking(prune_async)
    memories = blocking(memories_async)
    correct_memory = blocking(correct_memory_async)
    delete_memory = blocking(delete_memory_async)
    usage = blocking(usage_async)
    usage_by = blocking(usage_by_async)

    def subscribe(self, id: str, callback: Callable[[Event], object], *, max_backlog: int = MAX_BACKLOG) -> None:
        """Have a function, sync or async, called with every event of every run that this runner runs.

        While it is more than `max_backlog` bytes of events behind, it misses new ones, and an error is logged.
        """
        self._service.subscribers.add(id, callback, max_backlog)

    def unsubscribe(self, id: str) -> None:
        """Stop calling the subscriber with this id. It still gets the events that are queued for it."""
        self._service.subscribers.remove(id)

    async def close_async(self) -> None:
        """Cancel unfinished streams, wait for other runs, deliver what subscribers have queued, and disconnect."""
        await self._close(None)

    def close(self) -> None:
        """Cancel unfinished streams, wait for other runs, deliver what subscribers have queued, and disconnect."""
        block_on(self._close(None))

    async def _close(self, error: object) -> None:
        for attempt in list(self._service.attempts):
            if attempt.reader:
                attempt.cancel()
        await self._service.drain(0 if error else None)
        await self._service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        block_on(self._close(kind))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self._close(kind)


def _sync(attempt: Attempt, stream: bool, options: AttemptOptions) -> Any:
    return Stream(attempt, options.get("member_events", True)) if stream else block_on(attempt.wait())


def _async(attempt: Attempt, stream: bool, options: AttemptOptions) -> Any:
    return AsyncStream(attempt, options.get("member_events", True)) if stream else attempt.wait()


def service_of(runner: Runner[Any]) -> RunService:
    """For the server, the workers and the testing kit."""
    return runner._service


def start_trial(
    runner: Runner[Any], input: object, options: RunOptions, evaluation: str, recording: list[RecordedCall] | None
) -> Later[Any]:
    """`run_async`, for a run that is listed and counted only as one of this evaluation's."""
    return new_run(runner._service, input, options, trial=evaluation, recording=recording).wait()


def one_off(member: Callee[Any], options: dict[str, Any]) -> tuple[Runner[Any], dict[str, Any]]:
    """A runner for one call of `member.run`, and the options that are left for the run."""
    refuse_unknown("run", options, OneOffOptions)
    if options.get("session_id") is not None and options.get("db") is None:
        raise ConfigError("A session with no db= would be forgotten when this call ends. Pass db=, or keep a Runner.")
    own = {name: options.pop(name) for name in ("db", "model", "hooks", "in_doubt") if name in options}
    runner = Runner(member, **own)
    runner._service.one_off = True
    return runner, options
