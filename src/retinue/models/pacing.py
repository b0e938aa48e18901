"""How the calls that use one key at one provider share its rate limit, across model objects, threads and event loops.

- A rate-limit refusal pauses all of them, for as long as the provider asks.
- After the pause they are spaced out, at the rate that the provider was seen to accept. The rate then rises, slowly
  at first, until it is refused again or no longer binds.
- In a sudden burst, the first calls go at once and the rest wait a moment, to see whether those are refused.
"""

import asyncio
import threading
import time
from functools import lru_cache

_BURST = 64  # calls in flight
# Two waits, in seconds, because an event loop that is busy starting the burst uses up the first before it sends a call.
_BURST_WAITS = 0.05, 0.25
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0  # where the provider names no time
_LOWEST_RATE, _TRIAL_RATE = 2.0, 10.0  # calls a second. The second is for when none was accepted.
_DOUBLING_SECONDS, _PACED_SECONDS = 4.0, 20.0
_QUIET_SECONDS = 2.0
_MOST_FRUITLESS = 3


class Pacer:
    """A *round* runs from the end of one pause, or from a quiet spell, to the end of the next pause."""

    def __init__(self) -> None:
        self.answered = 0
        self._lock = threading.Lock()
        self._in_flight = 0
        self._waiting: set[object] = set()
        self._burst_is_safe = False
        self._round = 1
        self._round_began = self._last_sent = float("-inf")
        self._accepted = 0  # of this round's calls, those that have not been refused
        self._fruitless = 0  # rounds in a row in which every call was refused
        self._paused_until: float | None = None
        self._rate: float | None = None  # at the start of this round
        self._next_slot = 0.0

    def enter_now(self) -> int | None:
        """As `enter`, in the usual case that there is nothing to wait for. Otherwise None."""
        with self._lock:
            unlimited = self._paused_until is None and self._rate is None
            return self._admit(time.monotonic()) if unlimited and self._in_flight < _BURST else None

    async def enter(self) -> int:
        """Wait until a call may be sent. Returns its round, for `refused`. Call `leave` when it ends."""
        slot_round = None
        while True:
            with self._lock:
                now = time.monotonic()
                wait = self._pause_left(now)
                if not wait and slot_round != self._round:
                    wait, slot_round = self._take_slot(now), self._round
                if not wait and (self._in_flight < _BURST or self._burst_is_safe):
                    return self._admit(now)
            self._waiting.add(waiter := object())
            try:
                for seconds in [wait] if wait else _BURST_WAITS:
                    await asyncio.sleep(seconds)
            finally:
                self._waiting.remove(waiter)
            if not wait:
                self._burst_is_safe = True  # or else there is now a pause, and then a rate

    def leave(self, answered: bool) -> None:
        with self._lock:
            self._in_flight -= 1
            self.answered += answered

    def refused(self, sent_in: int, retry_after: float | None) -> None:
        """A call met the rate limit."""
        with self._lock:
            if sent_in != self._round:
                return  # that round's pause has been served
            self._accepted -= 1
            now, backoff = time.monotonic(), min(_FIRST_PAUSE * 2.0 ** min(self._fruitless, 10), _LONGEST_PAUSE)
            if retry_after is None:
                retry_after = backoff
            elif (self._in_flight > 1 or self._waiting) and self._fruitless < _MOST_FRUITLESS:
                retry_after = max(retry_after, backoff)  # the provider's figure is for one call, and there is a queue
            self._paused_until = max(self._paused_until or 0.0, now + retry_after)

    def _pause_left(self, now: float) -> float:
        if self._paused_until is None:
            return 0.0
        if now < self._paused_until:
            return self._paused_until - now
        self._fruitless = 0 if self._accepted or self._in_flight else self._fruitless + 1
        if self._fruitless >= _MOST_FRUITLESS:
            self._rate = None  # or a long queue would take hours to learn, one call for each pause, that all is refused
        elif self._accepted:
            self._rate = max(self._accepted / max(self._paused_until - self._round_began, 0.1), _LOWEST_RATE)
        else:
            self._rate = self._rate or _TRIAL_RATE
        self._paused_until = None
        self._begin_round(now)
        return 0.0

    def _begin_round(self, now: float) -> None:
        self._round += 1
        self._round_began = self._last_sent = self._next_slot = now
        self._accepted = 0

    def _take_slot(self, now: float) -> float:
        """Seconds until this call's turn."""
        slot = max(self._next_slot, now)
        if self._rate is not None and (age := slot - self._round_began) < _PACED_SECONDS:
            self._next_slot = slot + 1 / (self._rate * 2 ** ((age / _DOUBLING_SECONDS) ** 2))
        return slot - now

    def _admit(self, now: float) -> int:
        if now - self._last_sent > _QUIET_SECONDS and not self._in_flight and self._next_slot < now:
            self._rate, self._burst_is_safe = None, False
            self._begin_round(now)
        self._last_sent = now
        self._in_flight += 1
        self._accepted += 1
        return self._round


@lru_cache(maxsize=4096)
def pacer_for(address: str, credentials_hash: int) -> Pacer:
    return Pacer()
