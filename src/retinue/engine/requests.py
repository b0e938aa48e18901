"""Asking a person, and checking the answers."""

import os
import time
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from retinue.core.errors import ConfigError, suggestion
from retinue.core.events import InputAnsweredEvent, InputRequestedEvent
from retinue.core.objects import Unstorable
from retinue.core.pauses import Deny, Outcome, Request, RequestKind
from retinue.core.values import freeze, thaw
from retinue.engine.activity import Activity, perform
from retinue.engine.past import Index
from retinue.engine.records import Record, place_of

_EXPECTED = {
    "approval": "True, False or Deny(reason)",
    "question": "the reply",
    "in_doubt": "True to run it again, False to leave its outcome unknown, or Outcome(value)",
}


async def ask_person(parent: Activity, segment: str, kind: RequestKind, **about: Any) -> InputAnsweredEvent:
    """Returns the journal's answer. With none there it never returns: the tree pauses, and a resume comes by again."""

    async def wait(activity: Activity) -> Record:
        tree = activity.tree
        if activity.past and activity.past.first:
            asked = activity.past.first.event
        else:
            request = Request(id=f"req_{os.urandom(6).hex()}", kind=kind, path=activity.scope.path, **about)
            asked = activity.write(Record(activity.event(InputRequestedEvent, activity.key, request=request))).event
        activity.waiting, tree.pending[asked.seq] = True, (activity.scope, asked.request)
        tree.watch()
        try:
            never: Record = await tree.loop.create_future()
            return never
        finally:
            if tree.stopping != "paused":
                tree.pending.pop(asked.seq, None)
                tree.unwatch()

    record = await perform(parent, segment, Activity, wait)
    answer: InputAnsweredEvent = replace(record.event, value=thaw(record.event.value, record.shape))
    return answer


def answer_records(index: Index, seq: int, answers: Mapping[str, Any]) -> list[Record]:
    """The records for the answers that are new. Raises ConfigError, before anything is written, if one is wrong."""
    requests, records = index.requests, list[Record]()
    for request_id, answer in answers.items():
        past = requests.get(request_id)
        if past is None or past.first is None:
            waiting = [key for key, node in requests.items() if not node.done]
            hint = suggestion(str(request_id), waiting) or " It has no open requests."
            raise ConfigError(f"The run has no request {request_id!r}.{hint}")
        asked = past.first.event
        approved, (value, shape) = _read(asked.request, answer)
        if past.done:
            if (past.done.event.approved, past.done.event.value) != (approved, value):
                raise ConfigError(f"The request {request_id!r} already has a different answer.")
            continue
        event = InputAnsweredEvent(
            *place_of(asked),
            seq + len(records) + 1,
            time.time(),
            asked.step,
            request_id=request_id,
            approved=approved,
            value=value,
        )
        records.append(Record(event, shape=shape))
    return records


def _read(request: Request, answer: object) -> tuple[bool | None, tuple[Any, Any]]:
    try:
        match request.kind, answer:
            case "approval" | "in_doubt", bool():
                return answer, (None, None)
            case "approval", Deny(reason=str(reason)):
                return False, (reason or None, None)
            case "in_doubt", Outcome(value=value):
                return None, freeze(value)
            case "question", _ if answer is not None and not isinstance(answer, bool | Deny | Outcome):
                return None, freeze(answer)
    except Unstorable as error:
        raise ConfigError(f"The answer to {request.id!r} cannot be stored: {error}.") from None
    raise ConfigError(f"The {request.kind} request {request.id!r} takes {_EXPECTED[request.kind]}, not {answer!r:.80}.")
