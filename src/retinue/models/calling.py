"""What every call of a model gets, whatever its class: retries, a check of the reply, and a bill."""

import asyncio
import inspect
import logging
import random
import time
from types import CoroutineType
from typing import get_args

from msgspec.structs import replace

from retinue.core.errors import ConfigError, ModelError
from retinue.core.messages import Citation, FailedModel, FinishReason, ModelRequest, ModelResponse, Reasoning, ToolCall
from retinue.core.usage import Usage, billed, repriced
from retinue.models.base import Deltas, Model

_log = logging.getLogger("retinue")

LONGEST_WAIT = 60.0  # seconds. A provider that asks for more is not waited for.
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 16.0
_LISTS = list, tuple
_FINISH_REASONS = get_args(FinishReason)


async def get_reply(model: Model, request: ModelRequest, deltas: Deltas | None = None) -> ModelResponse:
    """Call `model.complete`, retry it after passing failures, and bill the reply. A run calls its models this way.

    A model that wraps another calls the inner one with this too. The outer call then neither retries an error that the
    inner call gave up on, nor counts its reply a second time.
    """
    failed: tuple[FailedModel, ...] = ()
    while True:
        began = time.monotonic()
        try:
            pending = model.complete(request, deltas)
            if type(pending) is not CoroutineType and not inspect.isawaitable(pending):
                raise ConfigError(f"{type(model).__name__}.complete must be defined with `async def`.")
            response = _billed(model, await pending)
            return replace(response, failed_models=(*failed, *response.failed_models)) if failed else response
        except ModelError as error:
            if _given_up_since(error, began):
                raise
            attempts = len(failed := (*failed, failure(model, error)))
            if (wait := _wait(error, attempts, model.retries)) is None:
                error.attempts, error._given_up_at = attempts, time.monotonic()
                raise
            _log.info("Retrying in %.1f s: %s", wait, error)
        if deltas is not None:
            deltas.reset()
        await asyncio.sleep(wait)


def failure(model: Model, error: ModelError) -> FailedModel:
    return FailedModel(model.provider, model.name, error.kind, str(error), error.status)


def _given_up_since(error: ModelError, moment: float) -> bool:
    """Whether an inner call has used its retries on this error. It goes by time, as one error may be raised often."""
    return any(isinstance(each, ModelError) and each._given_up_at >= moment for each in (error, error.__cause__))


def _wait(error: ModelError, attempts: int, retries: int) -> float | None:
    """Seconds until the next attempt, or None to give up."""
    if not error.retryable or attempts > retries:
        return None
    if error.retry_after is None:
        return min(_FIRST_BACKOFF * 2.0 ** min(attempts - 1, 10), _LONGEST_BACKOFF) * random.uniform(0.75, 1)
    return error.retry_after * random.uniform(1, 1.1) if error.retry_after <= LONGEST_WAIT else None


def _billed(model: Model, response: ModelResponse) -> ModelResponse:
    if problem := _problem_with(response):
        raise ConfigError(f"{type(model).__name__}.complete returned {problem}.")
    usage = response.usage
    if not usage._charges:
        usage = billed(usage, model.provider, model.name, model.price)
    elif model.price is not None:  # a wrapper's own price replaces that of the model inside
        usage = repriced(usage, model.price)
    return replace(
        response, usage=usage, model=response.model or model.name, provider=response.provider or model.provider
    )


def _problem_with(response: object) -> str | None:
    if not isinstance(response, ModelResponse):
        return f"{_a(response)}. It must return a ModelResponse, such as ModelResponse(text='Hello.')"
    if not isinstance(response.text, str):
        return f"a ModelResponse whose text is {_a(response.text)}. It must be a str, which may be empty"
    if (calls := response.tool_calls) != [] and not (isinstance(calls, _LISTS) and all(map(_is_call, calls))):
        return "wrong tool_calls. They must be a list of ToolCall(name, arguments), where arguments is a dict"
    if response.reasoning != [] and not _all_of(Reasoning, response.reasoning):
        return "wrong reasoning. It must be a list of Reasoning(text)"
    if not isinstance(usage := response.usage, Usage) or not _has_counts(usage):
        return "wrong usage. It must be Usage(input_tokens=..., output_tokens=...), in whole numbers from 0 up"
    if response.citations != () and not _all_of(Citation, response.citations):
        return "wrong citations. They must be a list of Citation(url=..., title=...)"
    if response.finish_reason not in _FINISH_REASONS:
        return (
            f"the finish_reason {response.finish_reason!r}. It must be 'stop' (also for calls), 'length' or 'refusal'"
        )
    return None


def _all_of(kind: type, items: object) -> bool:
    return isinstance(items, _LISTS) and all(isinstance(item, kind) for item in items)


def _is_call(call: object) -> bool:
    return (
        isinstance(call, ToolCall)
        and isinstance(call.name, str)
        and isinstance(call.id, str)
        and isinstance(call.arguments, dict)
    )


def _has_counts(usage: Usage) -> bool:
    try:  # `|` takes only whole numbers, and its result is negative if any of them is
        inputs = usage.input_tokens | usage.cached_tokens | usage.cache_write_tokens
        merged = inputs | usage.output_tokens | usage.reasoning_tokens
        return type(merged) is int and merged >= 0
    except TypeError:
        return False


def _a(value: object) -> str:
    return "None" if value is None else f"a value of type {type(value).__name__}"
