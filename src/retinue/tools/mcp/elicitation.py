"""A tool call during which the server may ask a person something, which pauses the run.

The body of a tool that paused runs again from the top, perhaps days later in another process. It must not send the
call a second time, so each set of questions is first noted in the journal, and a resume reads the notes.

A server asks in one of two ways. Since protocol 2026-07-28 it ends the request, and takes the answers in a new one.
Before that it kept the request open, so the answer can reach it only while this process still holds the call.
"""

import asyncio
import os
from typing import TYPE_CHECKING, Any

from retinue.core.context import Context
from retinue.core.errors import ToolError
from retinue.core.fingerprint import fingerprint
from retinue.core.jsonio import as_text
from retinue.tools.mcp import convert
from retinue.tools.mcp.calls import Call, Json, Question, Rejected, run_of
from retinue.tools.mcp.forms import fill_in
from retinue.tools.mcp.pool import Session, Sessions

if TYPE_CHECKING:
    from mcp import types

_MOST_ROUNDS = 100
_POLL_SECONDS = 0.25


class _Forgotten(Exception):
    """The server no longer has the call that it asked about."""


class ToolCall:
    def __init__(
        self, ctx: Context, sessions: Sessions, session: Session, name: str, arguments: Json, *, repeatable: bool
    ) -> None:
        self._ctx, self._sessions, self._session = ctx, sessions, session
        self._name, self._arguments, self._repeatable = name, arguments, repeatable
        self._endpoint = session.endpoint
        self._scratch_key = f"mcp answers {fingerprint(self._endpoint.label, name, arguments)}"
        self._given: dict[str, Json] = {}  # the person's replies, by the fingerprint of their request
        self._reusable: dict[str, Json] = {}  # those that a call which starts over may use, once each
        self._came_too_late = False

    async def run(self) -> object:
        self._reusable = dict(self._ctx.scratch.pop(self._scratch_key, {}))
        self._given = dict(self._reusable)
        asked, replies = await self._read_notes() if self._ctx.resumed else (None, {})
        for _ in range(_MOST_ROUNDS):
            try:
                outcome = await (self._answer(asked, replies) if asked else self._send())
            except _Forgotten as reason:
                if not self._repeatable:
                    raise self._unfinished(asked or {}, replies, str(reason)) from None
                asked, self._reusable, self._repeatable = None, dict(self._given), False
                continue
            if not isinstance(outcome, dict):
                return self._value(outcome)
            asked = outcome
            replies = await self._replies(asked)
        raise ToolError(f"The server was still asking for input after {_MOST_ROUNDS} rounds.")

    async def _replies(self, asked: Json) -> dict[str, Json]:
        keys = {name: fingerprint(request) for name, request in asked["requests"].items()}
        if not keys:
            await asyncio.sleep(_POLL_SECONDS)  # it only wants to be called again
        if all(key in self._reusable for key in keys.values()):
            return {name: self._reusable.pop(key) for name, key in keys.items()}
        await self._note(asked)
        return await self._ask(asked)

    async def _ask(self, asked: Json) -> dict[str, Json]:
        replies = {}
        for name, request in asked["requests"].items():
            replies[name] = self._given[fingerprint(request)] = await fill_in(self._ctx, self._endpoint.label, request)
        return replies

    async def _note(self, entry: Json | None) -> tuple[Json | None, bool]:
        """The journal's next note, and False. If it has no more, `entry` becomes that note, with True."""
        is_new = False

        async def mcp_question():  # type: ignore[no-untyped-def]
            nonlocal is_new
            is_new = True
            return entry

        return await self._ctx.step(mcp_question, idempotent=True), is_new

    async def _read_notes(self) -> tuple[Json | None, dict[str, Json]]:
        """The questions whose answers have yet to be sent. An empty note marks where an attempt went on from."""
        asked: Json | None = None
        replies: dict[str, Json] = {}
        while True:
            entry, is_new = await self._note(None)
            if is_new:
                break
            asked, replies = entry, await self._ask(entry) if entry else {}
        if asked:
            await self._note(None)  # starting a step commits the mark, before the answer can have an effect
            self._reusable = {}
        else:
            self._reusable = dict(self._given)
        return asked, replies

    async def _send(self, replies: dict[str, Json] | None = None, state: str | None = None) -> Any:
        async with self._session.connection() as connection:
            call = connection.call_tool(run_of(self._ctx), self._name, self._arguments, replies, state)
        return await self._outcome(call)

    async def _outcome(self, call: Call) -> Any:
        """The call's result, or what it asks as a note."""
        outcome = await call.outcome(self._endpoint.timeout)
        if not isinstance(outcome, Question):
            return outcome
        asked = {"requests": {"": outcome.params}, "held": os.urandom(8).hex()}
        self._sessions.hold(f"{self._ctx.idempotency_key} {asked['held']}", call)
        return asked

    async def _answer(self, asked: Json, replies: dict[str, Json]) -> Any:
        if "held" in asked:
            return await self._answer_held(asked, replies[""])
        if asked.get("then_retry"):
            if any(reply["action"] != "accept" for reply in replies.values()):
                raise ToolError("The call was not run. It needs the user to visit a web page, and they refused.")
            return await self._send()
        try:
            return await self._send(replies or None, asked["state"])
        except Rejected as refusal:
            if asked["state"] is None:
                raise
            raise _Forgotten(f"the server refused to go on with the call ({refusal})") from None

    async def _answer_held(self, asked: Json, reply: Json) -> Any:
        call = self._sessions.take(f"{self._ctx.idempotency_key} {asked['held']}")
        if call is None or call.task.cancelled() or (call.task.done() and call.task.exception()):
            raise _Forgotten("the call had been closed by then, so the server never got the answer")
        if (question := call.question) and question.params == asked["requests"][""]:
            question.reply.set_result(reply)
        else:
            self._came_too_late = True
        return await self._outcome(call)

    def _unfinished(self, asked: Json, replies: dict[str, Json], reason: str) -> ToolError:
        self._ctx.scratch[self._scratch_key] = self._given
        said = "; ".join(
            f"{request['message']!r} was answered with {as_text(replies[name])}"
            for name, request in asked["requests"].items()
        )
        return ToolError(
            f"This call gave no result. The server stopped to ask the user ({said}), but {reason}. Anything that it "
            "had done stays done. If you make the same call again, it starts over and gets that answer."
        )

    def _value(self, result: "types.CallToolResult") -> object:
        if self._came_too_late:
            from mcp.types import TextContent

            self._ctx.scratch[self._scratch_key] = self._given
            text = "[The server stopped waiting before the user answered its question. This result lacks their answer.]"
            result.content.insert(0, TextContent(text=text))
        return convert.result_value(result, self._endpoint)
