"""A paused run's requests as AG-UI interrupts, and the payloads that answer them. No I/O."""

from typing import Any

from retinue.core.pauses import Request
from retinue.server.problems import invalid

_APPROVAL = {"approved": {"type": "boolean"}, "reason": {"type": "string"}, "editedArgs": {"type": "object"}}
_PAYLOADS = {
    "approval": {"type": "object", "properties": _APPROVAL, "required": ["approved"]},
    "in_doubt": {"type": "object", "properties": {"approved": {"type": "boolean"}, "outcome": {}}},
    "question": {"type": "string"},
}


def interrupt(request: Request) -> dict[str, Any]:
    whose = f"Someone with the role {' or '.join(request.approvers)} must answer: " if request.approvers else ""
    messages = {
        "approval": f"Approve {request.tool}?",
        "in_doubt": f"{request.tool} started, but its outcome is unknown. Run it again?",
        "question": request.question or "",
    }
    about = {name: getattr(request, name) for name in ("tool", "arguments", "name", "until")}
    about["approvers"] = request.approvers or None
    return {
        "id": request.id,
        "reason": request.kind,
        "message": whose + messages[request.kind]
        if request.is_for_person
        else f"Waiting for {request.describe_wait()}.",
        "metadata": {"path": request.path} | {name: value for name, value in about.items() if value is not None},
        **({"responseSchema": _PAYLOADS[request.kind]} if request.is_for_person else {}),
    }


def read_payload(request: Request, payload: Any) -> Any:
    """The answer, as `POST /v1/runs/{id}/resume` takes it."""
    match request.kind, payload:
        case ("question", _) | (_, bool()) | ("in_doubt", {"outcome": _}):
            return payload
        case "approval", {"approved": False, "reason": str(reason)}:
            return {"deny": reason}
        case "approval", {"approved": True, "editedArgs": dict(arguments), **rest} if rest.keys() <= {"reason"}:
            return {"arguments": arguments}
        case _, {"approved": bool(approved), **rest} if rest.keys() <= {"reason"}:
            return approved
    raise invalid(f'resume: The payload for {request.id!r} must be {{"approved": true or false, "reason": "..."}}.')
