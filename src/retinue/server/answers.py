"""Reads the JSON answers to a run's requests."""

from collections.abc import Iterable, Mapping
from typing import Any

from retinue.core.pauses import Approve, Deny, Outcome, Request
from retinue.server.problems import invalid

_DECISIONS = {
    "approval": 'true, false, {"deny": "why"} or {"arguments": {...}}',
    "in_doubt": 'true, false or {"outcome": result}',
}


def read_answers(answers: Mapping[str, Any], requests: Iterable[Request]) -> dict[str, Any]:
    """The answers as a runner takes them. The runner judges one whose id is not among the `requests`."""
    kinds = {request.id: request.kind for request in requests}
    return {id: _read(id, kinds.get(id), value) for id, value in answers.items()}


def _read(id: str, kind: str | None, value: Any) -> Any:
    match kind, value:
        case "approval", {"deny": str(reason), **rest} if not rest:
            return Deny(reason)
        case "approval", {"arguments": dict(arguments), **rest} if not rest:
            return Approve(arguments=arguments)
        case "in_doubt", {"outcome": result, **rest} if not rest:
            return Outcome(result)
        case "approval" | "in_doubt", _ if not isinstance(value, bool):
            raise invalid(f"answers: The {kind} request {id!r} takes {_DECISIONS[kind]}.")
    return value
