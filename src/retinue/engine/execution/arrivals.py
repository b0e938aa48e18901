"""Ends a run's timers and waits for signals in the order of their times.

A run that is woken late may find several of them over at once. If its code races them, the one that came first must
win, and the others must be left for the code to cancel, or a signal would be received and thrown away.
"""

import asyncio
import contextvars
import heapq
from itertools import count

_LOOP_TURNS = 24  # for the code to act on one, before it is given the next


class Arrivals:
    looking = 0  # how many waits are reading the mail, and may yet turn out to be the first
    _releaser: asyncio.Task[None] | None = None

    def __init__(self) -> None:
        self._due: list[tuple[float, int, asyncio.Future[None]]] = []
        self._numbers = count()

    async def in_turn(self, moment: float) -> None:
        """Returns once the waits that were over before `moment` have ended."""
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._due, (moment, next(self._numbers), turn))
        self._releaser = self._releaser or asyncio.create_task(self._release(), context=contextvars.Context())
        try:
            await turn
        finally:
            if self._releaser and all(waiting.done() for *_, waiting in self._due):  # it must not outlive the run
                self._releaser.cancel()
                self._releaser, self._due = None, []

    async def _release(self) -> None:
        while self._due:
            for _ in range(0 if self._due[0][2].done() else _LOOP_TURNS):
                await asyncio.sleep(0)
            if self.looking:
                await asyncio.sleep(0.001)
            elif not (turn := heapq.heappop(self._due)[2]).done():
                turn.set_result(None)
        self._releaser = None
