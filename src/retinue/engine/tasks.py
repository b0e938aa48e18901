"""Waiting that a cancel cannot cut short, and sync functions in threads."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable, Collection
from typing import Any

THREAD_GRACE = 5.0


async def wait_out(futures: Collection[asyncio.Future[Any]], seconds: float | None = None) -> bool:
    """Wait for them all, or for `seconds`. Returns whether this task was cancelled meanwhile."""
    loop, cancelled = asyncio.get_running_loop(), False
    deadline = None if seconds is None else loop.time() + seconds
    while not all(future.done() for future in futures) and (deadline is None or loop.time() < deadline):
        try:
            await asyncio.wait(futures, timeout=None if deadline is None else deadline - loop.time())
        except asyncio.CancelledError:
            cancelled = True
    return cancelled


def wake_after(future: asyncio.Future[Any]) -> asyncio.Future[None]:
    """A future that ends when another does. Cancelling it does not cancel the other."""
    woken: asyncio.Future[None] = future.get_loop().create_future()
    future.add_done_callback(lambda _: None if woken.done() else woken.set_result(None))
    return woken


def call_from_thread(loop: asyncio.AbstractEventLoop, function: Callable[..., object], *args: object) -> None:
    with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is waiting
        loop.call_soon_threadsafe(function, *args)


def in_thread(function: Callable[..., Any], *args: object) -> asyncio.Future[tuple[Any, BaseException | None]]:
    """The future holds the result and the exception.

    Each call has a daemon thread of its own: in a pool, slow tools would queue others, and hold up the exit.
    """
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    future = loop.create_future()

    def run() -> None:
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = context.run(function, *args), None
        except BaseException as error:
            outcome = None, error
        call_from_thread(loop, future.set_result, outcome)

    threading.Thread(target=run, name="retinue-tool", daemon=True).start()
    return future
