"""Decides that nothing in a tree can advance.

A step that needs a person never returns, so nothing can catch a pause. The tree is idle when every leaf of it is
such a step. A workflow that made tasks of its own may be working between steps, so those tasks are looked at too.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from retinue.engine.state import current_writer

if TYPE_CHECKING:
    from retinue.engine.activity import Activity

SETTLING_TURNS = 12  # of the event loop; a finished step takes a few to wake the code that awaits it
PATIENCE = 5.0  # seconds, with a task that works between steps and never takes another
_WAITS_FOR_A_TASK = ("asyncio.locks", "asyncio.queues", "asyncio.taskgroups")


async def until_idle(root: "Activity", progress: Callable[[], int]) -> None:
    await _until(partial(_idle_spawners, root), progress)


async def until_calm(activity: "Activity", progress: Callable[[], int]) -> None:
    """Until an activity's own code has nothing to do, whatever its steps are doing."""
    await _until(lambda: {activity}, progress)


async def _until(look: Callable[[], set["Activity"] | None], progress: Callable[[], int]) -> None:
    """`look` gives the activities whose tasks may be working, or None if it is plain that something is."""
    loop, delay = asyncio.get_running_loop(), 0.001
    seen, since, calm = progress(), loop.time(), 0
    while True:
        for _ in range(SETTLING_TURNS):
            await asyncio.sleep(0)
            if (spawners := look()) is None or progress() != seen:
                seen, since, calm = progress(), loop.time(), 0
                break
        else:
            # A task that has just been woken looks like no one's, so calm counts only when it is seen twice.
            calm = 0 if spawners and _any_working(spawners) else calm + 1
            if not spawners or calm == 2 or loop.time() - since > PATIENCE:
                return
        await asyncio.sleep(delay)
        delay = min(delay * 2, 0.05)


def _idle_spawners(root: "Activity") -> set["Activity"] | None:
    spawners: set[Activity] = set()
    return spawners if _is_idle(root, spawners) else None


def _is_idle(activity: "Activity", spawners: set["Activity"]) -> bool:
    if activity.holds_results:
        return False
    if activity.spawns:
        spawners.add(activity)
    return activity.waiting or (bool(activity.children) and all(_is_idle(c, spawners) for c in activity.children))


def _any_working(spawners: set["Activity"]) -> bool:
    return any(_activity_of(task) in spawners and not _waits_for_a_task(task) for task in asyncio.all_tasks())


def _activity_of(task: Any) -> object:
    if hasattr(task, "get_context"):
        return task.get_context().get(current_writer)
    # Python 3.11 shows a task's context only on the callback that will wake it.
    for callback, context in getattr(task._fut_waiter, "_callbacks", None) or ():
        if getattr(callback, "__self__", None) is task:
            return context.get(current_writer)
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
