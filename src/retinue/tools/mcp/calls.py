"""Requests in flight on one connection, and the questions that the server asks while it works on them."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from retinue.core.context import Context
from retinue.core.errors import ToolError

# The call that this task is making. Over streamable HTTP, the SDK handles a question in the context of its call.
_CALL: contextvars.ContextVar["Call | None"] = contextvars.ContextVar("retinue_mcp_call", default=None)

Json = dict[str, Any]


def run_of(ctx: Context) -> str:
    """Names the run among all tenants, which may each have one with the same id."""
    return repr((ctx.tenant, ctx.root_run_id))


class Rejected(ToolError):
    """The server refused a request as invalid, and did not run it."""


@dataclass(eq=False)
class Question:
    """An elicitation request, and the reply that the server is waiting for. None refuses it."""

    params: Json
    reply: "asyncio.Future[Json | None]"


class Call:
    """A request in a task of its own, so that it can stay open while its run is paused."""

    def __init__(self, request: Coroutine[Any, Any, Any], run_id: str | None, timed_out: Callable[[], Exception]):
        self.run_id = run_id
        self.questions: list[Question] = []
        self.news = asyncio.Event()
        self._timed_out = timed_out
        context = contextvars.copy_context()
        context.run(_CALL.set, self)
        self.task = asyncio.create_task(request, context=context)
        self.task.add_done_callback(self._ended)

    def _ended(self, task: "asyncio.Task[Any]") -> None:
        _ = task.cancelled() or task.exception()  # nobody may come back for it
        for question in self.questions:
            if not question.reply.done():
                question.reply.set_result(None)
        self.news.set()

    @property
    def question(self) -> Question | None:
        """The oldest that the server is still waiting on."""
        return next((question for question in self.questions if not question.reply.done()), None)

    async def outcome(self, timeout: float | None) -> Any:
        """The result, or the server's next Question. The request is cancelled if this is, or if it times out."""
        try:
            async with asyncio.timeout(timeout):
                while not self.task.done():
                    if question := self.question:
                        return question
                    self.news.clear()
                    await self.news.wait()
        except TimeoutError:
            await self.cancel()
            raise self._timed_out() from None
        except asyncio.CancelledError:
            await self.cancel()
            raise
        return self.task.result()

    async def cancel(self) -> None:
        self.task.cancel()
        await asyncio.wait([self.task])  # the SDK tells the server on its way out


class Calls:
    """Takes each question to the call that it is about.

    Over stdio, a question does not say which call that is. It must never be put to another run's user, so it waits
    until the calls that could have asked it all belong to one run.
    """

    def __init__(self) -> None:
        self._open: list[Call] = []
        self._unplaced: list[Question] = []

    def add(self, call: Call) -> None:
        self._open.append(call)
        call.task.add_done_callback(lambda _: self._remove(call))

    def _remove(self, call: Call) -> None:
        self._open.remove(call)
        self._place()

    async def ask(self, params: Json) -> Json | None:
        question = Question(params, asyncio.get_running_loop().create_future())
        if call := _CALL.get():
            _give(call, question)
        else:
            self._unplaced.append(question)
            self._place()
        return await question.reply

    def _place(self) -> None:
        self._unplaced = [question for question in self._unplaced if not question.reply.done()]
        working = [call for call in self._open if call.question is None and not call.task.done()]
        if len({call.run_id for call in working}) == 1:
            while self._unplaced and working:
                _give(working.pop(0), self._unplaced.pop(0))
        # Every call is waiting on a question, so none will end by itself. Refusing one ends its call.
        while self._unplaced and len(self._unplaced) >= len(working):
            self._unplaced.pop().reply.set_result(None)


def _give(call: Call, question: Question) -> None:
    call.questions.append(question)
    call.news.set()
