"""A journal arranged as the tree of steps that wrote it, for a replay to look things up in.

A failure stands on a replay, so that whatever handled it takes the same path again. It is reopened only if it
brought down the step above it, for then going on means trying it again.
"""

from collections.abc import Iterator

from retinue.core import events as e
from retinue.core.usage import Usage
from retinue.engine.budget import Tally
from retinue.engine.records import Record
from retinue.engine.state import Write

_OUT_OF_TIME = ("TimeoutError", "ToolTimeoutError", "LimitError", "CancelledError")


class Past:
    """What the journal says of one step."""

    def __init__(self, parent: "Past | None", segment: str, seq: int) -> None:
        self.parent = parent
        self.segment = segment
        self.children: dict[str, Past] = {}
        self.first: Record | None = None
        self.done: Record | None = None
        self.draft: Record | None = None
        self.failure: Record | None = None  # one that stands
        self.given_up: Record | None = None  # by the code that took it, which went on without it
        self.failures = 0  # since it was last reopened
        self.failed_at = 0  # the seq of its last failure
        self.contained: e.FailureContainedEvent | None = None
        self.starts = 0
        self.started_at = 0  # the seq of its first start
        self.in_doubt = False
        # It began after a sibling was cancelled or failed, so a replay that goes better need not reach it.
        self.optional: bool = parent is not None and parent.unsettled
        self.unsettled: bool = False
        self.began = seq
        self.last_start = seq  # of any child
        # The rest is for a step that is a run.
        self.run: RunPast | None = None

    def writes(self) -> Iterator[Write]:
        for child in self.children.values():
            yield from child.writes()
        for record in (self.draft, self.done):
            if record and record.writes:
                yield from record.writes

    def reopen(self) -> None:
        self.failure, self.failures = None, 0

    def take_up_again(self, since: int) -> None:
        """The steps that were given up from here on went down with this one, so going on means taking them again."""
        for child in self.children.values():
            if child.given_up and child.given_up.event.seq >= since:
                child.given_up = None

    def last_start_before_giving_up(self) -> int:
        """Unlike `last_start`, this leaves out the steps of a `finally` block that ran on the way out."""
        last = max((c.given_up.event.seq for c in self.children.values() if c.given_up), default=0)
        return max((c.began for c in self.children.values() if c.began <= last), default=0)

    def describe(self) -> str:
        match self.first and self.first.event:
            case e.RunStartedEvent(path=path):
                return f"a call to {path[-1]!r}"
            case e.ToolCallStartedEvent(tool=name) | e.ToolCallCompletedEvent(tool=name):
                return f"a call to the tool {name!r}"
            case e.StepStartedEvent(name=name) | e.StepCompletedEvent(name=name):
                return f"the step {name!r}"
            case e.InputRequestedEvent(request=request):
                return f"the question {request.question!r}"
        return "a model call" if self.first else "a tool call"


class RunPast:
    def __init__(self, node: Past, parent: "RunPast | None") -> None:
        self.node = node
        self.parent = parent
        self.records: list[Record] = []
        self.tally = Tally()
        self.seconds = 0.0
        self.attempt: e.RunStartedEvent | None = None  # one that has not ended

    def lineage(self) -> Iterator["RunPast"]:
        run: RunPast | None = self
        while run:
            yield run
            run = run.parent


class Index:
    def __init__(self) -> None:
        self.root = Past(None, "", 0)
        self.runs: dict[str, RunPast] = {}
        self.requests: dict[str, Past] = {}
        self.open_calls: dict[Past, e.Event] = {}
        self._seen = 0

    def catch_up(self, records: list[Record]) -> "Index":
        for record in records[self._seen :]:
            self._apply(record)
        self._seen = len(records)
        return self

    def find(self, run_id: str, step: str, seq: int = 0) -> Past:
        node = self.runs[run_id].node
        for segment in step.split("/") if step else ():
            if segment not in node.children:
                node.children[segment] = Past(node, segment, seq)
                node.last_start = seq
            node = node.children[segment]
        return node

    def _apply(self, record: Record) -> None:
        event = record.event
        if isinstance(event, e.RunStartedEvent) and event.run_id not in self.runs:
            parent = event.parent_run_id
            node = self.root if parent is None else self.find(parent, event.step, event.seq)
            node.run = self.runs[event.run_id] = RunPast(node, None if parent is None else self.runs[parent])
        run = self.runs[event.run_id]
        run.records.append(record)
        own = isinstance(event, (e.RunStartedEvent, *e.RUN_ENDINGS))
        node = run.node if own else self.find(event.run_id, event.step, event.seq)
        if record.given_up_after is not None:
            node.given_up = record
            return
        node.first = node.first or record
        self.open_calls.pop(node, None)
        if isinstance(event, e.RUN_ENDINGS) and run.attempt:
            run.seconds += event.time - run.attempt.time
            run.attempt = None
        match event:
            case e.RunStartedEvent():
                run.attempt, node.failure, node.given_up, node.unsettled = event, None, None, False
            case e.ModelCallStartedEvent():
                node.failure, self.open_calls[node] = None, event
            case e.ToolCallStartedEvent() | e.StepStartedEvent():
                if isinstance(event, e.ToolCallStartedEvent) and not node.starts:
                    for above in run.lineage():
                        above.tally.tool_calls += 1
                node.starts, node.started_at, node.given_up = node.starts + 1, node.started_at or event.seq, None
                node.failure, node.in_doubt, node.unsettled, self.open_calls[node] = None, True, False, event
            case e.RunFailedEvent() | e.CallFailedEvent():
                self._failed(run, node, record)
            case e.CallInterruptedEvent() | e.RunCancelledEvent() | e.RunPausedEvent():
                _stopped(node, event)
            case e.FailureContainedEvent():
                node.contained = event
                if node.parent and event.action != "caught":
                    node.parent.unsettled = False
            case e.InputRequestedEvent():
                self.requests[event.request.id] = node
            case _:
                if isinstance(event, e.ModelCallCompletedEvent) and not node.draft:
                    self._paid(run, event.usage)
                node.in_doubt = False
                if record.role == "draft":
                    node.draft, self.open_calls[node] = record, event
                else:
                    node.done = record

    def _failed(self, run: RunPast, node: Past, record: Record) -> None:
        event = record.event
        if isinstance(event, e.CallFailedEvent) and event.usage is not None:  # the reply itself was unusable
            if not node.draft:
                self._paid(run, event.usage)
            node.draft = None
        node.failure, node.failed_at = record, event.seq
        node.failures += 1
        node.in_doubt = node.in_doubt and not record.final
        reopened = []
        for child in node.children.values():
            failure = child.failure and not child.contained and child.failure.event
            if failure and (str(failure.error) == str(event.error) or failure.seq > node.last_start):
                child.reopen()
                reopened.append(failure.seq)
        ran_out = not reopened and event.error.type in _OUT_OF_TIME
        node.take_up_again(
            node.last_start_before_giving_up() if ran_out else min(node.last_start, *reopened, event.seq)
        )
        if node.parent:
            node.parent.unsettled = True

    def _paid(self, run: RunPast, usage: Usage) -> None:
        for above in run.lineage():
            above.tally.model_calls += 1
            above.tally.add(usage)


def _stopped(node: Past, event: e.Event) -> None:
    if node.parent:
        node.parent.unsettled = True
    if isinstance(event, e.RunPausedEvent) or getattr(event, "paused", False):
        node.in_doubt = False
    elif getattr(event, "reason", None) == "interrupted":
        node.take_up_again(node.last_start)
    else:
        node.take_up_again(node.last_start_before_giving_up())
