"""What is known of a tree from its events. Applying an event costs the same however many came before."""

from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from retinue.core import events as ev
from retinue.core.usage import NO_USAGE, Usage
from retinue.view.text import arguments_text, one_line

State = Literal["working", "done", "failed", "paused", "cancelled", "said", "noted"]

_TAIL = 4000  # characters of streamed text to keep, which is more than a screen shows
_ENDINGS: dict[type[ev.Event], State] = {
    ev.RunCompletedEvent: "done",
    ev.RunFailedEvent: "failed",
    ev.RunPausedEvent: "paused",
    ev.RunCancelledEvent: "cancelled",
}
_REQUESTS = {"approval": "needs approval", "question": "needs an answer", "in_doubt": "is in doubt"}


@dataclass(slots=True, eq=False)
class Node:
    """A run, a call or a remark. All but `text` and `reasoning` are already safe to print."""

    kind: Literal["run", "call", "remark"]
    state: State
    name: str = ""
    detail: str = ""
    result: str = ""
    seq: int = 0  # of a run's start, or a call's latest event
    children: list["Node"] = field(default_factory=list)
    parent: "Node | None" = None
    since: float | None = None  # when the present attempt began
    spent: float = 0.0  # seconds, in attempts that ended
    tokens: int = 0
    text: str = ""
    reasoning: str = ""
    waiting_for_model: bool = False
    member_kind: str = ""

    def seconds(self, now: float) -> float:
        return self.spent + (0 if self.since is None else now - self.since)

    def begin(self, time: float) -> None:
        self.state, self.since, self.result = "working", time, ""

    def end(self, state: State, time: float) -> None:
        self.state, self.spent, self.since = state, self.seconds(time), None
        self.text, self.reasoning, self.waiting_for_model = "", "", False


class Tree:
    def __init__(self) -> None:
        self.root: Node | None = None
        self.usage: Usage = NO_USAGE  # known once the root has ended
        self.runs: dict[str, Node] = {}
        self._calls: dict[tuple[str | None, str], Node] = {}
        self._requests: dict[str, Node] = {}

    def apply(self, event: ev.Event) -> None:
        run = self.runs.get(event.run_id)
        if run is None:
            if event.parent_run_id is not None and not isinstance(event, ev.RunStartedEvent):
                return  # a resume begins with its answers, before the runs that asked have started again
            run = self._add_run(event)
        match event:
            case ev.TextDeltaEvent():
                run.text = (run.text + event.text)[-_TAIL:]
            case ev.ReasoningDeltaEvent():
                run.reasoning = (run.reasoning + event.text)[-_TAIL:]
            case ev.TextResetEvent() | ev.ModelCallStartedEvent():
                run.text, run.reasoning, run.waiting_for_model = "", "", True
            case ev.ModelCallCompletedEvent():
                self._replied(run, event)
            case ev.UsageAddedEvent():
                _count(run, event.usage.total_tokens)
            case ev.RunStartedEvent():
                run.begin(event.time)
            case ev.RunCompletedEvent() | ev.RunFailedEvent() | ev.RunPausedEvent() | ev.RunCancelledEvent():
                run.end(_ENDINGS[type(event)], event.time)
                run.tokens = event.usage.total_tokens
                if run is self.root:
                    self.usage = event.usage
                if isinstance(event, ev.RunFailedEvent) and event.error.path == event.path:
                    run.result = one_line(event.error.message)
            case _:
                self._apply_to_call(run, event)
                self._remark_on(run, event)

    def _add_run(self, event: ev.Event) -> Node:
        """A delegate takes the place of the call that asked for it, and a run that a tool calls goes beneath it."""
        node = Node("run", "working", seq=event.seq)
        parent = self.runs.get(event.parent_run_id or "", self.root)
        caller = self._call_around(event.parent_run_id, event.step)
        if parent is None:
            self.root = node
        elif caller and caller.kind == "call" and parent.member_kind == "team" and caller.name.startswith("ask_"):
            node = caller
            node.kind, node.seq = "run", event.seq
        else:
            _adopt(caller or parent, node)
        node.name, node.since = one_line(event.path[-1]), event.time
        if isinstance(event, ev.RunStartedEvent):
            node.member_kind = event.kind
            # Elsewhere the input is the line above, or the same for all.
            if event.input is not None and parent and parent.member_kind in ("agent", "team", "workflow"):
                node.detail = one_line(event.input)
        self.runs[event.run_id] = node
        return node

    def _call_around(self, run_id: str | None, step: str) -> Node | None:
        return self._calls.get((run_id, step)) or self._calls.get((run_id, step.rpartition("/")[0]))

    def _replied(self, run: Node, event: ev.ModelCallCompletedEvent) -> None:
        run.text, run.reasoning, run.waiting_for_model = "", "", False
        if event.purpose == "reply" and event.response.text.strip():
            _adopt(run, Node("remark", "said", detail=one_line(event.response.text), seq=event.seq))
        _count(run, event.usage.total_tokens)

    def _call(self, run: Node, event: ev.Event, name: str) -> Node:
        call = self._calls.get((event.run_id, event.step))
        if call is None:
            call = self._calls[event.run_id, event.step] = Node("call", "working", one_line(name), seq=event.seq)
            _adopt(run, call)
        call.seq = event.seq
        return call

    def _apply_to_call(self, run: Node, event: ev.Event) -> None:
        known = self._calls.get((event.run_id, event.step))
        if known is not None and known.kind == "run":
            return  # a delegate's own events say how it went
        match event:
            case ev.ToolCallStartedEvent():
                call = self._call(run, event, event.tool)
                call.detail = arguments_text(event.arguments)
                call.begin(event.time)
            case ev.StepStartedEvent():
                self._call(run, event, event.name).begin(event.time)
            case ev.ToolCallCompletedEvent():
                call = self._call(run, event, event.tool)
                states: dict[str, State] = {"ok": "done", "denied": "cancelled", "unknown": "cancelled"}
                call.end(states.get(event.status, "failed"), event.time)
                call.result = call.result if event.status == "failed" and call.result else _result(event.result)
            case ev.StepCompletedEvent():
                call = self._call(run, event, event.name)
                call.end("done", event.time)
                call.result = _result(event.result)
            case ev.CallFailedEvent() if known is not None:
                known.end("failed", event.time)
                known.result = one_line(event.error.message)
            case ev.CallInterruptedEvent() if known is not None:
                known.end("paused" if event.paused else "cancelled", event.time)

    def _remark_on(self, run: Node, event: ev.Event) -> None:
        if isinstance(event, ev.InputRequestedEvent):
            self._requests[event.request.id] = self._asking(run, event)
        elif isinstance(event, ev.InputAnsweredEvent) and event.request_id in self._requests:
            asked = self._requests.pop(event.request_id)
            asked.state, asked.result = "noted", answer_given(event)
        elif text := remark(event):
            _adopt(run, Node("remark", "noted", detail=text, seq=event.seq))

    def _asking(self, run: Node, event: ev.InputRequestedEvent) -> Node:
        """A request about a call is shown on that call's line."""
        request = event.request
        if request.kind == "question" or not request.is_for_person:
            asker = self._call_around(event.run_id, event.step)
            if asker is None or asker.name != "ask_user":
                return _adopt(asker or run, Node("remark", "paused", detail=remark(event), seq=event.seq))
        call = self._call(run, replace(event, step=event.step.rpartition("/")[0]), request.tool or "")
        call.end("paused", event.time)
        call.detail, call.result = call.detail or arguments_text(request.arguments or {}), _REQUESTS[request.kind]
        return call


def _count(run: Node | None, tokens: int) -> None:
    while run is not None:
        run.tokens += tokens
        run = run.parent


def _adopt(parent: Node, child: Node) -> Node:
    child.parent = parent
    parent.children.append(child)
    return child


def _result(value: object) -> str:
    return "" if value is None else one_line(value)


def answer_given(event: ev.InputAnsweredEvent) -> str:
    if event.expired:
        return "expired"
    verdict = {True: "approved", False: "denied", None: ""}[event.approved]
    return ": ".join(part for part in (verdict, _result(event.value)) if part)


def remark(event: ev.Event) -> str:
    """A line about an event that is neither a run's nor a call's start or end, if it deserves one."""
    match event:
        case ev.HandoffEvent():
            return f"handoff: {one_line(event.source)} → {one_line(event.target)}"
        case ev.InputRequestedEvent(request=request) if not request.is_for_person:
            return f"waits for {one_line(request.describe_wait())}"
        case ev.InputRequestedEvent(request=request):
            call = f"{one_line(request.tool or '')}({arguments_text(request.arguments or {})})"
            subject = one_line(request.question or "") if request.kind == "question" else call
            return f"{_REQUESTS[request.kind]}: {subject}"
        case ev.FailureContainedEvent():
            verb = {"report": "reported", "ignore": "ignored", "caught": "caught"}[event.action]
            return f"failure {verb}: {one_line(event.error.message)}"
        case ev.HistoryCondensedEvent():
            return "history condensed"
        case ev.HistoryShortenedEvent():
            return f"{len(event.handles)} message(s) {'cut to a preview' if event.characters else 'cleared'}"
        case ev.CustomEvent():
            return ": ".join(part for part in (one_line(event.name), _result(event.data)) if part)
    return ""
