"""Plays one trial: its turns, and the answers to whatever the member asks."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, cast

from retinue.core.errors import ConfigError, NotFoundError, RunError
from retinue.core.hooks import invoke
from retinue.core.jsonio import as_text
from retinue.core.messages import Message
from retinue.core.pauses import Request
from retinue.core.recorded import RecordedCall
from retinue.core.values import to_json
from retinue.engine.reading.result import RunResult
from retinue.engine.replay.recording import after_turn
from retinue.engine.runner import Runner, service_of, start_trial
from retinue.engine.service.seeding import seed_session
from retinue.evals.cases import Case
from retinue.evals.transcript import TrialResult
from retinue.evals.users import User
from retinue.stores.base import RunRow
from retinue.view.text import arguments_text, one_line

Run = RunResult[Any]

LONGEST_WAIT = 60  # seconds, for a timer or for a request to expire
_SILENCE = object()


class _Unanswered(Exception):
    """The case has no answer to a request."""


def first_input(case: Case, input: object) -> object:
    """What the first turn is given: the input, with the case's files and after its history."""
    if not (case.history or case.files):
        return input
    return [*case.history, Message("user", as_text(to_json(input)), files=tuple(case.files))]


class Player:
    """A trial's runs have ids that follow from `id`, so a later process finds them."""

    def __init__(self, runner: Runner[Any], evaluation: str, tenant: str | None, case: Case, id: str) -> None:
        self._runner, self._evaluation, self._tenant, self._case, self._id = runner, evaluation, tenant, case, id
        self._in_session = bool(case.replies or case.user or case.history or case.state or case.holders)
        self._signals = {name: list(values) for name, values in (case.signals or {}).items()}
        self._ignored: set[str] = set()  # questions that are left to expire
        self.runs: list[Run] = []
        self.unanswered: str | None = None

    def _run_id(self, turn: int) -> str:
        return self._id if turn == 1 else f"{self._id}_{turn}"

    async def play(self, user: User, dependencies: Mapping[str, Any], *, afresh: bool) -> TrialResult:
        """A trial of one turn goes on from its journal, unless it must begin `afresh`."""
        case, runner = self._case, self._runner
        await self._clear(afresh)
        if case.state or case.holders:
            owner: dict[str, Any] = {"tenant": self._tenant, "user_id": case.user_id, "trial": self._evaluation}
            row = RunRow(run_id=self._run_id(0), member=runner.member.name, session_id=self._id, **owner)
            await seed_session(service_of(runner).store, row, dict(case.state or {}), dict(case.holders or {}))
        if (said := case.input) is not None:
            user.has_said(as_text(to_json(said)))
        input = first_input(case, await user.open() if said is None else said)
        recording = None if case.tool_results is None else list(cast("Sequence[RecordedCall]", case.tool_results))
        while input is not None:
            self.runs.append(run := await self._turn(input, user, dependencies, recording))
            input = await user.reply_to(as_text(run.to_dict()["output"])) if run.status == "completed" else None
            if recording and input is not None:
                recording = after_turn(recording, await service_of(runner).reader.records(run._row))
        return await self._result(dependencies)

    async def reread(self, turns: int, dependencies: Mapping[str, Any]) -> TrialResult | None:
        """A trial that has been played, if its runs are still stored."""
        try:
            self.runs = [await self._get(self._run_id(turn)) for turn in range(1, turns + 1)]
            return await self._result(dependencies)
        except NotFoundError:
            self.runs = []
            return None

    def _get(self, run_id: str) -> Awaitable[Run]:
        return self._runner.get_async(run_id, tenant=self._tenant)

    async def _result(self, dependencies: Mapping[str, Any]) -> TrialResult:
        pages = [await self._runner.events_async(run.run_id, tenant=self._tenant) for run in self.runs]
        return TrialResult(self.runs, [event for page in pages for event in page], dependencies)

    async def _clear(self, afresh: bool) -> None:
        with contextlib.suppress(NotFoundError):
            if self._in_session:
                await self._runner.delete_async(session_id=self._id, tenant=self._tenant)
            elif (
                afresh or self._case.answers or self._case.signals or (await self._get(self._id)).status == "cancelled"
            ):
                await self._runner.delete_async(self._id, tenant=self._tenant)

    async def _turn(
        self, input: object, user: User, dependencies: Mapping[str, Any], recording: list[RecordedCall] | None
    ) -> Run:
        case, runner, run_id = self._case, self._runner, self._run_id(len(self.runs) + 1)
        shared: dict[str, Any] = {"tenant": self._tenant, "dependencies": dependencies}
        options: Any = {"run_id": run_id, "user_id": case.user_id, "metadata": case.metadata, **shared}
        options["session_id"] = self._id if self._in_session else None
        run = await self._ended(run_id, start_trial(runner, input, options, self._evaluation, recording))
        try:
            while run.status == "paused":
                answers = {r.id: await self._answer(r, user) for r in run.pending if r.is_for_person}
                if not (answers := {id: answer for id, answer in answers.items() if answer is not _SILENCE}):
                    await self._end_a_wait(run)
                run = await self._ended(run_id, self._resume(run, answers, shared))
        except _Unanswered as why:
            self.unanswered = str(why)
        finally:
            if run.status == "paused":  # or it would wait for a person, or be woken by a server
                await runner.cancel_async(run_id, tenant=self._tenant)
        return run

    async def _resume(self, run: Run, answers: dict[str, object], options: dict[str, Any]) -> Run:
        """An answer that comes too late is dropped, as a person's would be."""
        try:
            return cast(Run, await self._runner.resume_async(run.run_id, answers=answers, **options))
        except ConfigError:
            if not (late := {r.id for r in run.pending if r.id in answers and r.until and r.until <= time.time()}):
                raise
        return await self._resume(run, {id: answer for id, answer in answers.items() if id not in late}, options)

    async def _ended(self, run_id: str, work: Awaitable[Run]) -> Run:
        try:
            return await work
        except RunError:
            return await self._get(run_id)

    async def _answer(self, request: Request, user: User) -> object:
        call = f"{request.tool}({arguments_text(request.arguments or {})})"
        match request.kind:
            case "question":
                if request.id in self._ignored:
                    return _SILENCE
                if (reply := await user.answer(request.question or "")) is not None:
                    return reply
                if request.until is None or request.until - time.time() > LONGEST_WAIT:
                    raise _Unanswered(f"It asked {one_line(request.question)!r}, and the user had no reply left.")
                self._ignored.add(request.id)
                return _SILENCE
            case "approval":
                if (rule := self._case.approve) is None and self._case.tool_results is None:
                    raise _Unanswered(f"It asked for approval of {call}. Give the case an approve rule.")
                if callable(rule):
                    return await invoke(rule, request)
                return True if rule is None else rule if isinstance(rule, bool) else request.tool in rule
            case "in_doubt" if request.question:
                raise _Unanswered(
                    f"It called {call}, which is not in the case's tool_results. If that is right, add it."
                )
        return True  # the evaluation was killed in mid-call, and trials repeat their tools in any case

    async def _end_a_wait(self, run: Run) -> None:
        """Send a signal that the run waits for, or else let a short time pass."""
        for request in run.pending:
            if request.name and (values := self._signals.get(request.name)):
                await self._runner.signal_async(run.run_id, request.name, values.pop(0), tenant=self._tenant)
                return
        first = min(run.pending, key=lambda request: request.until or math.inf)
        if (seconds := (first.until or math.inf) - time.time()) > LONGEST_WAIT:
            if first.name:
                raise _Unanswered(f"It waits for the signal {first.name!r}. Add it to the case's signals.")
            raise _Unanswered(f"It sleeps for longer than the {LONGEST_WAIT} seconds that a trial waits.")
        await asyncio.sleep(seconds)
