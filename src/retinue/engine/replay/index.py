"""A journal, arranged as the tree of the steps that wrote it, so that a replay can look each step up.

A step that failed fails again on a replay, so that the code which handled the failure takes the same path. There is
one exception: if no code handled the failure, the step is *reopened*, because resuming means trying it again.
"""

from collections.abc import Iterator
from typing import Any

from retinue.core import events as e
from retinue.core.usage import Usage
from retinue.engine.budget import Tally
from retinue.engine.format.records import Record
from retinue.engine.format.writes import Write, changed

_OUT_OF_TIME = ("TimeoutError", "ToolTimeoutError", "LimitError", "CancelledError")


class RecordedStep:
    """What the journal says of one step."""

    def __init__(self, parent: "RecordedStep | None", segment: str, seq: int) -> None:
        self.parent = parent
        self.segment = segment
        self.children: dict[str, RecordedStep] = {}
        self.first: Record | None = None
        self.done: Record | None = None
        self.draft: Record | None = None  # its result, before its "after" hooks
        self.failure: Record | None = None  # unless it has been reopened
        self.cancelled: Record | None = None  # by a workflow, which went on without its result
        self.failures = 0  # since it was last reopened
        self.failed_at = 0  # the seq of its last failure
        self.contained: e.FailureContainedEvent | None = None
        self.starts = 0
        self.started_at = 0  # the seq of its first start
        self.in_doubt = False  # it started, and nobody knows whether it took effect
        # It began after a sibling failed or was cancelled. If the sibling succeeds on a replay, it may not be reached.
        self.optional: bool = parent is not None and parent.disrupted
        self.disrupted: bool = False  # one of its children has failed or been cancelled
        self.began = seq  # of its first record
        self.last_start = seq  # of any child
        self.run: RecordedRun | None = None  # if the step is a member's run

    def writes(self) -> Iterator[Write]:
        for child in self.children.values():
            yield from child.writes()
        for record in (self.draft, self.done):
            if record and record.writes:
                yield from record.writes

    @property
    def is_given_up(self) -> bool:
        """Whether the code has gone on without it, or without a step above it."""
        return bool(self.cancelled or (self.parent and (self.parent.done or self.parent.is_given_up)))

    def reopen(self) -> None:
        self.failure, self.failures = None, 0

    def reopen_unhandled(self, stop_reason: str | None = None) -> None:
        """Reopen each failure beneath it that no code had yet handled when its run failed or was cancelled.

        A crash is different: the failure is replayed, so that the run goes on as it would have. Only a LimitError is
        reopened then, because the resume may have raised the limit.
        """
        stop_reason = self.run.stop_reason if self.run else stop_reason
        was_crash = stop_reason == "interrupted"
        for child in self.children.values():
            failure = child.failure and not child.contained and child.failure.event
            if stop_reason and failure:
                was_handled = failure.seq < self.last_start  # the code went on to another step
                if not was_handled and (not was_crash or failure.error.type == "LimitError"):
                    child.reopen()
                    self.reopen_cancelled(failure.seq)
            if not (child.done or child.failure or child.cancelled):
                child.reopen_unhandled(stop_reason)

    def reopen_cancelled(self, since: int) -> None:
        """Children that were cancelled from `since` on were stopped by this step's own end, so they run again."""
        for child in self.children.values():
            if child.cancelled and child.cancelled.event.seq >= since:
                child.cancelled = None

    def last_start_before_cancel(self) -> int:
        """Unlike `last_start`, this leaves out the steps of a `finally` block that ran on the way out."""
        last = max((c.cancelled.event.seq for c in self.children.values() if c.cancelled), default=0)
        return max((c.began for c in self.children.values() if c.began <= last), default=0)

    def describe(self) -> str:
        match self.first and self.first.event:
            case e.RunStartedEvent(path=path):
                return f"a call to {path[-1]!r}"
            case e.ToolCallStartedEvent(tool=name) | e.ToolCallCompletedEvent(tool=name):
                return f"a call to the tool {name!r}"
            case e.StepStartedEvent(name=name) | e.StepCompletedEvent(name=name):
                return f"the step {name!r}"
            case e.InputRequestedEvent(request=request) if not request.is_for_person:
                return f"a wait for {request.describe_wait()}"
            case e.InputRequestedEvent(request=request) if request.kind != "question":
                return f"a request about {request.tool!r}"
            case e.InputRequestedEvent(request=request):
                return f"the question {request.question!r}"
        return "a model call" if self.first else "a tool call"


class RecordedRun:
    def __init__(self, node: RecordedStep, parent: "RecordedRun | None") -> None:
        self.node = node
        self.parent = parent
        self.records: list[Record] = []
        self.tally = Tally()
        self.seconds = 0.0
        self.attempt: e.RunStartedEvent | None = None  # the start of an attempt that has not ended
        self.stop_reason: str | None = None  # "failed", "cancelled" or "interrupted", if its last attempt ended so

    def lineage(self) -> Iterator["RecordedRun"]:
        run: RecordedRun | None = self
        while run:
            yield run
            run = run.parent


class Index:
    def __init__(self) -> None:
        self.root = RecordedStep(None, "", 0)
        self.runs: dict[str, RecordedRun] = {}
        self.requests: dict[str, RecordedStep] = {}
        self.open_calls: dict[RecordedStep, e.Event] = {}
        self.longest_attempt = 0.0  # in seconds
        self._seen = 0

    def catch_up(self, records: list[Record]) -> "Index":
        for record in records[self._seen :]:
            self._apply(record)
        self._seen = len(records)
        return self

    def committed_state(self, base: dict[str, Any]) -> dict[str, Any]:
        """The state that the finished steps leave."""
        writes = sorted(self.root.writes(), key=lambda write: write.tick)
        state: dict[str, Any] = changed({"state": base}, writes)["state"]
        return state

    def find(self, run_id: str, step: str, seq: int = 0) -> RecordedStep:
        node = self.runs[run_id].node
        for segment in step.split("/") if step else ():
            if segment not in node.children:
                node.children[segment] = RecordedStep(node, segment, seq)
                node.last_start = seq
            node = node.children[segment]
        return node

    def _apply(self, record: Record) -> None:
        event = record.event
        if isinstance(event, e.RunStartedEvent) and event.run_id not in self.runs:
            parent = event.parent_run_id
            node = self.root if parent is None else self.find(parent, event.step, event.seq)
            node.run = self.runs[event.run_id] = RecordedRun(node, None if parent is None else self.runs[parent])
        run = self.runs[event.run_id]
        run.records.append(record)
        if isinstance(event, e.UsageAddedEvent):  # it was paid for, whatever became of its step
            for above in run.lineage():
                above.tally.add(event.usage)
            return
        own = isinstance(event, (e.RunStartedEvent, *e.RUN_ENDINGS))
        node = run.node if own else self.find(event.run_id, event.step, event.seq)
        if record.given_up_after is not None:
            node.cancelled = record
            return
        node.first = node.first or record
        if (root := self.root.run) and root.attempt:
            self.longest_attempt = max(self.longest_attempt, event.time - root.attempt.time)
        self.open_calls.pop(node, None)
        if isinstance(event, e.RUN_ENDINGS) and run.attempt:
            run.seconds += event.time - run.attempt.time
            run.attempt = None
            run.stop_reason = "failed" if isinstance(event, e.RunFailedEvent) else getattr(event, "reason", None)
        match event:
            case e.RunStartedEvent():
                run.attempt, node.failure, node.cancelled, node.disrupted = event, None, None, False
            case e.ModelCallStartedEvent():
                node.failure, self.open_calls[node] = None, event
            case e.ToolCallStartedEvent() | e.StepStartedEvent():
                if isinstance(event, e.ToolCallStartedEvent) and not node.starts:
                    for above in run.lineage():
                        above.tally.tool_calls += 1
                node.starts, node.started_at, node.cancelled = node.starts + 1, node.started_at or event.seq, None
                node.failure, node.in_doubt, node.disrupted, self.open_calls[node] = None, True, False, event
            case e.RunFailedEvent() | e.CallFailedEvent():
                self._failed(run, node, record)
            case e.CallInterruptedEvent() | e.RunCancelledEvent() | e.RunPausedEvent():
                _stopped(node, event)
            case e.FailureContainedEvent():
                node.contained = event
                if node.parent and event.action != "caught":
                    node.parent.disrupted = False
            case e.InputRequestedEvent():
                self.requests[event.request.id] = node
            case _:
                if isinstance(event, e.ModelCallCompletedEvent) and not node.draft:
                    self._add_usage(run, event.usage)
                if getattr(event, "after_overflow", False) and node.parent:
                    node.parent.disrupted = False  # the failed call is made again
                node.in_doubt = False
                if record.role == "draft":
                    node.draft, self.open_calls[node] = record, event
                else:
                    node.done = record

    def _failed(self, run: RecordedRun, node: RecordedStep, record: Record) -> None:
        event = record.event
        if isinstance(event, e.CallFailedEvent) and event.usage is not None:  # the reply itself was unusable
            if not node.draft:
                self._add_usage(run, event.usage)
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
        node.reopen_cancelled(
            node.last_start_before_cancel() if ran_out else min(node.last_start, *reopened, event.seq)
        )
        if node.parent:
            node.parent.disrupted = True

    def _add_usage(self, run: RecordedRun, usage: Usage) -> None:
        for above in run.lineage():
            above.tally.model_calls += 1
            above.tally.add(usage)


def _stopped(node: RecordedStep, event: e.Event) -> None:
    if node.parent:
        node.parent.disrupted = True
    if isinstance(event, e.RunPausedEvent) or getattr(event, "paused", False):
        node.in_doubt = False
    elif getattr(event, "reason", None) == "interrupted":
        node.reopen_cancelled(node.last_start)
    else:
        node.reopen_cancelled(node.last_start_before_cancel())
