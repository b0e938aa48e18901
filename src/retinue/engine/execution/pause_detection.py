"""Notices when nothing in a tree of steps can advance.

A step that needs a person never returns, so that no `except` or `gather` can catch a pause. The tree is idle when
every leaf is such a step. But a workflow may have tasks of its own that are busy between two steps, so those are
looked at too. One that stays busy for `PATIENCE` seconds and takes no step, such as a heartbeat, is not waited for.
"""

import asyncio
from collections.abc import Callable, Collection
from typing import Any, Protocol

from retinue.core.context import current_step

PATIENCE = 5.0
_LOOP_TURNS = 12  # a finished step takes a few turns of the event loop to wake the code that awaits it
_WAITS_FOR_A_TASK = ("asyncio.locks", "asyncio.queues", "asyncio.taskgroups")


class Node(Protocol):
    waiting: bool  # for a person, or for a replay to catch up
    spawns: bool  # its code takes steps in tasks of its own

    @property
    def children(self) -> Collection["Node"]: ...
    @property
    def holds_results(self) -> bool: ...


async def until_idle(roots: Collection[Node], extra_seconds: Callable[[], float], progress: Callable[[], int]) -> None:
    """Until every step is waiting, and `progress()` stays the same. `extra_seconds()` adds to the patience."""

    def idle_spawners() -> set[Node] | None:
        spawners: set[Node] = set()
        return spawners if all(_is_idle(root, spawners) for root in roots) else None

    await _until(idle_spawners, extra_seconds, progress)


async def until_stuck(step: Node, extra_seconds: Callable[[], float], progress: Callable[[], int]) -> None:
    """Until a step's own code has nothing to do, whatever its children are doing."""
    await _until(lambda: {step}, extra_seconds, progress)


async def _until(
    look: Callable[[], set[Node] | None], extra_seconds: Callable[[], float], progress: Callable[[], int]
) -> None:
    """`look` gives the steps whose tasks may be busy, or None if something plainly is."""
    loop, delay = asyncio.get_running_loop(), 0.001
    seen, since, calm = progress(), loop.time(), 0
    while True:
        for _ in range(_LOOP_TURNS):
            await asyncio.sleep(0)
            if (spawners := look()) is None or progress() != seen:
                seen, since, calm = progress(), loop.time(), 0
                break
        else:
            # A task that has just been woken seems to belong to no step, so calm must be seen twice.
            calm = 0 if spawners and _has_busy_task(spawners) else calm + 1
            if not spawners or calm == 2 or loop.time() - since > PATIENCE + extra_seconds():
                return
        await asyncio.sleep(delay)
        delay = min(delay * 2, 0.05)


def _is_idle(step: Node, spawners: set[Node]) -> bool:
    if step.holds_results:
        return False
    if step.spawns:
        spawners.add(step)
    return step.waiting or (bool(step.children) and all(_is_idle(child, spawners) for child in step.children))


def _has_busy_task(steps: set[Node]) -> bool:
    return any(_step_of(task) in steps and not _waits_for_a_task(task) for task in asyncio.all_tasks())


# asyncio has no public way to ask what a task waits for, nor, in Python 3.11, for its context. So these two functions
# read private attributes. Should those go, a waiting task looks busy, and a pause comes `PATIENCE` seconds late.


def _step_of(task: Any) -> object:
    if hasattr(task, "get_context"):
        return task.get_context().get(current_step)
    for callback, context in getattr(task._fut_waiter, "_callbacks", None) or ():
        if getattr(callback, "__self__", None) is task:
            return context.get(current_step)
    return None


def _waits_for_a_task(task: Any) -> bool:
    waiter = getattr(task, "_fut_waiter", None)
    if isinstance(waiter, asyncio.Task) or hasattr(waiter, "_children"):  # a task, or a gather
        return True
    coroutine = task.get_coro()
    while hasattr(getattr(coroutine, "cr_await", None), "cr_frame"):
        coroutine = coroutine.cr_await
    if (frame := getattr(coroutine, "cr_frame", None)) is None:
        return False
    module = frame.f_globals.get("__name__")
    return module in _WAITS_FOR_A_TASK or (module == "asyncio.tasks" and frame.f_code.co_name != "sleep")
