"""Where, and under what rules, a member runs."""

import asyncio
import os
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from typing import Any, Literal, Self, Unpack, overload

from retinue.core.errors import ConfigError, suggestion
from retinue.core.events import Event
from retinue.core.hooks import HookChain, Hooks, as_hooks
from retinue.core.jsonio import dumps
from retinue.core.limits import Action, ErrorPolicy, Limits, as_policy, given
from retinue.core.readonly import read_only_metadata
from retinue.engine import admission
from retinue.engine.attempt import Attempt
from retinue.engine.blocking import block_on
from retinue.engine.checks import Models, walk
from retinue.engine.forks import fork
from retinue.engine.host import Host, Workers
from retinue.engine.inputs import freeze_input, read_input
from retinue.engine.member import Member, Output, as_model
from retinue.engine.options import (
    AttemptOptions,
    OneOffOptions,
    ResumeOptions,
    RunOptions,
    as_dependencies,
    as_id,
    refuse_unknown,
)
from retinue.engine.records import RunRequest
from retinue.engine.result import RunResult
from retinue.engine.stored_runs import StoredRuns
from retinue.engine.streams import AsyncStream, Stream
from retinue.engine.tree import Settings
from retinue.models.base import Model
from retinue.stores.base import RunRow
from retinue.stores.memory import MemoryStore
from retinue.stores.open import Database, open_store

Later = Coroutine[Any, Any, RunResult[Output]]


class Runner(StoredRuns[Output]):
    """Runs a member, and keeps its runs and sessions in `db`: a SQLite path, a postgresql:// URL, or else memory.

    It serves any number of threads and event loops. With no member it can only inspect and manage.
    """

    def __init__(
        self,
        member: Member[Output] | None = None,
        *,
        db: Database = None,
        model: Model | str | None = None,
        dependencies: Mapping[str, Any] | None = None,
        hooks: Iterable[Hooks] = (),
        limits: Limits | None = None,
        on_error: Action | ErrorPolicy | None = None,
        in_doubt: Literal["pause", "report"] = "pause",
        workers: Workers | None = None,
    ) -> None:
        if member is not None and not isinstance(member, Member):
            raise ConfigError(f"Runner takes a member, not {member!r}. To make a function one, use @workflow.")
        if in_doubt not in ("pause", "report"):
            raise ConfigError(f"in_doubt={in_doubt!r} is not known.{suggestion(str(in_doubt), ['pause', 'report'])}")
        store = open_store(db)
        if workers is not None and isinstance(store, MemoryStore):
            raise ConfigError("workers= needs a db= that the workers share.")
        toolsets = {toolset: None for inner in (walk(member) if member else ()) for toolset in inner._toolsets}
        settings = Settings(
            models=Models(),
            model=as_model(model, "Runner"),
            hooks=HookChain(as_hooks(hooks)),
            dependencies=as_dependencies(dependencies),
            bounds=given(limits),
            policy=as_policy(on_error),
            in_doubt=in_doubt,
            toolsets=tuple(toolsets),
        )
        self._host = Host(member, settings, store, workers)

    @property
    def member(self) -> Member[Output] | None:
        return self._host.member

    def _new(self, input: object, options: RunOptions, *, background: bool = False) -> Attempt:
        """Everything that can be wrong with a call is found here, in the caller's own frame."""
        refuse_unknown("run", options, RunOptions)
        host, member = self._host, self._host.require_member()
        metadata, dependencies = read_only_metadata(options.get("metadata")), self._dependencies(options, background)
        request = RunRequest(
            member.kind,
            *freeze_input(input, member),
            list(dependencies),
            given(options.get("limits")),
            as_policy(options.get("on_error")),
            bool(options.get("supersede")),
        )
        host.check(request.limits)
        session_id, now = as_id("session_id", options.get("session_id")), time.time()
        if member.input_type is not None and session_id is None:  # in a session, it may be the reply to a question
            read_input(request.input, request.shape, member)
        row = RunRow(
            run_id=as_id("run_id", options.get("run_id")) or new_run_id(),
            member=member.name,
            session_id=session_id,
            user_id=as_id("user_id", options.get("user_id")),
            metadata=dumps(metadata),
            request=dumps(request),
            created=now,
            updated=now,
            managed=background and host.managed,
        )
        attempt = Attempt(host, row.run_id, partial(admission.begin, row=row, request=request), dependencies)
        attempt.metadata = metadata
        return attempt

    def _dependencies(self, options: AttemptOptions, background: bool) -> dict[str, Any]:
        dependencies = as_dependencies(options.get("dependencies"))
        if dependencies and background and self._host.workers:
            raise ConfigError("Live objects cannot travel to a worker. Give these dependencies to the worker's Runner.")
        return dependencies

    def _resumed(self, run_id: str, options: ResumeOptions, background: bool) -> Attempt:
        refuse_unknown("resume", options, ResumeOptions)
        answers, bounds = options.get("answers") or {}, given(options.get("limits"))
        if not isinstance(answers, Mapping):
            raise ConfigError("answers= takes a dict from the ids in result.pending to their answers.")
        self._host.check(bounds)
        work = partial(
            admission.resume, run_id=run_id, user_id=options.get("user_id"), answers=dict(answers), bounds=bounds
        )
        return Attempt(self._host, run_id, work, self._dependencies(options, background))

    def _forked(self, run_id: str, at: int, options: AttemptOptions) -> Attempt:
        refuse_unknown("fork", options, AttemptOptions)
        self._host.check(bounds := given(options.get("limits")))
        work = partial(fork, source=run_id, at=at, user_id=options.get("user_id"), bounds=bounds)
        return Attempt(self._host, new_run_id(), work, self._dependencies(options, False))

    @overload
    def run(
        self, input: object, *, stream: Literal[False] = False, **options: Unpack[RunOptions]
    ) -> RunResult[Output]: ...
    @overload
    def run(self, input: object, *, stream: Literal[True], **options: Unpack[RunOptions]) -> Stream[Output]: ...
    def run(self, input: object, *, stream: bool = False, **options: Unpack[RunOptions]) -> Any:
        """Run the member until it completes or pauses. Raises RunError if it fails."""
        return _sync(self._new(input, options), stream, options)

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
        return _async(self._new(input, options), stream, options)

    def start(self, input: object, **options: Unpack[RunOptions]) -> RunResult[Output]:
        """Begin a run in the background, and return as soon as it is stored."""
        return block_on(self.start_async(input, **options))

    def start_async(self, input: object, **options: Unpack[RunOptions]) -> Later[Output]:
        """`start`, to `await`."""
        return _in_background(self._new(input, options, background=True))

    @overload
    def resume(
        self, run_id: str, *, stream: Literal[False] = False, background: bool = False, **options: Unpack[ResumeOptions]
    ) -> RunResult[Output]: ...
    @overload
    def resume(self, run_id: str, *, stream: Literal[True], **options: Unpack[ResumeOptions]) -> Stream[Output]: ...
    def resume(
        self, run_id: str, *, stream: bool = False, background: bool = False, **options: Unpack[ResumeOptions]
    ) -> Any:
        """Go on with a paused, failed or interrupted run. With `background`, return once the answers are stored."""
        attempt = self._resumed(run_id, options, background)
        return block_on(_in_background(attempt, stream)) if background else _sync(attempt, stream, options)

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
        attempt = self._resumed(run_id, options, background)
        return _in_background(attempt, stream) if background else _async(attempt, stream, options)

    @overload
    def fork(
        self, run_id: str, *, at: int, stream: Literal[False] = False, **options: Unpack[AttemptOptions]
    ) -> RunResult[Output]: ...
    @overload
    def fork(
        self, run_id: str, *, at: int, stream: Literal[True], **options: Unpack[AttemptOptions]
    ) -> Stream[Output]: ...
    def fork(self, run_id: str, *, at: int, stream: bool = False, **options: Unpack[AttemptOptions]) -> Any:
        """Start a new run, outside any session, that keeps another's steps up to and including the event `at`."""
        return _sync(self._forked(run_id, at, options), stream, options)

    @overload
    def fork_async(
        self, run_id: str, *, at: int, stream: Literal[False] = False, **options: Unpack[AttemptOptions]
    ) -> Later[Output]: ...
    @overload
    def fork_async(
        self, run_id: str, *, at: int, stream: Literal[True], **options: Unpack[AttemptOptions]
    ) -> AsyncStream[Output]: ...
    def fork_async(self, run_id: str, *, at: int, stream: bool = False, **options: Unpack[AttemptOptions]) -> Any:
        """`fork`, to `await`, or with `stream=True` to `async for`."""
        return _async(self._forked(run_id, at, options), stream, options)

    def subscribe(self, id: str, callback: Callable[[Event], object]) -> None:
        """Have a function, sync or async, called with every event of every run that this runner runs."""
        self._host.subscribers.add(id, callback)

    def unsubscribe(self, id: str) -> None:
        self._host.subscribers.remove(id)

    async def close_async(self) -> None:
        """Cancel unfinished streams, wait for other runs, deliver what subscribers have queued, and disconnect."""
        await self._close(None)

    def close(self) -> None:
        """Cancel unfinished streams, wait for other runs, deliver what subscribers have queued, and disconnect."""
        block_on(self._close(None))

    async def _close(self, error: object) -> None:
        for attempt in list(self._host.attempts):
            if attempt.reader:
                attempt.cancel()
        await self._host.drain(0 if error else None)
        await self._host.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        block_on(self._close(kind))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self._close(kind)


def new_run_id() -> str:
    return f"run_{os.urandom(10).hex()}"


def _sync(attempt: Attempt, stream: bool, options: AttemptOptions) -> Any:
    return Stream(attempt, options.get("member_events", True)) if stream else block_on(attempt.wait())


def _async(attempt: Attempt, stream: bool, options: AttemptOptions) -> Any:
    return AsyncStream(attempt, options.get("member_events", True)) if stream else attempt.wait()


async def _in_background(attempt: Attempt, stream: bool = False) -> RunResult[Any]:
    if stream:
        raise ConfigError("A background run has no stream of its own. Read it with Runner.follow().")
    attempt.background, attempt.accepted = True, asyncio.Event()
    attempt.begin()
    await attempt.accepted.wait()
    if attempt.error and not attempt.was_accepted:
        raise attempt.error
    return attempt.result or await attempt.host.result_of(await attempt.host.find(attempt.run_id, None))


def one_off(member: Member[Any], options: dict[str, Any]) -> tuple[Runner[Any], dict[str, Any]]:
    """A runner for one call of `member.run`, and the options that are left for the run."""
    refuse_unknown("run", options, OneOffOptions)
    if options.get("session_id") is not None and options.get("db") is None:
        raise ConfigError("A session with no db= would be forgotten when this call ends. Pass db=, or keep a Runner.")
    own = {name: options.pop(name) for name in ("db", "model", "hooks", "in_doubt") if name in options}
    runner = Runner(member, **own)
    runner._host.one_off = True
    return runner, options
