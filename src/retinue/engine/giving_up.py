"""Steps that a workflow's own code cancelled, as at a deadline or when they lost a race.

The code went on without the result, so a replay must not get one: it would take another path, with other effects.
"""

import asyncio
from collections.abc import Sequence

from retinue.core.events import StepCompletedEvent
from retinue.engine.activity import Activity, attempt
from retinue.engine.records import Record

_SLACK = 1.0  # seconds


def note_given_up(caller: Activity, segment: str, seconds: float) -> None:
    if not (caller.stopped or caller.tree.stopping):
        event = caller.event(StepCompletedEvent, caller.inner(segment), name="given_up")
        caller.write(Record(event, "private", given_up_after=seconds))


async def wait_to_be_given_up(caller: Activity, segments: Sequence[str]) -> None:
    """If the code gave these steps up before, give it as long to do so again. Changed code may not, and goes on."""
    past = caller.past_of(segments[0])
    if past is None or past.given_up is None:
        return
    seconds = (past.given_up.given_up_after or 0) + _SLACK
    for other in filter(None, map(caller.past_of, segments)):
        caller.tree.skip(other)
    await attempt(Activity(caller.tree, caller.scope, caller, past.segment, past), lambda _: asyncio.sleep(seconds))
