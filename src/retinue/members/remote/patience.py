"""How long to go on trying a server."""

import asyncio
import time

_FIRST_DELAY, _LONGEST_DELAY = 0.05, 2.0  # seconds between tries, and between looks at a server that cannot stream


class Patience:
    """Growing waits between tries, for so many seconds after the first try that failed."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._delay = seconds, _FIRST_DELAY
        self._deadline: float | None = None

    @property
    def has_slowed(self) -> bool:
        return self._delay == _LONGEST_DELAY

    def renew(self, *, keep_delay: bool = False) -> None:
        self._deadline, self._delay = None, self._delay if keep_delay else _FIRST_DELAY

    async def wait(self) -> bool:
        """False if the time is up."""
        self._deadline = self._deadline or time.monotonic() + self._seconds
        if (left := self._deadline - time.monotonic()) <= 0:
            return False
        await asyncio.sleep(min(self._delay, left))
        self._delay = min(self._delay * 2, _LONGEST_DELAY)
        return True
