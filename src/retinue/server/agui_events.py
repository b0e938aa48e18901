"""Turns a tree's events into AG-UI's. No I/O.

AG-UI is strict: whatever is opened is closed before the run finishes, and a sub-agent's id is used once in a run.
It has no way to take text back but to send the whole transcript again, so one is kept here.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from retinue.core import events
from retinue.core.jsonio import as_text, dumps
from retinue.core.messages import ToolCall
from retinue.core.pauses import Request
from retinue.engine.reading.result import RunResult
from retinue.server.agui_interrupts import interrupt
from retinue.server.agui_state import SharedState
from retinue.server.ids import as_given
from retinue.server.problems import INTERRUPTED
from retinue.tools.frontend import is_frontend_call

Wire = dict[str, Any]


def _present(**fields: Any) -> Wire:
    """AG-UI refuses null where a field is optional."""
    return {name: value for name, value in fields.items() if value is not None}


@dataclass
class _Reply:
    id: str
    author: str
    owner: str | None  # its sub-agent
    message: Wire | None = None  # its entry in the transcript, once it has one
    writing: bool = False
    thinking: bool = False
    thought: bool = False


@dataclass
class _Call:
    id: str
    call: ToolCall
    reply: _Reply
    requested: bool = False


class Translator:
    def __init__(
        self, thread_id: str, run_id: str, transcript: list[Wire], seen: Iterable[events.Event], state: SharedState
    ) -> None:
        """`seen` are the events of earlier attempts. The client has those, but their calls may still be open."""
        self._ids = {"threadId": thread_id, "runId": run_id}
        self._state = state
        self._answered = {message.get("toolCallId") for message in transcript}  # calls whose results the client has
        self._transcript: list[Wire] = []
        self._subagents: dict[str, str] = {}  # by run id
        self._active: set[str] = set()
        self._finished: set[str] = set()
        self._replies: dict[tuple[str, str], _Reply] = {}  # by run id and step
        self._calls: dict[tuple[str, str], _Call] = {}  # those with no result yet, by run id and call id
        self._steps: dict[tuple[str, str], _Call] = {}  # by run id and step
        self.requests: dict[str, Wire] = {}  # the call and the sub-agent that each came from, by its id
        self._usage: dict[tuple[str, str], Wire] = {}
        self._models: dict[tuple[str, str], tuple[str, str]] = {}
        self._last_said = ""
        for event in seen:
            self.translate(event)
        self._transcript = transcript
        self._finished.clear()
        self._usage.clear()

    def start(self) -> Wire:
        return {"type": "RUN_STARTED", **self._ids, "protocolVersion": "1.0"}

    def give_up(self) -> Wire:
        return {"type": "RUN_FINISHED", **self._ids, "outcome": {"type": "cancelled"}}

    def translate(self, event: events.Event) -> list[Wire]:
        return [{**wire, "timestamp": int(event.time * 1000)} for wire in self._translate(event)]

    def _translate(self, event: events.Event) -> Iterator[Wire]:
        key = event.run_id, event.step
        reply = self._replies.get(key)
        owner = self._subagents.get(event.run_id)
        match event:
            case events.TextDeltaEvent() if reply:
                yield from self._write(reply, event.text)
            case events.ReasoningDeltaEvent() if reply:
                yield from self._think(reply, event.text)
            case events.TextResetEvent() if reply:
                yield from self._settle(reply, "")
            case events.ModelCallStartedEvent():
                self._models[key] = event.provider, event.model
                if event.purpose == "reply":
                    self._replies[key] = _Reply(_message_id(event), event.path[-1], owner)
            case events.ModelCallCompletedEvent():
                self._count(event)
                if event.purpose == "reply":
                    self._replies.pop(key, None)
                    yield from self._replied(reply or _Reply(_message_id(event), event.path[-1], owner), event)
            case events.CallFailedEvent() | events.CallInterruptedEvent() if reply:
                yield from self._settle(self._replies.pop(key), "")
            case events.ToolCallStartedEvent() if call := self._calls.get((event.run_id, event.call_id)):
                self._steps[key] = call
            case events.ToolCallCompletedEvent() if call := self._calls.pop((event.run_id, event.call_id), None):
                if call.id in self._answered:
                    return
                id = f"{call.id}:result"
                result = _present(toolCallId=call.id, content=as_text(event.result), subagentRunId=call.reply.owner)
                self._transcript.append({"id": id, "role": "tool", **result})
                yield {"type": "TOOL_CALL_RESULT", "messageId": id, **result}
            case events.InputRequestedEvent():
                call = self._call_around(*key) or self._call_awaiting(event.run_id, event.request)
                self.requests[event.request.id] = _present(subagentRunId=owner, toolCallId=call and call.id)
            case events.StateChangedEvent():
                yield from self._state.update(event.state)
            case events.HandoffEvent():
                yield _custom("handoff", {"source": event.source, "target": event.target}, owner)
            case events.CustomEvent():
                yield _custom(event.name, events.public_json(event.data), owner)
            case events.RunStartedEvent() if event.parent_run_id:
                yield from self._subagent_started(event, event.parent_run_id)
            case _ if isinstance(event, events.RUN_ENDINGS) and owner in self._active:
                yield self._subagent_ended(event, owner)

    def _entry(self, reply: _Reply) -> Wire:
        if reply.message is None:
            reply.message = _present(id=reply.id, role="assistant", name=reply.author, subagentRunId=reply.owner)
            self._transcript.append(reply.message)
        return reply.message

    def _write(self, reply: _Reply, text: str) -> Iterator[Wire]:
        if not text:
            return
        yield from self._stop_thinking(reply)
        ids = _present(messageId=reply.id, subagentRunId=reply.owner)
        if not reply.writing:
            reply.writing = True
            yield {"type": "TEXT_MESSAGE_START", **ids, "role": "assistant", "name": reply.author}
        message = self._entry(reply)
        message["content"] = message.get("content", "") + text
        yield {"type": "TEXT_MESSAGE_CONTENT", **ids, "delta": text}

    def _think(self, reply: _Reply, text: str) -> Iterator[Wire]:
        if not text:
            return
        ids = _present(messageId=f"{reply.id}:reasoning", subagentRunId=reply.owner)
        if not reply.thinking:
            reply.thinking = reply.thought = True
            yield {"type": "REASONING_START", **ids}
            yield {"type": "REASONING_MESSAGE_START", **ids, "role": "reasoning"}
        yield {"type": "REASONING_MESSAGE_CONTENT", **ids, "delta": text}

    def _stop_thinking(self, reply: _Reply) -> Iterator[Wire]:
        if reply.thinking:
            reply.thinking = False
            ids = _present(messageId=f"{reply.id}:reasoning", subagentRunId=reply.owner)
            yield {"type": "REASONING_MESSAGE_END", **ids}
            yield {"type": "REASONING_END", **ids}

    def _settle(self, reply: _Reply, text: str) -> Iterator[Wire]:
        """Close the reply's message, leaving the client with exactly `text` whatever was streamed."""
        sent = (reply.message or {}).get("content", "")
        if not text.startswith(sent):
            yield from self._settle(reply, sent)
            self._transcript = [message for message in self._transcript if message is not reply.message]
            reply.message, sent = None, ""
            yield {"type": "MESSAGES_SNAPSHOT", "messages": [dict(message) for message in self._transcript]}
        yield from self._write(reply, text[len(sent) :])
        yield from self._stop_thinking(reply)
        if reply.writing:
            reply.writing = False
            yield _present(type="TEXT_MESSAGE_END", messageId=reply.id, subagentRunId=reply.owner)

    def _replied(self, reply: _Reply, event: events.ModelCallCompletedEvent) -> Iterator[Wire]:
        response = event.response
        if not reply.thought:
            yield from self._think(reply, "\n\n".join(item.text for item in response.reasoning if item.text))
        yield from self._settle(reply, response.text)
        if reply.owner is None:
            self._last_said = response.text
        for position, call in enumerate(response.tool_calls):
            if position in event.routing:
                continue
            id = f"{reply.id}:{position}"  # providers' own ids repeat from one member to the next
            self._calls[event.run_id, call.id] = _Call(id, call, reply)
            arguments = call.malformed or dumps(call.arguments).decode()
            function = {"name": call.name, "arguments": arguments}
            self._entry(reply).setdefault("toolCalls", []).append({"id": id, "type": "function", "function": function})
            ids = _present(toolCallId=id, subagentRunId=reply.owner)
            yield {"type": "TOOL_CALL_START", **ids, "toolCallName": call.name, "parentMessageId": reply.id}
            yield {"type": "TOOL_CALL_ARGS", **ids, "delta": arguments}
            yield {"type": "TOOL_CALL_END", **ids}

    def _call_around(self, run_id: str, step: str) -> _Call | None:
        while step and (run_id, step) not in self._steps:
            step = step.rpartition("/")[0]
        return self._steps.get((run_id, step))

    def _call_awaiting(self, run_id: str, request: Request) -> _Call | None:
        """The call that an approval is for. It has not started, so no event has tied it to a step."""
        started = {call.id for call in self._steps.values()}
        calls = [
            call
            for (run, _), call in self._calls.items()
            if run == run_id and call.call.name == request.tool and not call.requested and call.id not in started
        ]
        found = min(calls, key=lambda call: call.call.arguments != request.arguments, default=None)
        if found:
            found.requested = True
        return found

    def _count(self, event: events.ModelCallCompletedEvent) -> None:
        if model := self._models.pop((event.run_id, event.step), None):
            usage = event.usage
            total = self._usage.setdefault(model, {"provider": model[0], "model": model[1]})
            counts = {
                "inputTokens": usage.input_tokens,
                "outputTokens": usage.output_tokens,
                "totalTokens": usage.total_tokens,
                "reasoningTokens": usage.reasoning_tokens,
                "cachedInputTokens": usage.cached_tokens,
                "cacheWriteInputTokens": usage.cache_write_tokens,
            }
            total.update({name: total.get(name, 0) + count for name, count in counts.items()})

    def _subagent_started(self, event: events.RunStartedEvent, parent: str) -> Iterator[Wire]:
        id = self._subagents.get(event.run_id) or as_given(event.run_id)
        if id in self._active:
            return
        if id in self._finished:  # a retry
            id = _message_id(event)
        self._subagents[event.run_id] = id
        self._active.add(id)
        call = self._call_around(parent, event.step)
        yield _present(
            type="SUBAGENT_STARTED",
            subagentRunId=id,
            name=event.path[-1],
            parentSubagentRunId=self._subagents.get(parent),
            parentToolCallId=call and call.id,
            parentMessageId=call and call.reply.id,
        )

    def _subagent_ended(self, event: events.Event, id: str) -> Wire:
        self._active.remove(id)
        self._finished.add(id)
        match event:
            case events.RunCompletedEvent():
                return _present(type="SUBAGENT_FINISHED", subagentRunId=id, result=events.public_json(event.output))
            case events.RunPausedEvent():
                asked = [request.id for request in event.pending if not is_frontend_call(request)]
                own = [key for key in asked if self.requests.get(key, {}).get("subagentRunId") == id]
                outcome = {"type": "suspended", "interruptIds": own}
                return {"type": "SUBAGENT_FINISHED", "subagentRunId": id, "outcome": outcome}
            case events.RunFailedEvent():
                message, code = str(event.error), event.error.type
            case _:
                message, code = "It was stopped.", "cancelled"
        return {"type": "SUBAGENT_ERROR", "subagentRunId": id, "message": message, "code": code}

    def finish(self, result: RunResult[Any]) -> Iterator[Wire]:
        for reply in self._replies.values():
            yield from self._settle(reply, "")
        for id in sorted(self._active):
            yield self._subagent_ended(events.RunCancelledEvent(), id)
        usage = list(self._usage.values())
        yield from self._state.finish(result.state)
        if result.status not in ("completed", "paused", "cancelled"):
            message = str(result.error or INTERRUPTED)
            yield {"type": "RUN_ERROR", "message": message, "code": f"run_{result.status}", "usage": usage}
            return
        output = result.to_dict()["output"]
        if output is not None and as_text(output) != self._last_said:
            yield from self._settle(_Reply(f"{as_given(result.run_id)}:output", result.member, None), as_text(output))
        outcome = self._outcome(result)
        yield _present(type="RUN_FINISHED", **self._ids, result=output, outcome=outcome, usage=usage)

    def _outcome(self, result: RunResult[Any]) -> Wire:
        if result.status != "paused":
            return {"type": "success" if result.status == "completed" else "cancelled"}
        if asked := [request for request in result.pending if not is_frontend_call(request)]:
            return {
                "type": "interrupt",
                "interrupts": [interrupt(one) | self.requests.get(one.id, {}) for one in asked],
            }
        # To AG-UI, a run that waits only for the client's tools has finished.
        waiting = {self.requests.get(request.id, {}).get("toolCallId") for request in result.pending}
        return {
            "type": "success",
            "pendingToolCallIds": [call.id for call in self._calls.values() if call.id in waiting],
        }


def tool_call_ids(stored: Iterable[events.Event]) -> dict[str, str]:
    """The id that the client knows for the tool call behind each request."""
    requests = Translator("", "", [], stored, SharedState(None, ())).requests
    return {id: about["toolCallId"] for id, about in requests.items() if "toolCallId" in about}


def _message_id(event: events.Event) -> str:
    return f"{as_given(event.root_run_id)}:{event.seq}"


def _custom(name: str, value: Any, owner: str | None) -> Wire:
    return {**_present(type="CUSTOM", name=name, subagentRunId=owner), "value": value}
