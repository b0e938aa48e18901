"""Opens each toolset once for a runner, and closes it with the runner."""

import asyncio
import concurrent.futures
import weakref

from retinue.core.log import log
from retinue.tools.toolset import Toolset


class OpenToolsets:
    """Used from any thread and event loop. Toolsets are known by `id`, as a user's class may not be hashable."""

    def __init__(self) -> None:
        # Weak, as a workflow may make a new toolset in every run.
        self._open: weakref.WeakValueDictionary[int, Toolset] = weakref.WeakValueDictionary()
        self._opening: dict[int, concurrent.futures.Future[None]] = {}

    async def open(self, toolset: Toolset) -> None:
        while id(toolset) not in self._open:
            mine = concurrent.futures.Future[None]()
            mine.set_running_or_notify_cancel()  # so that a cancelled waiter cannot cancel it
            if (opening := self._opening.setdefault(id(toolset), mine)) is not mine:
                await asyncio.wrap_future(opening)
                continue
            try:
                if id(toolset) not in self._open:
                    await toolset.open()
                    self._open[id(toolset)] = toolset
            finally:
                self._opening.pop(id(toolset)).set_result(None)

    async def close(self) -> None:
        while self._open:
            toolset = self._open.popitem()[1]
            try:
                await toolset.close()
            except Exception:
                log.exception("%s.close raised.", type(toolset).__name__)
