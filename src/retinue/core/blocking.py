"""The sync calls: each runs its async form on a background event loop, so it works from any thread and in Jupyter."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import functools
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import Any, ParamSpec, TypeVar

T = TypeVar("T")
P = ParamSpec("P")

_EXIT_SECONDS = 10
_lock = threading.Lock()
_threads: list["_LoopThread"] = []
# The loops that are stuck in the sync calls that led here. Waiting for one of them would never end.
_blocked: contextvars.ContextVar[tuple[asyncio.AbstractEventLoop, ...]] = contextvars.ContextVar("blocked", default=())


class _LoopThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="retinue-loop", daemon=True)
        self.loop = asyncio.new_event_loop()
        self.start()

    def run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop):  # on the way out it cancels tasks and closes resources
            self.loop.run_forever()


def background_loop() -> asyncio.AbstractEventLoop:
    # A sync call from a hook or an async tool blocks the loop that it is on, so it takes the next one.
    here = asyncio._get_running_loop()
    with _lock:
        taken = [level for level, thread in enumerate(_threads) if thread.loop is here or is_blocked(thread.loop)]
        level = taken[-1] + 1 if taken else 0
        if level == len(_threads):
            _threads.append(_LoopThread())
        return _threads[level].loop


def is_blocked(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether this loop is waiting in a sync call for the code that asks."""
    return loop in _blocked.get()


def block_on(coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    """Run a coroutine, with the caller's context variables. Ctrl-C cancels it and waits for its clean-up."""
    loop, here = loop or background_loop(), asyncio._get_running_loop()
    done: concurrent.futures.Future[tuple[Any, BaseException | None]] = concurrent.futures.Future()
    tasks: list[asyncio.Task[None]] = []

    async def run() -> None:
        if here:
            _blocked.set((*_blocked.get(), here))
        try:
            done.set_result((await coroutine, None))
        except BaseException as error:
            done.set_result((None, error))

    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(run())))
    try:
        result: T
        result, error = done.result()
    except BaseException:
        loop.call_soon_threadsafe(loop.call_soon, lambda: tasks[0].cancel())
        done.result()
        raise
    if error:
        raise error
    return result


def blocking(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The sync form of an async method."""

    @functools.wraps(method, assigned=("__module__", "__doc__", "__annotations__"))
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return block_on(method(*args, **kwargs))

    call.__name__ = method.__name__.removesuffix("_async")
    call.__qualname__ = method.__qualname__.removesuffix("_async")
    return call


def iterate(items: AsyncGenerator[T, None]) -> Iterator[T]:
    """The sync form of an async generator."""

    async def fetch() -> list[T]:
        async for item in items:
            return [item]
        return []

    loop = background_loop()
    try:
        while fetched := block_on(fetch(), loop):
            yield fetched[0]
    finally:
        if loop.is_running():
            loop.call_soon_threadsafe(lambda: loop.create_task(items.aclose()))


@atexit.register
def _stop_loops() -> None:
    for thread in _threads:
        with contextlib.suppress(RuntimeError):
            thread.loop.call_soon_threadsafe(thread.loop.stop)
        thread.join(_EXIT_SECONDS)


def _forget_loops() -> None:
    global _lock
    _lock = threading.Lock()
    _threads.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loops)
