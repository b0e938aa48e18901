"""Results for a run that may call no tool: a fork on recorded tools, or a trial of a case that has tool results.

Such a run may take other steps than the one that was recorded, so a call is known by its tool and its arguments, and
not by its place. The recording is stored with the run, so whichever process resumes it runs no tool either.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from retinue.core import events as e
from retinue.core.jsonio import dumps, loads
from retinue.core.recorded import RecordedCall
from retinue.engine.format import keys
from retinue.engine.format.records import Record
from retinue.engine.format.writes import Path
from retinue.engine.replay.index import Index, RecordedStep
from retinue.tools.ask import ask_user


def recorded_calls(records: list[Record]) -> list[RecordedCall]:
    """The tool calls and `ctx.step`s of a journal that came to an end, in the order that they began."""
    return [call for _, call in _calls(records)]


def _calls(records: list[Record]) -> list[tuple[RecordedStep, RecordedCall]]:
    by_seq = {record.event.seq: record for record in records}
    root = Index().catch_up(records).root
    steps = sorted(_steps(root), key=lambda step: step.began)
    # Parallel calls may come in another order, so each count must know where the first of them began.
    writes = sorted(root.writes(), key=lambda write: -write.tick)
    starts = {write.path: write.start for write in writes if write.op == "count"}
    return [(step, call) for step in steps if (call := _call_of(step, by_seq, starts))]


def _steps(root: RecordedStep) -> Iterator[RecordedStep]:
    for step in (found := [root]):
        found += step.children.values()
        yield step


def _call_of(step: RecordedStep, by_seq: dict[int, Record], starts: dict[Path, float]) -> RecordedCall | None:
    start = by_seq[step.started_at].event if step.starts else None
    approval = step.children.get(keys.APPROVAL)
    fields: dict[str, Any]
    if isinstance(start, e.StepStartedEvent):
        fields = {"tool": start.name, "step": keys.identity_of(step.segment)}
    elif keys.DELEGATE in step.children or getattr(start, "tool", None) == ask_user.name:
        return None
    elif approval and approval.first:  # it has the arguments that the model gave, which the approver may have changed
        fields = {"tool": approval.first.event.request.tool, "arguments": approval.first.event.request.arguments}
        if approval.done and approval.done.event.approved:
            fields |= {"approved": True, "changed_arguments": approval.done.event.arguments}
    elif isinstance(start, e.ToolCallStartedEvent):
        fields = {"tool": start.tool, "arguments": start.arguments}
    else:
        return None
    fields["member"] = by_seq[step.began].event.path[-1]
    if step.failed_at and (step.done is None or getattr(step.done.event, "status", None) == "failed"):
        failure = by_seq[step.failed_at]
        return RecordedCall(**fields, raised=failure.event.error, shape=failure.shape)
    if step.done is None:
        return None
    # Steps that came before its start are those of hooks and approval rules, which are taken again.
    writes = [write for child in step.children.values() if child.began > step.started_at for write in child.writes()]
    writes += [write for record in (step.draft, step.done) if record for write in record.writes or ()]
    writes = [replace(write, start=starts[write.path]) if write.op == "count" else write for write in writes]
    fields["writes"] = loads(dumps(sorted(writes, key=lambda write: write.tick)))
    if isinstance(end := step.done.event, e.ToolCallCompletedEvent):
        return RecordedCall(**fields, result=end.result, status=end.status, files=end.files)
    return RecordedCall(**fields, result=end.result, shape=step.done.shape)


def _identity(call: RecordedCall) -> tuple[str, object, object]:
    return call.tool, call.arguments, call.step


def after_turn(calls: Sequence[RecordedCall], records: list[Record]) -> list[RecordedCall]:
    """What is left for the next run of a conversation. The last result of each call stays."""
    left = list(calls)
    for made in recorded_calls(records):
        if len(same := [call for call in left if _identity(call) == _identity(made)]) > 1:
            left.remove(same[0])
    return left


class Recording:
    """Gives each result out once. `records` is the run's own journal so far, whose calls have had theirs."""

    def __init__(self, calls: Sequence[RecordedCall], records: list[Record]) -> None:
        self._unused, self._used = list(calls), list[RecordedCall]()
        self._given: dict[object, RecordedCall | None] = {}
        for step, call in _calls(records):
            if step.done or step.contained:
                self._take(call)

    def _take(self, wanted: RecordedCall) -> RecordedCall | None:
        if found := _best(self._unused, wanted):
            self._unused.remove(found)
            self._used.append(found)
        return found

    def find(self, place: object, wanted: RecordedCall, repeatable: bool) -> RecordedCall | None:
        """The result for the call at `place`, which is the same when that call is retried."""
        if place not in self._given:
            self._given[place] = (
                self._take(wanted)
                or _best(self._used[::-1] if repeatable else [], wanted)
                or _best(self._unused, RecordedCall(tool=wanted.tool, member=wanted.member))
            )
        return self._given[place]


def _best(calls: Sequence[RecordedCall], wanted: RecordedCall) -> RecordedCall | None:
    alike = [call for call in calls if _identity(call) == _identity(wanted)]
    return next((call for call in alike if call.member == wanted.member), alike[0] if alike else None)
