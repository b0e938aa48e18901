"""Checks the answers to a paused run's requests, and makes their records."""

import time
from collections.abc import Mapping
from typing import Any

from retinue.core.errors import ConfigError, suggestion
from retinue.core.events import InputAnsweredEvent
from retinue.core.objects import Unstorable
from retinue.core.pauses import Deny, Outcome, Request
from retinue.core.values import freeze
from retinue.engine.format.records import Record, place_of
from retinue.engine.replay.index import Index

_EXPECTED = {
    "approval": "True, False or Deny(reason)",
    "question": "the reply",
    "in_doubt": "True to run it again, False to leave its outcome unknown, or Outcome(value)",
}


def answer_records(index: Index, seq: int, answers: Mapping[str, Any]) -> list[Record]:
    """The records for the answers that are new. Raises ConfigError, before anything is written, if one is wrong."""
    requests, records = index.requests, list[Record]()
    for request_id, answer in answers.items():
        recorded = requests.get(request_id)
        if recorded is None or recorded.first is None:
            waiting = [key for key, node in requests.items() if not node.done]
            hint = suggestion(str(request_id), waiting) or " It has no open requests."
            raise ConfigError(f"The run has no request {request_id!r}.{hint}")
        asked = recorded.first.event
        approved, (value, shape) = _read(asked.request, answer)
        if recorded.done:
            if (recorded.done.event.approved, recorded.done.event.value) != (approved, value):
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
