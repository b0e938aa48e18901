"""A model that says what it is told to."""

import re
import threading
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from retinue.core.hooks import invoke
from retinue.core.jsonio import as_text
from retinue.core.messages import ModelRequest, ModelResponse, ToolCall
from retinue.core.prices import Price
from retinue.core.usage import Usage
from retinue.core.values import to_json
from retinue.models.base import Deltas, Model

_DEFAULT_USAGE = Usage(input_tokens=10, output_tokens=5)


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A reply that calls a tool. Put several in a list for parallel calls."""
    return ToolCall(tool, to_json(arguments))


class ScriptedModel(Model):
    """Gives its replies in order, and fails on a call too many. Or it has `respond` answer every request.

    A reply is text, a `call(...)`, a list of calls, a ModelResponse, a value to send as JSON, an exception to raise,
    or a function from the request to one of those. A call uses 10 input and 5 output tokens unless its reply says
    otherwise. `requests` holds what it was sent, unless `record` is false.
    """

    provider = "scripted"
    retries = 0  # so that a scripted error is the call's outcome, and the next reply is the next call's

    def __init__(
        self,
        *replies: object,
        respond: Callable[[ModelRequest], object] | None = None,
        name: str = "scripted",
        price: Price | None = None,
        record: bool = True,
    ) -> None:
        self.name, self.price = name, price
        self.requests: list[ModelRequest] = []
        self._replies, self._respond, self._record = replies, respond, record
        self._calls = 0
        self._lock = threading.Lock()

    def assert_done(self) -> None:
        """Fail if any reply was never asked for."""
        if unused := self._replies[self._calls :]:
            raise AssertionError(f"{len(unused)} scripted replies were never used, from {unused[0]!r} on.")

    def _has_price(self) -> bool:
        return self.price is not None

    async def complete(self, request: ModelRequest, deltas: Deltas | None) -> ModelResponse:
        with self._lock:
            if self._record:
                self.requests.append(request := replace(request, messages=list(request.messages)))
            position, self._calls = self._calls, self._calls + 1
        if position >= len(self._replies) and self._respond is None:
            raise AssertionError(
                f"The script has {len(self._replies)} replies, but was called again with {request.messages[-1]!r}."
            )
        reply = self._replies[position] if position < len(self._replies) else self._respond
        if callable(reply) and not isinstance(reply, type):
            reply = await invoke(reply, request)
        response = _as_response(reply)
        if deltas:
            for word in re.findall(r"\S+\s*|\s+", response.text):
                deltas.text(word)
                await deltas.drain()
        usage = response.usage if response.usage.total_tokens else _DEFAULT_USAGE
        return replace(response, usage=replace(usage, _charges=()))  # a reply from another run has that run's bill


def _as_response(reply: object) -> ModelResponse:
    if isinstance(reply, BaseException) or (isinstance(reply, type) and issubclass(reply, BaseException)):
        raise reply
    if isinstance(reply, ModelResponse):
        return reply
    calls: list[Any] = list(reply) if isinstance(reply, list | tuple) else [reply]
    if calls and all(isinstance(item, ToolCall) for item in calls):
        return ModelResponse(tool_calls=calls)
    return ModelResponse(text=as_text(to_json(reply)))
