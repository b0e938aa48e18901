"""Streams the state as it changes, for a run that has a frontend to show it."""

import asyncio
import time
from typing import Any

from retinue.core.events import StateChangedEvent
from retinue.core.values import copy_json
from retinue.engine.execution.execution import Execution
from retinue.engine.format.records import Place, Record
from retinue.engine.tasks import call_from_thread

_AGAIN_SECONDS = 0.25


class StateEvents:
    """Each event has the whole state, and none is stored, so a reader that misses one loses nothing by the next."""

    def __init__(self, execution: Execution, place: Place) -> None:
        self.latest: dict[str, Any] | None = None
        self._execution, self._place = execution, place
        self._is_due = False
        self._timer: asyncio.TimerHandle | None = None
        execution.state.on_change = self._changed

    def _changed(self) -> None:
        """Called from any thread. The writes of one turn of the event loop make one event."""
        if not self._is_due:
            self._is_due = True
            call_from_thread(self._execution.loop, self._publish)

    def _publish(self, is_repeat: bool = False) -> None:
        execution = self._execution
        self._is_due = False
        if self._timer:
            self._timer.cancel()
        if execution.stopping or execution.last_event:
            return
        # A replay passes through old states. And a follower usually arrives just after a background run has begun.
        if execution.replay.active or not is_repeat:
            self._timer = execution.loop.call_later(_AGAIN_SECONDS, self._publish, True)
        with execution.state.lock:
            self.latest = copy_json(execution.state.root["state"])
        if execution.replay.active:
            return
        execution.journal.seq += 1
        event = StateChangedEvent(*self._place, execution.journal.seq, time.time(), state=copy_json(self.latest))
        for listener in execution.listeners:
            listener(event)
        if execution.has_followers:
            execution.journal.relay(Record(event))
