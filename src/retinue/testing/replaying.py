"""Runs today's code against a stored run."""

import difflib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn, TypeVar

from retinue.core import events as e
from retinue.core.errors import ConfigError, RunError, ToolError
from retinue.core.failures import error_of
from retinue.core.jsonio import as_text
from retinue.core.messages import ModelRequest, ModelResponse
from retinue.core.pauses import Deny
from retinue.core.values import thaw
from retinue.engine.activity import Activity
from retinue.engine.blocking import block_on
from retinue.engine.forks import copy_of, detach
from retinue.engine.past import Index, Past
from retinue.engine.records import Record, decode, read_request
from retinue.engine.result import RunResult
from retinue.engine.runner import Runner
from retinue.engine.sent import request_sent
from retinue.engine.sessions import SessionView
from retinue.engine.tool_call import APPROVAL
from retinue.stores.base import RunRow
from retinue.stores.memory import MemoryStore
from retinue.testing.recording import Address, StandIn, address_of, addresses, twin, until_cancelled

T = TypeVar("T")


def replay(runner: Runner[T], run_id: str, *, dependencies: Mapping[str, Any] | None = None) -> RunResult[T]:
    """Run the runner's member again, with the stored run's model replies, tool results and answers.

    No model or tool is called, and the store is not changed. Raises AssertionError at the first place where a model
    would now be sent something else, where other calls are made, or where the result differs.
    """
    return block_on(_replay(runner, run_id, dependencies))


async def _replay(runner: Runner[T], run_id: str, dependencies: Mapping[str, Any] | None) -> RunResult[T]:
    host = runner._host
    row = await host.find(run_id, None)
    if row.status not in ("completed", "failed", "paused"):
        raise ConfigError(
            f"The run {run_id!r} is {row.status}. Only a completed, failed or paused run can be replayed."
        )
    recorded = _Recorded(row, decode(row, await host.store.read(row.run_id)), await host.session_of(row))
    request, store = read_request(row.request), MemoryStore()
    detach(request, recorded.session)
    await store.create(copy_of(row, row.run_id, request), own=False)
    async with twin(runner, store, StandIn(recorded.reply), recorded.result, recorded.past_of) as again:
        answers: dict[str, Any] = {}
        while True:
            try:
                result = await again.resume_async(row.run_id, answers=answers, dependencies=dependencies)
            except RunError:
                result = await again.get_async(row.run_id)
            if not (answers := recorded.answers(result, decode(row, await store.read(row.run_id)))):
                break
    recorded.compare(await host.result_of(row), result)
    return result


class _Recorded:
    def __init__(self, row: RunRow, records: list[Record], session: SessionView) -> None:
        self.row, self.records, self.session = row, records, session
        self.steps = addresses(Index().catch_up(records))
        self.reached: set[Address] = set()

    def past_of(self, activity: Activity) -> Past | None:
        return self.steps.get(address_of(activity))

    async def _differs(self, activity: Activity, how: str) -> NoReturn:
        await activity.tree.halt(AssertionError(f"{' > '.join(activity.scope.path)} {how}"))

    async def _find(self, activity: Activity, what: str) -> Past:
        if (past := self.steps.get(address := address_of(activity))) is None:
            await self._differs(activity, f"now makes {what} that the stored run did not.")
        self.reached.add(address)
        return past

    async def _outcome(self, activity: Activity, past: Past) -> Record:
        if past.failed_at and (past.contained or not (past.draft or past.done)):
            failed = next(record for record in self.records if record.event.seq == past.failed_at)
            if not past.draft:
                error = error_of(failed.event.error, self.row.run_id, failed.shape)
                raise error.__cause__ or error
        if (record := past.draft or past.done) is None:
            await until_cancelled()
            await self._differs(activity, "now waits for a call that never ended in the stored run.")
        return record

    async def reply(self, activity: Activity, request: ModelRequest) -> ModelResponse:
        past = await self._find(activity, "a model call")
        place = past.first and (past.first.event.run_id, past.first.event.step)
        starts = [r.event for r in self.records if isinstance(r.event, e.ModelCallStartedEvent)]
        if seqs := [start.seq for start in starts if (start.run_id, start.step) == place]:
            then, now = _lines(request_sent(self.row, self.records, self.session, seqs[-1])), _lines(request)
            if then != now:
                diff = "\n".join(difflib.unified_diff(then, now, "stored", "now", n=1, lineterm=""))
                await self._differs(activity, f"now sends its model something else:\n{diff}")
        response: ModelResponse = (await self._outcome(activity, past)).event.response
        if past.parent and past.segment.startswith("m"):  # messages that were sent while this call was made
            following = f"i{int(past.segment[1:]) + 1}."
            for segment, sent in past.parent.children.items():
                if segment.startswith(following) and sent.done:
                    activity.tree.inbox.append((sent.done.shape, sent.done.event.message.text))
        return response

    async def result(self, activity: Activity, _: Callable[[], Awaitable[Any]]) -> Any:
        past = await self._find(activity, "a tool call or a step")
        address = address_of(activity)
        inside = (other for other in self.steps if other[: len(address)] == address)
        self.reached.update(other for other in inside if other[len(address) :] != (APPROVAL,))
        record = await self._outcome(activity, past)
        # The steps of hooks and approval rules are taken again. What a `before_tool` hook wrote is in the record.
        skipped = [child for child in past.children.values() if past.started_at < child.began < record.event.seq]
        activity.tree.state.undo(activity.writes or [])
        activity.writes = [w for child in skipped for w in child.writes()] + (record.writes or [])
        activity.tree.state.replay(activity.writes)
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
        for address, past in addresses(Index().catch_up(records)).items():
            if past.first and isinstance(now := past.first.event, e.InputRequestedEvent) and now.request.id in asked:
                if (then := self.steps.get(address)) is None:
                    about = now.request.question or now.request.tool
                    raise AssertionError(
                        f"{' > '.join(now.path)} now has a request that the stored run did not: {about}"
                    )
                self.reached.add(address)
                if then.done:
                    answer, value = then.done.event.approved, thaw(then.done.event.value, then.done.shape)
                    found[now.request.id] = value if answer is None else Deny(value) if value else answer
        return found

    def compare(self, then: RunResult[Any], now: RunResult[Any]) -> None:
        if now.error and not then.error:
            raise AssertionError(f"The run now fails: {now.error}") from now.error
        for address, past in self.steps.items():
            if address not in self.reached and past.done and past.first and self._is_call(past):
                raise AssertionError(f"{' > '.join(past.first.event.path)} no longer makes {past.describe()}.")
        for name in ("status", "output", "state"):
            if (was := then.to_dict()[name]) != (value := now.to_dict()[name]):
                raise AssertionError(f"The run's {name} is now {value!r}. It was {was!r}.")

    def _is_call(self, past: Past) -> bool:
        """Whether a model was paid, a step was run or a person was asked. Tool calls follow from a model's reply."""
        event = past.done and past.done.event
        if isinstance(event, e.ModelCallCompletedEvent):
            return bool(event.usage.model_calls)
        if isinstance(event, e.InputAnsweredEvent):
            return not past.segment.startswith("~doubt")
        return isinstance(event, e.StepCompletedEvent) and bool(past.starts)


def _lines(request: ModelRequest) -> list[str]:
    lines = [f"instructions: {line}" for line in request.instructions.splitlines()]
    for message in request.messages:
        lines += [f"{message.role}: {line}" for line in message.text.splitlines()]
        lines += [f"{message.role} calls {call.name} {as_text(call.arguments)}" for call in message.tool_calls]
    return lines
