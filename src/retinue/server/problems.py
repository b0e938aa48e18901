"""Every error leaves the server as `{"error": {"code", "message"}}`, which OpenAI's clients can read too."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from retinue.core.errors import (
    BusyError,
    ConfigError,
    ForbiddenError,
    NotFoundError,
    ReplayError,
    RetinueError,
    StoreError,
)
from retinue.core.jsonio import dumps
from retinue.server.ids import as_given

log = logging.getLogger("retinue.server")

INTERRUPTED = "The server stopped before the run did. The run is stored, and goes on: connect again to follow it."

_ENGINE_ERRORS = {
    NotFoundError: (404, "not_found"),
    ForbiddenError: (403, "forbidden"),
    BusyError: (409, "busy"),
    ReplayError: (409, "replay_mismatch"),
    ConfigError: (422, "invalid_request"),
}
_HTTP_CODES = {400: "invalid_request", 404: "not_found", 405: "method_not_allowed"}


class Json(JSONResponse):
    """Unlike its base, it can carry any text that a model wrote, lone surrogates included."""

    def render(self, content: Any) -> bytes:
        return dumps(content)


class Problem(Exception):
    """A request that cannot be served."""

    def __init__(
        self, status: int, code: str, message: str, *, headers: Mapping[str, str] | None = None, **details: Any
    ) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers
        self.error = {"code": code, "message": message, **details}

    def response(self) -> Json:
        return Json({"error": self.error}, self.status, self.headers)


def invalid(message: str) -> Problem:
    return Problem(422, "invalid_request", message)


def unauthenticated(message: str) -> Problem:
    return Problem(401, "unauthenticated", message, headers={"WWW-Authenticate": "Bearer"})


def problem_of(error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    for kind, (status, code) in _ENGINE_ERRORS.items():
        if isinstance(error, kind):
            return Problem(status, code, as_given(str(error)))
    if isinstance(error, RequestValidationError):
        return invalid("; ".join(map(_explain, error.errors()[:10])))
    if isinstance(error, HTTPException):
        code = _HTTP_CODES.get(error.status_code, "refused")
        return Problem(error.status_code, code, str(error.detail), headers=error.headers)
    # The rest may name the server's files and hosts, so their text goes to the log alone.
    if isinstance(error, StoreError):
        log.error("The journal is unavailable: %s", error)
        message = "The journal is unavailable. The server's log says why."
        return Problem(503, "store_unavailable", message, headers={"Retry-After": "1"})
    log.error("A request failed", exc_info=error)
    return Problem(500, "internal", "The server failed. Its log says why.")


def _explain(fault: Mapping[str, Any]) -> str:
    place = ".".join(map(str, fault["loc"][1:] or fault["loc"]))
    if fault["type"] == "extra_forbidden" and place == "dependencies":
        return "dependencies: These come from the server, never from the client"
    if fault["type"] == "extra_forbidden" and place in ("user_id", "tenant", "roles", "by"):
        return f"{place}: This comes from your credentials"
    return f"{place}: {fault['msg'].removeprefix('Value error, ')}"


def handle_errors(app: FastAPI) -> None:
    async def respond(request: Request, error: Exception) -> Json:
        return problem_of(error).response()

    for kind in (Problem, RetinueError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, respond)
