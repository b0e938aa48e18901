"""Each store works on threads of its own. This hands their results back, and sees them through forks and exits."""

import asyncio
import atexit
import os
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Protocol

Outcome = tuple[asyncio.Future[Any], Any]  # a future, and its result or its exception


def deliver(outcomes: Iterable[Outcome]) -> None:
    """Settle futures from another thread, waking each of their event loops once."""
    by_loop: dict[asyncio.AbstractEventLoop, list[Outcome]] = {}
    for outcome in outcomes:
        by_loop.setdefault(outcome[0].get_loop(), []).append(outcome)
    for loop, group in by_loop.items():
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(_settle_all, group)


def _settle_all(outcomes: list[Outcome]) -> None:
    for future, value in outcomes:
        settle(future, value)


def settle(future: asyncio.Future[Any], value: Any) -> None:
    if future.done():
        return
    if isinstance(value, BaseException):
        future.set_exception(value)
        future.exception()  # a write that nobody waits for is reported by the next one, not by asyncio's log
    else:
        future.set_result(value)


class Threaded(Protocol):
    def before_fork(self) -> None: ...
    def after_fork(self, *, child: bool) -> None: ...
    def stop(self, wait: float) -> None: ...


_tracked: list[weakref.ref[Threaded]] = []
_forking: list[Threaded] = []
_fork_lock = threading.Lock()


def track(threaded: Threaded) -> None:
    _tracked.append(weakref.ref(threaded, _tracked.remove))


def _living() -> list[Threaded]:
    return [threaded for ref in _tracked.copy() if (threaded := ref()) is not None]


def _before_fork() -> None:
    _fork_lock.acquire()
    for threaded in _living():
        threaded.before_fork()
        _forking.append(threaded)


def _after_fork(*, child: bool) -> None:
    try:
        while _forking:
            _forking.pop().after_fork(child=child)
    finally:
        _fork_lock.release()


@atexit.register
def _stop_all() -> None:
    for threaded in _living():
        threaded.stop(wait=2.0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(child=False),
        after_in_child=lambda: _after_fork(child=True),
    )
