"""A2A's routes. The SDK is slow to import, so that waits for the first request."""

import asyncio
import importlib
from typing import Any

from fastapi import APIRouter, Request, Response

from retinue.a2a import CARD_PATH, has_sdk
from retinue.core.errors import missing_extra
from retinue.server.client import CurrentClient
from retinue.server.problems import Json, Problem

router = APIRouter(tags=["A2A"])

_BODY: dict[str, Any] = {
    "requestBody": {
        "content": {
            "application/json": {
                "schema": {"type": "object"},
                "example": {"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "run_1"}},
            }
        }
    }
}


async def _load_sdk(request: Request) -> None:
    if not getattr(request.app.state, "has_a2a", False):
        if not has_sdk():
            raise Problem(404, "not_found", str(missing_extra("a2a", "Serving A2A")))
        await asyncio.to_thread(importlib.import_module, "retinue.server.a2a.rpc")
        request.app.state.has_a2a = True


@router.get(CARD_PATH, summary="Read the agent card")
@router.get(f"/a2a/{{member:path}}{CARD_PATH}", include_in_schema=False)
async def get_agent_card(request: Request) -> Json:
    """It needs no credentials. Each member also has a card of its own, beneath `/a2a/MEMBER`."""
    await _load_sdk(request)
    from retinue.server.a2a.card import card_of

    return Json(card_of(request))


@router.post("/a2a", summary="Call A2A", openapi_extra=_BODY)
@router.post("/a2a/{member:path}", include_in_schema=False)
async def call_a2a(client: CurrentClient, request: Request) -> Response:
    """A2A 1.0 over JSON-RPC, for the first member. The others are at `/a2a/MEMBER`. Send `A2A-Version: 1.0`."""
    await _load_sdk(request)
    from retinue.server.a2a.rpc import respond

    return await respond(client, request)
