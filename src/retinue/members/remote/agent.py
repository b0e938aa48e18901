"""A member that runs on an A2A server."""

import importlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import msgspec

from retinue.a2a import has_sdk
from retinue.core.context import Context, Output
from retinue.core.errors import ConfigError, RunError, missing_extra
from retinue.core.events import Event, InputAnsweredEvent, StepCompletedEvent
from retinue.core.patterns import PatternContext
from retinue.core.pauses import Request
from retinue.member import MemberOptions, Pattern
from retinue.members.remote.address import Address, Headers

if TYPE_CHECKING:
    from retinue.members.remote.task import RemoteTask


class RemoteAgent(Pattern[Output]):
    """A member that runs on another server, which speaks A2A. It needs the `a2a` extra.

    Its progress joins the stream, its questions pause the tree, and a cancel reaches it. A resume rejoins its task.

    Args:
        url: The server's address, or that of its agent card.
        headers: Sent with every request. A dict, or a function of `ctx`, sync or async, that gives this user's.
        input_type: The type of its input, which is sent as JSON.
        output_type: The type that its JSON output is read as.
        timeout: Seconds for which the server may be silent or out of reach. A task itself may take any time.
        max_result_bytes: The most that one answer of the server, or the task's output, may hold.
    """

    kind = "remote"

    def __init__(
        self,
        *,
        name: str,
        url: str,
        headers: Headers | None = None,
        input_type: Any = None,
        output_type: type[Output] | None = None,
        timeout: float = 60,
        max_result_bytes: int = 16_000_000,
        **options: Unpack[MemberOptions],
    ) -> None:
        super().__init__(name=name, **options)
        if not has_sdk():
            raise missing_extra("a2a", "RemoteAgent")
        self.url, self.input_type, self.output_type = url, input_type, output_type
        self._address = Address(name, url, headers, timeout, max_result_bytes)
        # Now, as the SDK's slow import would stall a run's event loop.
        self._task_class: type[RemoteTask] = importlib.import_module("retinue.members.remote.task").RemoteTask

    async def act(self, ctx: PatternContext, input: Any) -> Any:
        if ctx.read_only and not self.read_only:
            raise ConfigError(f"{self._address} cannot be kept to reading. If it only reads, give it read_only=True.")
        async with self._task_class(self._address, ctx) as remote:
            # Only a Retinue knows a message that it has seen before. To another, a message in doubt is not sent again.
            is_retinue = await ctx.step(remote.read_card, idempotent=True)
            for attempt in itertools.count():
                task = await ctx.step(remote.send_task, input, attempt, idempotent=is_retinue)
                stop = await self._until_ended(ctx, remote, task, attempt, is_retinue=is_retinue)
                if stop["state"] == "completed":
                    if len(ctx.path) == 1 and ctx.session_id is not None:
                        ctx.state[remote.context_key] = task["context_id"]
                    return stop["output"]
                if stop["state"] == "canceled":
                    answer = await self._ask_about_cancelled(ctx, task, attempt)
                    if not answer.approved:
                        return answer.value

    async def _until_ended(
        self, ctx: PatternContext, remote: "RemoteTask", task: dict[str, Any], attempt: int, *, is_retinue: bool
    ) -> dict[str, Any]:
        """Follow the task and pass its requests on. It returns a failed task only when that is to be tried again."""
        stop = task
        for turn in itertools.count():
            if stop["state"] == "working":
                stop = await ctx.step(remote.follow_task, task["id"], stop["position"], idempotent=True)
            if stop["state"] == "input_required":
                answers = await self._ask(ctx, stop["pending"], f"ask{attempt}.{turn}")
                sending = remote.answer_task, task["id"], task["context_id"], stop["position"], answers
                stop = await ctx.step(*sending, idempotent=is_retinue)
                continue
            if stop["state"] != "failed":
                break
            # Stored in a decision, which is in no stream, as a server may hide errors and show the results of steps.
            step = f"failed{attempt}.{turn}"
            told = ctx.recorded(step)
            reason = await ctx.decide(lambda: remote.failure, step=step)
            if not (told and ctx.failed_after(told)):
                raise ctx.error(RunError, f"{self._address} failed: {reason} Its task may have taken effect in part.")
            if not is_retinue:
                break
            stop = await ctx.step(remote.retry_task, task["id"], stop["position"], idempotent=True)
        return stop

    async def _ask(self, ctx: PatternContext, pending: list[Any], step: str) -> dict[str, Any]:
        """The answers, by the server's request ids and as it takes them."""
        requests = msgspec.convert(pending, list[Request])
        answers = await ctx.gather(ctx.forward(request, step=f"{step}.{n}") for n, request in enumerate(requests))
        return {r.id: _as_json(r, answer) for r, answer in zip(requests, answers, strict=True) if not answer.expired}

    async def _ask_about_cancelled(self, ctx: PatternContext, task: dict[str, Any], attempt: int) -> InputAnsweredEvent:
        """A failure or a limit in this tree cancels the task. On a resume it is like a call that was cut off."""
        if ctx.resumed:
            doubt = Request(id="", kind="in_doubt", path=(), tool=self.name, arguments={"task_id": task["id"]})
            answer = await ctx.forward(doubt, step=f"cancelled{attempt}")
            if answer.approved is not False:
                return answer
        raise ctx.error(RunError, f"{self._address} cancelled its task, which may have taken effect in part.")

    async def on_cancel(self, ctx: Context, events: Sequence[Event]) -> None:
        sent = [event.result for event in events if isinstance(event, StepCompletedEvent) and event.name == "send_task"]
        if sent and sent[-1]["id"]:
            async with self._task_class(self._address, ctx) as remote:
                await remote.cancel_task(sent[-1]["id"])


def _as_json(request: Request, answer: InputAnsweredEvent) -> Any:
    if request.kind == "question":
        return answer.value
    if answer.approved is None:
        return {"outcome": answer.value}
    if answer.arguments is not None:
        return {"arguments": answer.arguments}
    return {"deny": answer.value} if answer.value and not answer.approved else answer.approved
