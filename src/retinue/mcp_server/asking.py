"""A paused run's requests as MCP elicitations, which a client shows to its user and not to its model."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext

from retinue.core.pauses import Deny, Request
from retinue.mcp_server.shapes import encodable

_FIELDS: dict[str, dict[str, Any]] = {
    "question": {"answer": {"type": "string", "title": "Your answer"}},
    # A box to tick, and not a bare "accept": some clients accept a form with no fields by themselves.
    "approval": {
        "approve": {"type": "boolean", "title": "Allow this call", "default": False},
        "reason": {"type": "string", "title": "If not, why"},
    },
    "in_doubt": {"approve": {"type": "boolean", "title": "Run it again", "default": False}},
}


def can_ask(ctx: ServerRequestContext[Any]) -> bool:
    capabilities = ctx.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    return modes is not None and (modes.form is not None or modes.url is None)  # naming no mode means forms


def is_for_user(request: Request) -> bool:
    """Whether the client's user may answer it. They are the run's own user, so they are never one of its approvers."""
    return request.is_for_person and not request.approvers


def describe(request: Request) -> str:
    who = " > ".join(request.path)
    if not request.is_for_person:
        return encodable(f"{who} is waiting for {request.describe_wait()}")
    if request.kind == "question":
        return encodable(f"{who} asks: {request.question}")
    # Escaped, so that an argument cannot pass for a line of this message or hide behind control characters.
    arguments = json.dumps(request.arguments or {}, ensure_ascii=False)
    arguments = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in arguments)
    if request.kind == "approval":
        return encodable(f"{who} wants to call {request.tool} with {arguments}")
    return encodable(f"{who} called {request.tool} with {arguments}, and it is not known whether that finished")


def form(request: Request) -> types.ElicitRequestFormParams:
    fields = _FIELDS[request.kind]
    schema = {"type": "object", "properties": fields, "required": [next(iter(fields))]}
    return types.ElicitRequestFormParams(message=describe(request), requested_schema=schema)


def read_answers(pending: Iterable[Request], replies: Mapping[str, object]) -> dict[str, Any]:
    """The answers in the user's replies. A form that was dismissed answers nothing."""
    answers = {request.id: _answer(request, replies.get(request.id)) for request in pending if is_for_user(request)}
    return {key: answer for key, answer in answers.items() if answer is not None}


def _answer(request: Request, reply: object) -> object:
    if not isinstance(reply, types.ElicitResult) or reply.action == "cancel":
        return None
    content = reply.content if reply.action == "accept" and reply.content else {}
    if request.kind == "question":
        return content.get("answer")
    if content.get("approve") is True:
        return True
    reason = content.get("reason")
    return Deny(str(reason)) if reason and request.kind == "approval" else False
