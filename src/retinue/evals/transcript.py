"""What a scorer is given."""

from collections.abc import Mapping, Sequence
from typing import Any

from retinue.core import events as e
from retinue.core.jsonio import as_text
from retinue.core.messages import Message, ToolCall
from retinue.engine.format import keys
from retinue.engine.format.conversation import opening
from retinue.engine.format.records import read_request
from retinue.engine.reading.result import RunResult
from retinue.evals.report import summed


class TrialResult(RunResult[Any]):
    """The result of a trial's last run, with what happened over all of its turns.

    `usage` and `events` cover every turn. `dependencies` are those that `evaluate` gave to this trial.
    """

    def __init__(self, runs: Sequence[RunResult[Any]], events: list[e.Event], dependencies: Mapping[str, Any]) -> None:
        vars(self).update(vars(runs[-1]))
        self._runs = list(runs)
        self.usage = summed(run.usage for run in runs)
        self.events: list[e.Event] = events
        self.dependencies: Mapping[str, Any] = dependencies

    @property
    def text(self) -> str:
        """The output as text, or else as JSON."""
        return as_text(self._outcome.output)

    @property
    def conversation(self) -> list[Message]:
        """What the user and the member said to each other: inputs, questions, replies and outputs."""
        said: list[Message] = []
        for run in self._runs:
            request = read_request(run._row.request)
            messages = opening(request.input, request.shape)
            said += [m for m in messages if m.role != "tool" and m.text and not m.note]
            said += questions_and_replies([event for event in self.events if event.root_run_id == run.run_id])
            if run.status == "completed":
                said.append(Message("assistant", as_text(run._outcome.output)))
        return said

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that ran or were put up for approval, in order, at any depth. Handing work on is not among them."""
        return list(tool_calls_in(self.events).values())

    @property
    def tool_results(self) -> list[dict[str, Any]]:
        """For each of `tool_calls`: its `tool`, `arguments`, `status` and `result`."""
        ends = {(end.run_id, end.step): end for end in self.events if isinstance(end, e.ToolCallCompletedEvent)}
        return [
            {"tool": call.name, "arguments": call.arguments, "status": end and end.status, "result": end and end.result}
            for place, call in tool_calls_in(self.events).items()
            for end in [ends.get(place)]
        ]

    @property
    def members(self) -> list[str]:
        """The name of each member as it began work, at any depth."""
        return [event.path[-1] for event in self.events if isinstance(event, e.RunStartedEvent) and not event.resumed]


def tool_calls_in(events: Sequence[e.Event]) -> dict[tuple[str, str], ToolCall]:
    """By the run and the step of each."""
    calls: dict[tuple[str, str], ToolCall] = {}
    for event in events:
        call_key, _, segment = event.step.rpartition("/")
        match event:
            case e.ToolCallStartedEvent():
                calls[event.run_id, event.step] = ToolCall(event.tool, event.arguments, event.call_id)
            case e.InputRequestedEvent(request=request) if segment == keys.APPROVAL:
                calls[event.run_id, call_key] = ToolCall(request.tool or "", request.arguments or {})
            case e.RunStartedEvent() if segment == keys.DELEGATE:
                calls.pop((event.parent_run_id or "", call_key), None)
    return calls


def questions_and_replies(events: Sequence[e.Event]) -> list[Message]:
    asked: set[str] = set()
    said: list[Message] = []
    for event in events:
        if isinstance(event, e.InputRequestedEvent) and event.request.kind == "question":
            asked.add(event.request.id)
            said.append(Message("assistant", event.request.question or ""))
        elif isinstance(event, e.InputAnsweredEvent) and event.request_id in asked and not event.expired:
            said.append(Message("user", as_text(event.value)))
    return said
