"""Turns a stored run into a case."""

from typing import Any

from msgspec.structs import replace

from retinue.core.blocking import block_on
from retinue.core.errors import ConfigError
from retinue.core.events import InputAnsweredEvent, InputRequestedEvent
from retinue.core.jsonio import as_text
from retinue.core.messages import Message
from retinue.engine.format.conversation import MESSAGES, opening
from retinue.engine.format.records import Record, read_request
from retinue.engine.format.writes import changed
from retinue.engine.reading.result import RunResult
from retinue.engine.replay.recording import recorded_calls
from retinue.engine.runner import Runner, service_of
from retinue.evals.cases import MAX_ID, Case

_CHECKS = {"expected", "contains", "calls", "never_calls", "members", "rubric"}


def case_from_run(runner: Runner[Any], run_id: str, *, tenant: str | None = None, **fields: Any) -> Case:
    """A case with a stored run's input, session, answers and tool results, so that its trials call no real tool.

    `fields` are those of `Case`, such as `expected=`. If they check nothing, a run that had bad feedback with a comment
    gets a rubric made from it, and any other that completed expects its own output.
    """
    return block_on(case_from_run_async(runner, run_id, tenant=tenant, **fields))


async def case_from_run_async(runner: Runner[Any], run_id: str, *, tenant: str | None = None, **fields: Any) -> Case:
    """`case_from_run`, to `await`."""
    reader, run = service_of(runner).reader, await runner.get_async(run_id, tenant=tenant)
    if run.status in ("queued", "running"):
        raise ConfigError(f"The run {run_id!r} is still {run.status}. Make a case of it once it has stopped.")
    request, session = read_request(run._row.request), await reader.session_of(run._row)
    records = await reader.records(run._row)
    history, input, files = list(session.conversation.messages), request.input, ()
    if request.shape == MESSAGES:
        *earlier, last = opening(request.input, request.shape)
        history, input, files = history + earlier, last.text, last.files  # type: ignore[assignment]
    found: dict[str, Any] = {
        "id": run.run_id[:MAX_ID],
        "input": input,
        "answers": _answers(records),
        "signals": _signals(records) or None,
        "user_id": run.user_id,
        "metadata": run.metadata,
        "files": files,
        "history": list(map(_portable, history)),
        "state": changed({"state": session.state}, request.given)["state"] or None,
        "holders": session.holders or None,
        "tool_results": recorded_calls(records),
    }
    return Case(**{**found, **({} if _CHECKS & fields.keys() else _checks_for(run)), **fields})


def _answers(records: list[Record]) -> list[dict[str, str | None]]:
    """In the order that the questions were asked, with None for one that expired."""
    events = [record.event for record in records]
    asked = [e.request for e in events if isinstance(e, InputRequestedEvent) and e.request.kind == "question"]
    given = {e.request_id: e for e in events if isinstance(e, InputAnsweredEvent)}
    return [
        {"question": request.question or None, "answer": None if answer.expired else as_text(answer.value)}
        for request in asked
        if (answer := given.get(request.id))
    ]


def _signals(records: list[Record]) -> dict[str, list[Any]]:
    names = {r.event.request.id: r.event.request.name for r in records if isinstance(r.event, InputRequestedEvent)}
    received: dict[str, list[Any]] = {}
    for record in records:
        if record.signal:
            received.setdefault(names[record.event.request_id] or "", []).append(record.event.value)
    return received


def _portable(message: Message) -> Message:
    """Reasoning is private to the model that wrote it."""
    return replace(message, reasoning=())


def _checks_for(run: RunResult[Any]) -> dict[str, Any]:
    feedback = run.feedback
    if feedback and (feedback.score is None or feedback.score < 1) and feedback.comment:
        return {"rubric": f"Of an earlier reply, a person said: {feedback.comment}\nPass if that fault is gone."}
    is_bad = feedback and feedback.score is not None and feedback.score < 1
    return {} if is_bad or run.status != "completed" else {"expected": run.to_dict()["output"]}
