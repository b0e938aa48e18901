"""The routes about the server itself."""

import asyncio
import time
from typing import Any

from fastapi import APIRouter, Request
from pydantic import PydanticUserError

from retinue.core.errors import StoreError
from retinue.core.validation import adapter
from retinue.member import Member
from retinue.server.client import CurrentClient
from retinue.server.problems import Json
from retinue.server.service import Service

router = APIRouter(tags=["Server"])

_STORE_SECONDS = 2


@router.head("/ready", include_in_schema=False)
@router.get("/ready", summary="Check readiness", openapi_extra={"security": []})
async def ready(request: Request) -> Json:
    """Answers 200 if the database does, and 503 if it does not or the server is draining. It needs no credentials."""
    service: Service = request.app.state.service
    service.refuse_if_draining()
    try:
        async with asyncio.timeout(_STORE_SECONDS):
            await service.runner.runs_async(limit=1)
    except TimeoutError:
        raise StoreError(f"The database did not answer within {_STORE_SECONDS} seconds.") from None
    return Json({"status": "ready"})


@router.head("/health", include_in_schema=False)  # what many uptime monitors send
@router.get("/health", summary="Check health", openapi_extra={"security": []})
async def health() -> Json:
    """Answers while the server takes requests. It needs no credentials."""
    return Json({"status": "ok"})


@router.get("/v1/info", summary="Describe the server")
async def get_info(client: CurrentClient) -> Json:
    """The `members` that are served (the first is also `member`), who you are, what is `hidden`, and the `time`."""
    members = [
        {**_outline(member), "input_schema": _schema(member.input_type)} for member in client.service.members.values()
    ]
    you = {"user_id": client.user_id, "tenant": client.tenant, "roles": client.caller.roles if client.caller else []}
    view = {"admin": client.is_admin, "hidden": client.visibility.hidden}
    return Json({"member": members[0] if members else None, "members": members, **you, **view, "time": time.time()})


def _outline(member: Member[Any]) -> dict[str, Any]:
    members = [_outline(child) for child in member.members]
    return {"name": member.name, "kind": member.kind, "description": member.description, "members": members}


def _schema(input_type: Any) -> dict[str, Any] | None:
    if input_type is None:
        return None
    try:
        return adapter(input_type).json_schema()
    except PydanticUserError:  # a type that pydantic cannot describe
        return {"title": getattr(input_type, "__name__", "JSON")}
