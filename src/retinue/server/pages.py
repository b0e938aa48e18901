"""The inspector's files and the API page."""

from functools import cache
from pathlib import Path

from fastapi import APIRouter
from starlette.responses import Response

from retinue.server.problems import Problem

router = APIRouter(tags=["Server"])

# Fixed here because the system's table can be wrong, and a browser refuses a module with the wrong type.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


@cache
def _files() -> dict[str, Path]:
    folder = Path(__file__).parent / "static"
    return {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.suffix in _MEDIA_TYPES}


@router.get("/static/{name:path}", include_in_schema=False)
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
