"""The inspector, the API page, and what they ask about the server itself."""

import time
from functools import cache
from pathlib import Path
from typing import Any

from fastapi import APIRouter
from pydantic import PydanticUserError
from starlette.responses import Response

from retinue.core.validation import adapter
from retinue.engine.member import Member
from retinue.server.problems import Json, Problem
from retinue.server.service import CurrentCaller

router = APIRouter(tags=["Server"])

# Fixed here because the system's table can be wrong, and a browser refuses a module with the wrong type.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


@cache
def _files() -> dict[str, Path]:
    return {path.name: path for path in (Path(__file__).parent / "static").iterdir() if path.suffix in _MEDIA_TYPES}


@router.get("/static/{name}", include_in_schema=False)
async def static(name: str) -> Response:
    if (path := _files().get(name)) is None:
        raise Problem(404, "not_found", "There is no such file.")
    return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])


@router.get("/", include_in_schema=False)
async def inspector() -> Response:
    return await static("index.html")


@router.get("/docs", include_in_schema=False)
async def api_page() -> Response:
    return await static("docs.html")


@router.head("/health", include_in_schema=False)  # what many uptime monitors send
@router.get("/health", summary="Check health", openapi_extra={"security": []})
async def health() -> Json:
    """Answers while the server takes requests. It needs no credentials."""
    return Json({"status": "ok"})


@router.get("/v1/info", summary="Describe the server")
async def get_info(caller: CurrentCaller) -> Json:
    """The `member` that is served (null if there is only a journal), your `user_id` and the server's `time`."""
    member = caller.runner.member
    described = member and {**_outline(member), "input_schema": _schema(member.input_type)}
    return Json({"member": described, "user_id": caller.user_id, "time": time.time()})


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
