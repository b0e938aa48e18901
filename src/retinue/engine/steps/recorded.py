"""What a tool call and a `ctx.step` share in a run that is on recorded tools: see `replay/recording.py`."""

from typing import Any

import msgspec

from retinue.core.events import InputAnsweredEvent
from retinue.core.failures import error_of
from retinue.core.recorded import RecordedCall
from retinue.engine.format import keys
from retinue.engine.format.writes import Write, apply
from retinue.engine.steps.requests import wait_for
from retinue.engine.steps.step import Step

_QUESTION = "This run is on recorded tools, and there is no result for this call. What would it have given?"


def find_recorded(
    step: Step, name: str, arguments: dict[str, Any] | None, identity: str | None, again: bool
) -> RecordedCall | None:
    """A result that has been used is given `again` only for a call that is safe to repeat."""
    recording = step.execution.recording
    if recording is None or step.recorded_child(keys.UNRECORDED):
        return None
    wanted = RecordedCall(tool=name, arguments=arguments, step=identity, member=step.frame.path[-1])
    return recording.find((step.frame.run_id, step.key), wanted, again)


async def ask_for_outcome(step: Step, name: str, arguments: dict[str, Any]) -> InputAnsweredEvent:
    return await wait_for(step, keys.UNRECORDED, "in_doubt", tool=name, arguments=arguments, question=_QUESTION)


def reenact(step: Step, call: RecordedCall) -> None:
    """Raise what the call raised, or else write to the state what it wrote."""
    if call.raised:
        error = error_of(call.raised, step.execution.row.run_id, call.shape)
        raise error.__cause__ or error
    if call.writes:
        state = step.execution.state
        with state.lock:
            state.undo(step.writes or [])  # what its `before_tool` hooks wrote is in the recording too
            step.writes = None
            for write in msgspec.convert(call.writes, list[Write]):
                state.record(write)
                apply(state.root, write, state.track)
