"""Runs today's code against a stored run."""

import contextlib
import difflib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn, TypeVar

from msgspec.structs import replace

from retinue.core import events as e
from retinue.core.blocking import block_on
from retinue.core.context import current_step
from retinue.core.errors import OVERFLOWS, ConfigError, RunError, ToolError
from retinue.core.failures import error_of
from retinue.core.jsonio import as_text
from retinue.core.messages import ModelRequest, ModelResponse
from retinue.core.pauses import Approve, Deny, Request
from retinue.core.values import thaw
from retinue.engine.execution.plugins import Plugin
from retinue.engine.format.history import SessionView
from retinue.engine.format.keys import APPROVAL
from retinue.engine.format.records import Record, decode, read_request
from retinue.engine.reading.result import RunResult
from retinue.engine.reading.scope import Scope, scope_of
from retinue.engine.reading.sent import request_sent
from retinue.engine.replay.index import Index, RecordedStep
from retinue.engine.runner import Runner, service_of
from retinue.engine.service.forks import copy_of, detach
from retinue.engine.service.open_runs import checker_of, why_not_resumable
from retinue.engine.steps.step import Step
from retinue.stores.base import RunRow
from retinue.stores.memory import MemoryStore
from retinue.testing.recording import Address, StandIn, address_of, addresses, twin, until_cancelled

T = TypeVar("T")


def replay(
    runner: Runner[T], run_id: str, *, dependencies: Mapping[str, Any] | None = None, tenant: str | None = None
) -> RunResult[T]:
    """Run the runner's member again, with the stored run's model replies, tool results and answers.

    No model or tool is called, and the store is not changed. Raises AssertionError at the first place where a model
    would now be sent something else, where other calls are made, or where the result differs.
    """
    return block_on(_replay(runner, run_id, scope_of(tenant), dependencies))


async def _replay(runner: Runner[T], run_id: str, scope: Scope, dependencies: Mapping[str, Any] | None) -> RunResult[T]:
    service = service_of(runner)
    row = await service.reader.find(run_id, scope)
    if row.status not in ("completed", "failed", "paused"):
        raise ConfigError(
            f"The run {run_id!r} is {row.status}. Only a completed, failed or paused run can be replayed."
        )
    if not row.closed:
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback((checker := checker_of(service)).close)
            if reason := await why_not_resumable(service, checker, row, dependencies or {}):
                raise AssertionError(reason)
    stored = _StoredRun(row, decode(row, await service.store.read(row.key)), await service.reader.session_of(row))
    request, store = read_request(row.request), MemoryStore()
    detach(request, stored.session)
    await store.create(copy_of(row, row.run_id, request), own=False)
    async with twin(runner, store, stored) as again:
        answers: dict[str, Any] = {}
        while True:
            try:
                result = await again.resume_async(
                    row.run_id, tenant=row.tenant, answers=answers, dependencies=dependencies
                )
            except RunError:
                result = await again.get_async(row.run_id, tenant=row.tenant)
            if not (answers := stored.answers(result, decode(row, await store.read(row.key)))):
                break
    stored.compare(await service.reader.result_of(row), result)
    return result


class _StoredRun(Plugin):
    def __init__(self, row: RunRow, records: list[Record], session: SessionView) -> None:
        self.row, self.records, self.session = row, records, session
        self.steps = addresses(Index().catch_up(records))
        self.reached: set[Address] = set()
        self.overflows = _recovered_overflows(records)
        self.model = StandIn(self.reply)

    def observe(self, event: e.Event, request: ModelRequest | None) -> None:
        is_start = isinstance(event, e.RunStartedEvent) and not event.resumed
        if is_start and (recorded := self.steps.get(address_of(step := current_step.get()))):
            _send_again(step, recorded, 0)

    def order_of(self, step: Step) -> RecordedStep | None:
        return self.steps.get(address_of(step))

    def answer(self, step: Step, request: Request) -> e.InputAnsweredEvent | None:
        """Timers, signals and expiries, which no caller could answer."""
        then = self.steps.get(address := address_of(step))
        if not (then and then.done and (then.done.event.expired or not request.is_for_person)):
            return None
        self.reached.add(address)
        answer: e.InputAnsweredEvent = replace(then.done.event, value=thaw(then.done.event.value, then.done.shape))
        return answer

    async def _differs(self, step: Step, how: str) -> NoReturn:
        await step.execution.halt(AssertionError(f"{' > '.join(step.frame.path)} {how}"))

    async def _find(self, step: Step, what: str) -> RecordedStep:
        if (recorded := self.steps.get(address := address_of(step))) is None:
            await self._differs(step, f"now makes {what} that the stored run did not.")
        self.reached.add(address)
        return recorded

    def _error_of(self, failed: Record) -> BaseException:
        error = error_of(failed.event.error, self.row.run_id, failed.shape)
        return error.__cause__ or error

    async def _outcome(self, step: Step, recorded: RecordedStep) -> Record:
        if recorded.failed_at and (recorded.contained or not (recorded.draft or recorded.done)):
            failed = next(record for record in self.records if record.event.seq == recorded.failed_at)
            if not recorded.draft:
                raise self._error_of(failed)
        if (record := recorded.draft or recorded.done) is None:
            await until_cancelled()
            await self._differs(step, "now waits for a call that never ended in the stored run.")
        return record

    async def reply(self, step: Step, request: ModelRequest) -> ModelResponse:
        recorded = await self._find(step, "a model call")
        place = recorded.first and (recorded.first.event.run_id, recorded.first.event.step)
        starts = [r.event for r in self.records if isinstance(r.event, e.ModelCallStartedEvent)]
        refusal = refusals.pop(0) if (refusals := self.overflows.get(place)) else None
        starts = [start for start in starts if start.seq < refusal.event.seq] if refusal else starts
        if seqs := [start.seq for start in starts if (start.run_id, start.step) == place]:
            then, now = _lines(request_sent(self.row, self.records, self.session, seqs[-1])), _lines(request)
            if then != now:
                diff = "\n".join(difflib.unified_diff(then, now, "stored", "now", n=1, lineterm=""))
                await self._differs(step, f"now sends its model something else:\n{diff}")
        if refusal:
            raise self._error_of(refusal)
        response: ModelResponse = (await self._outcome(step, recorded)).event.response
        if recorded.parent and recorded.segment.startswith("m"):  # messages that were sent while this call was made
            _send_again(step, recorded.parent, int(recorded.segment[1:]) + 1)
        return response

    async def call_function(self, step: Step, call: Callable[[], Awaitable[Any]]) -> Any:
        recorded = await self._find(step, "a tool call or a step")
        address = address_of(step)
        inside = (other for other in self.steps if other[: len(address)] == address)
        self.reached.update(other for other in inside if other[len(address) :] != (APPROVAL,))
        record = await self._outcome(step, recorded)
        # The steps of hooks and approval rules are taken again. What a `before_tool` hook wrote is in the record.
        skipped = [
            child for child in recorded.children.values() if recorded.started_at < child.began < record.event.seq
        ]
        step.execution.state.undo(step.writes or [])
        step.writes = [w for child in skipped for w in child.writes()] + (record.writes or [])
        step.execution.state.replay(step.writes)
        if getattr(record.event, "status", "ok") != "ok":
            raise ToolError(record.event.result)
        try:
            value = thaw(record.event.result, record.shape)
        except ValueError:  # a tool's result is stored as the model read it, which its class may not accept
            value = record.event.result
        return [value, *files] if (files := getattr(record.event, "files", ())) else value

    def answers(self, result: RunResult[Any], records: list[Record]) -> dict[str, Any]:
        asked = {request.id for request in result.pending}
        found: dict[str, Any] = {}
        for address, recorded in addresses(Index().catch_up(records)).items():
            if (
                recorded.first
                and isinstance(now := recorded.first.event, e.InputRequestedEvent)
                and now.request.id in asked
            ):
                if (then := self.steps.get(address)) is None:
                    about = now.request.question or now.request.tool
                    raise AssertionError(
                        f"{' > '.join(now.path)} now has a request that the stored run did not: {about}"
                    )
                self.reached.add(address)
                if then.done:
                    answer, value = then.done.event.approved, thaw(then.done.event.value, then.done.shape)
                    if (changed := then.done.event.arguments) is not None:
                        answer = Approve(arguments=changed)
                    found[now.request.id] = value if answer is None else Deny(value) if value else answer
        return found

    def compare(self, then: RunResult[Any], now: RunResult[Any]) -> None:
        if now.error and not then.error:
            raise AssertionError(f"The run now fails: {now.error}") from now.error
        for address, recorded in self.steps.items():
            if address not in self.reached and recorded.done and recorded.first and self._is_call(recorded):
                raise AssertionError(f"{' > '.join(recorded.first.event.path)} no longer makes {recorded.describe()}.")
        for name in ("status", "output", "state"):
            if (was := then.to_dict()[name]) != (value := now.to_dict()[name]):
                raise AssertionError(f"The run's {name} is now {value!r}. It was {was!r}.")

    def _is_call(self, recorded: RecordedStep) -> bool:
        """Whether a model was paid, a step was run or a person was asked. Tool calls follow from a model's reply."""
        event = recorded.done and recorded.done.event
        if isinstance(event, e.ModelCallCompletedEvent):
            return bool(event.usage.model_calls)
        if isinstance(event, e.InputAnsweredEvent):
            return not recorded.segment.startswith("~doubt")
        return isinstance(event, e.StepCompletedEvent) and bool(recorded.starts)


def _send_again(step: Step, run: RecordedStep, turn: int) -> None:
    """Send the messages that the stored run took before this turn."""
    for segment, sent in run.children.items():
        if segment.startswith(f"i{turn}.") and sent.done:
            step.execution.inbox.append((sent.done.shape, sent.done.event.message.text))


def _recovered_overflows(records: list[Record]) -> dict[object, list[Record]]:
    """For each model call, by its run and step: the times that it was too long and was then made with less."""
    found: dict[object, list[Record]] = {}
    refused: dict[object, Record] = {}
    for record in records:
        place = (event := record.event).run_id, event.step
        if isinstance(event, e.CallFailedEvent) and event.error.kind in OVERFLOWS:
            refused[place] = record
        elif isinstance(event, e.ModelCallStartedEvent) and place in refused:
            found.setdefault(place, []).append(refused.pop(place))
        elif isinstance(event, e.RunFailedEvent):  # nothing was left to give up
            refused = {other: failure for other, failure in refused.items() if failure.event.run_id != event.run_id}
    return found


def _lines(request: ModelRequest) -> list[str]:
    lines = [f"instructions: {line}" for line in request.instructions.splitlines()]
    for message in request.messages:
        lines += [f"{message.role}: {line}" for line in message.text.splitlines()]
        lines += [f"{message.role} calls {call.name} {as_text(call.arguments)}" for call in message.tool_calls]
    return lines
