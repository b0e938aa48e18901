"""What a server keeps from ordinary users. Every route and protocol reads through `Client`, which applies this.

What a model says to the user is never hidden, and it can repeat anything that it was told.
"""

import copy
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from retinue.core import events as e
from retinue.core.errors import ConfigError, RunError, suggestion
from retinue.core.failures import Failure
from retinue.core.messages import Message, ModelResponse
from retinue.engine.reading.result import RunResult

PARTS = ("instructions", "state", "tool_results", "errors")
HIDDEN = "[hidden]"
_FAILED = "It failed. An administrator can see why."

# These hold none of the parts. An event that is neither here nor in `Visibility.event` is not shown at all.
_HARMLESS = (
    e.TextDeltaEvent,
    e.PartialOutputEvent,
    e.TextResetEvent,
    e.RunPausedEvent,
    e.RunCancelledEvent,
    e.ToolCallStartedEvent,
    e.CallInterruptedEvent,
    e.InputRequestedEvent,
    e.MessageReceivedEvent,
    e.HandoffEvent,
    e.CustomEvent,
    e.UsageAddedEvent,
)


class Visibility:
    """Gives runs, events and messages back without the parts in `hide`."""

    def __init__(self, hide: Collection[str] = ()) -> None:
        if isinstance(hide, str):
            raise ConfigError(f"hide takes a list. Write hide=[{hide!r}].")
        for part in hide:
            if part not in PARTS:
                raise ConfigError(f"A server cannot hide {part!r}.{suggestion(str(part), PARTS)}")
        # Instructions can show the state, so hiding the state hides them too.
        self.hidden = [part for part in PARTS if part in hide or (part == "instructions" and "state" in hide)]
        self._instructions, self._state, self._results, self._errors = (part in self.hidden for part in PARTS)
        # Reasoning, summaries and the runtime's notes quote instructions and results freely.
        self._quotes = self._instructions or self._results

    def run(self, run: RunResult[Any]) -> RunResult[Any]:
        if not (self._state or self._errors):
            return run
        run = copy.copy(run)
        if self._state:
            run.state = {}
        if self._errors:
            run.error = run.error and RunError(_FAILED, path=run.error.path, run_id=run.run_id)
            run.errors = [RunError(_FAILED, path=error.path, run_id=run.run_id) for error in run.errors]
        return run

    def run_json(self, run: RunResult[Any]) -> dict[str, Any]:
        data = self.run(run).to_dict()
        if self._errors:
            data["error"] = run.error and e.public_json(_unexplained(run.error.path))
            data["errors"] = [e.public_json(_unexplained(error.path)) for error in run.errors]
        return data

    def message(self, message: Message) -> Message:
        if message.role == "tool":
            return (
                replace(message, text=HIDDEN, files=())
                if self._hides_result(message.tool, message.is_error)
                else message
            )
        if not self._quotes:
            return message
        return replace(message, text=HIDDEN, files=()) if message.note else replace(message, reasoning=())

    def event(self, event: e.Event) -> e.Event | None:
        """None if the whole event is hidden."""
        if not self.hidden or isinstance(event, _HARMLESS):
            return event
        # What passes between members is a tool's or a step's result, or may be made from one.
        between_members = self._results and event.parent_run_id is not None
        match event:
            case e.RunStartedEvent():
                return replace(event, input=HIDDEN) if between_members else event
            case e.RunCompletedEvent():
                return replace(event, output=HIDDEN) if between_members else event
            case e.ModelCallStartedEvent():
                return replace(event, instructions=HIDDEN) if self._instructions else event
            case e.StateChangedEvent():
                return None if self._state else event
            case e.ReasoningDeltaEvent():
                return None if self._quotes else event
            case e.ModelCallCompletedEvent():
                return replace(event, response=self._response(event.response, event.purpose))
            case e.StepStartedEvent():  # a workflow may pass anything to a step
                return replace(event, arguments=None)
            case e.HistoryShortenedEvent():
                return event
            case e.HistoryCondensedEvent():
                return replace(event, summary=HIDDEN) if self._quotes else event
            case e.MessageEvent():
                return replace(event, message=self.message(event.message))
            case e.ToolCallCompletedEvent():
                hidden = self._hides_result(event.tool, event.status in ("error", "failed", "unknown"))
                return replace(event, result=HIDDEN, files=()) if hidden else event
            case e.StepCompletedEvent():
                return replace(event, result=HIDDEN) if self._results else event
            case e.InputAnsweredEvent():  # with no verdict, it may be the result of a call that was in doubt
                return replace(event, value=HIDDEN) if self._results and event.approved is None else event
            case e.RunFailedEvent() | e.CallFailedEvent() | e.FailureContainedEvent():
                return replace(event, error=_unexplained(event.error.path)) if self._errors else event
        return None

    def _response(self, response: ModelResponse, purpose: str) -> ModelResponse:
        if self._quotes:
            response = replace(response, text=response.text if purpose == "reply" else HIDDEN, reasoning=[])
        if self._errors and response.failed_models:
            response = replace(
                response, failed_models=tuple(replace(f, message=_FAILED) for f in response.failed_models)
            )
        return response

    def _hides_result(self, tool: str, is_error: bool) -> bool:
        # The result of `ask_user` is the user's own reply.
        return (self._results and tool != "ask_user") or (self._errors and is_error)


def _unexplained(path: tuple[str, ...]) -> Failure:
    return Failure(path=path, message=_FAILED, type="RunError")


EVERYTHING = Visibility()
