"""Cuts a run at every boundary of its journal, resumes it, and compares."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from retinue.core.blocking import block_on
from retinue.core.errors import ReplayError, RunError
from retinue.core.events import InputAnsweredEvent
from retinue.core.messages import ModelRequest, ModelResponse
from retinue.core.pauses import Request
from retinue.engine.execution.checks import check_tree
from retinue.engine.execution.plugins import Plugin
from retinue.engine.format.writes import Write
from retinue.engine.reading.result import RunResult
from retinue.engine.runner import Runner, service_of
from retinue.engine.steps.model_call import choose_model
from retinue.engine.steps.step import Step
from retinue.models.calling import get_reply
from retinue.testing.dying_store import Crashed, DyingStore
from retinue.testing.recording import Address, StandIn, address_of, twin

_RUN_ID = "crash-test"
_LINGER_SECONDS = 2
_PROBLEMS_SHOWN = 10


def crash_test(
    runner: Runner[Any],
    input: object,
    *,
    effects: list[Any] | None = None,
    answer: Callable[[Request], object] | None = None,
    dependencies: Mapping[str, Any] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> int:
    """Run the runner's member once, then crash and resume it at every journal boundary. Returns how many there were.

    Raises AssertionError, listing the crashes after which the status, output or state differed, or after which
    `effects` had something more or less. Have your fakes append to that list; it is emptied before each run. Tools
    really run, while a model is asked each thing once. `answer` answers approvals and questions and gives signals
    their values; without it they end the run as paused. Timers end at once.
    It all happens in memory, so the runner's `db` is not touched.
    """
    test = _CrashTest(runner, input, [] if effects is None else effects, answer, dependencies, metadata)
    return block_on(test.run())


class _CrashTest(Plugin):
    def __init__(
        self,
        runner: Runner[Any],
        input: object,
        effects: list[Any],
        answer: Callable[[Request], object] | None,
        dependencies: Mapping[str, Any] | None,
        metadata: Mapping[str, Any] | None,
    ) -> None:
        self.runner, self.input, self.effects, self.person = runner, input, effects, answer
        self.dependencies, self.metadata = dependencies, metadata
        self.replies: dict[Address, ModelResponse] = {}
        self.outcomes: dict[Address, tuple[Any, list[Write]]] = {}
        self.running: set[Step] = set()
        self.model = StandIn(self._reply)

    async def run(self) -> int:
        service = service_of(self.runner)
        check_tree(service.require_member(), service.settings.model, service.settings.models)
        store = DyingStore(None)
        expected, effects = await self._trial(store)
        count, problems = len(await store.read(_RUN_ID)), []
        for cut in range(count):
            try:
                result, made = await self._trial(DyingStore(cut, self._linger))
            except ReplayError as error:
                problems.append(f"after entry {cut}: {error}")
                continue
            found = [f"{effect} was repeated" for effect in made - effects] + [
                f"{effect} was lost" for effect in effects - made
            ]
            for name in ("status", "output", "state"):
                if (now := result.to_dict()[name]) != (was := expected.to_dict()[name]):
                    found.append(
                        f"the {name} was {now!r}, not {was!r}" + (f" ({result.error})" if result.error else "")
                    )
            problems += [f"after entry {cut}: {'; '.join(found)}"] if found else []
        if problems:
            shown = "\n".join(problems[:_PROBLEMS_SHOWN])
            raise AssertionError(f"{len(problems)} of {count} crashes changed the run. A crash\n{shown}")
        return count

    async def _trial(self, store: DyingStore) -> tuple[RunResult[Any], Counter[str]]:
        self.effects.clear()
        self.outcomes.clear()
        async with twin(self.runner, store, self) as runner:
            going = runner.run_async(self.input, run_id=_RUN_ID, dependencies=self.dependencies, metadata=self.metadata)
            answers: dict[str, Any] = {}
            while True:
                with contextlib.suppress(RunError, Crashed):
                    await going
                result = await runner.get_async(_RUN_ID)
                if result.status != "interrupted":
                    asked = [request for request in result.pending if request.is_for_person]
                    asked = [request for request in asked if self.person or request.kind == "in_doubt"]
                    answers = {r.id: r.kind == "in_doubt" or (self.person and self.person(r)) for r in asked}
                    if not answers:
                        return result, Counter(map(repr, self.effects))
                going = runner.resume_async(_RUN_ID, answers=answers, dependencies=self.dependencies)

    def answer(self, step: Step, request: Request) -> InputAnsweredEvent | None:
        if request.kind == "timer":
            return InputAnsweredEvent(request_id=request.id)
        if request.kind == "signal" and self.person:
            return InputAnsweredEvent(request_id=request.id, value=self.person(request))
        return None

    async def _reply(self, step: Step, request: ModelRequest) -> ModelResponse:
        if (address := address_of(step)) not in self.replies:
            history = getattr(step.frame.member, "history", None) if address[-1].startswith("~summary") else None
            model = await choose_model(step, history and history.model)
            self.replies[address] = await get_reply(model, request, None)
        return self.replies[address]

    async def call_function(self, step: Step, call: Callable[[], Awaitable[Any]]) -> Any:
        """An in-doubt call is settled as someone who had checked would: it runs again only if it had not finished."""
        address, recorded = address_of(step), step.recorded
        if recorded and address in self.outcomes and f"~doubt{recorded.starts}" in recorded.children:
            step.execution.state.undo(step.writes or [])  # a `before_tool` hook's, which the outcome has too
            (result, writes), stored = self.outcomes[address], {write.tick for write in recorded.writes()}
            step.writes = [write for write in writes if write.tick not in stored]
            step.execution.state.replay([*recorded.writes(), *step.writes])
            return result
        self.running.add(step)
        try:
            result = await call()
        finally:
            self.running.discard(step)
        # Its inner steps' writes are kept too, as a crash may lose them.
        inner = step.execution.journal.index().find(step.frame.run_id, step.key).writes()
        self.outcomes[address] = result, [*inner, *(step.writes or ())]
        return result

    async def _linger(self) -> None:
        """Let the calls in flight finish, as half of one could not be told from a fault."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while any(not step.children for step in self.running):
                    await asyncio.sleep(0.001)
