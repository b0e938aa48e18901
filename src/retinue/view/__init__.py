"""The command line's live view of a run, for a script or a notebook."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar, overload

from retinue.core.errors import ConfigError

if TYPE_CHECKING:
    from retinue.engine.reading.result import RunResult
    from retinue.engine.streams import AsyncStream, Stream

__all__ = ["watch"]

_T = TypeVar("_T")


@overload
def watch(stream: Stream[_T]) -> RunResult[_T]: ...
@overload
def watch(stream: AsyncStream[_T]) -> Coroutine[Any, Any, RunResult[_T]]: ...
def watch(stream: Stream[_T] | AsyncStream[_T]) -> RunResult[_T] | Coroutine[Any, Any, RunResult[_T]]:
    """Show a streamed run's progress until it ends, and return its result. Await it for an async stream.

    A terminal or a notebook gets a live tree, and anything else gets plain lines on stderr. A failure is raised.
    """
    from retinue.engine.streams import AsyncStream, Stream
    from retinue.view.displays import open_display

    if isinstance(stream, AsyncStream):
        return _watch_async(stream)
    if not isinstance(stream, Stream):
        raise ConfigError(f"watch takes a stream, not a {type(stream).__name__}. Pass stream=True to run or resume.")
    with open_display() as display, stream:
        for event in stream:
            display.show(event)
    return stream.result


async def _watch_async(stream: AsyncStream[_T]) -> RunResult[_T]:
    from retinue.view.displays import open_display

    with open_display() as display:
        async with stream:
            async for event in stream:
                display.show(event)
    return stream.result
