"""What every request passes before it reaches a route. A new route is private unless it is listed here."""

import json
import logging
import math
import re
import time

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retinue.a2a import CARD_PATH
from retinue.server.access import Access
from retinue.server.client import CLIENT, Client
from retinue.server.problems import Problem, invalid, problem_of
from retinue.server.service import Service
from retinue.server.sse import STREAM

_requests = logging.getLogger("retinue.requests")

_PUBLIC = re.compile(r"/|/health|/ready|/docs|/openapi\.json|/static/(?:\w+/)?[\w.-]+")
_AGENT_CARD = re.compile(rf"(/a2a/.+)?{re.escape(CARD_PATH)}")
_JSON_RPC = re.compile(r"/a2a(/.*)?")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store, no-transform"),
]


class Gate:
    def __init__(
        self,
        app: ASGIApp,
        *,
        service: Service,
        access: Access,
        tenant: str | None,
        max_body_bytes: int,
        max_json_depth: int,
    ) -> None:
        self._app = app
        self._service = service
        self._access = access
        self._tenant = tenant
        self._max_body_bytes = max_body_bytes
        self._max_json_depth = max_json_depth

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        answered, began = False, time.monotonic()

        async def send_with_headers(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = True
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
                if _requests.isEnabledFor(logging.INFO):
                    _log_request(scope, message["status"], time.monotonic() - began)
            await send(message)

        try:
            self._service.keep_recovering()  # a mounted app has no lifespan to start this
            request = Request(scope)
            self._access.check_source(request)
            path = _route_path(scope)
            if not (_PUBLIC.fullmatch(path) or (scope["method"] == "GET" and _AGENT_CARD.fullmatch(path))):
                scope[CLIENT] = Client(self._service, await self._access.identify(request), self._tenant)
            if scope["method"] in ("POST", "PUT", "PATCH"):
                receive = await self._checked_body(scope, receive)
            await self._app(scope, receive, send_with_headers)
            if stream := scope.pop(STREAM, None):
                await stream.send(receive, send_with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:
            if answered:
                raise
            await problem_of(error).response()(scope, receive, send_with_headers)

    async def _checked_body(self, scope: Scope, receive: Receive) -> Receive:
        body = await self._read(Request(scope, receive))
        if not _JSON_RPC.fullmatch(_route_path(scope)):  # which has its own way to refuse a body
            if body:
                _check_json(body, self._max_json_depth)
            # It is JSON, whatever it was labelled: `curl -d` calls it a form. The Origin check keeps real forms out.
            others = [header for header in scope["headers"] if header[0] != b"content-type"]
            scope["headers"] = [*others, (b"content-type", b"application/json")]
        unread = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return replay

    async def _read(self, request: Request) -> bytes:
        too_large = Problem(413, "too_large", f"The body is over the limit of {self._max_body_bytes} bytes.")
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and float(declared) > self._max_body_bytes:
            raise too_large
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > self._max_body_bytes:
                raise too_large
        return bytes(body)


def _route_path(scope: Scope) -> str:
    path: str = scope["path"]
    root = scope.get("root_path", "")
    return path[len(root) :] if path.startswith(f"{root}/") else path


def _log_request(scope: Scope, status: int, seconds: float) -> None:
    """The query is left out, as it may hold what a user searched for."""
    client: Client | None = scope.get(CLIENT)
    if client is None and status < 400:
        return  # a probe, or one of the inspector's files
    fields = {"method": scope["method"], "path": scope["path"], "status": status, "seconds": round(seconds, 4)}
    if client:
        run_id = client.started or scope.get("path_params", {}).get("run_id")
        fields |= {"tenant": client.tenant, "user_id": client.user_id, "run_id": run_id}
    _requests.info("%s %r %d", scope["method"], scope["path"], status, extra=fields)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def _integer(text: str) -> int:
    _finite(text)
    return int(text)


def parse_json(text: str | bytes, max_depth: int) -> object:
    """Raises ValueError for what is not JSON, for a number that a float cannot hold, and for deep nesting."""
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite, parse_int=_integer)
    except RecursionError:
        raise ValueError(f"it is nested more than {max_depth} deep") from None
    level = [value]
    for _ in range(max_depth + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return value
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    raise ValueError(f"it is nested more than {max_depth} deep")


def _check_json(body: bytes, max_depth: int) -> None:
    try:
        parse_json(body, max_depth)
    except ValueError as error:
        raise invalid(f"The body is not usable JSON: {error}.") from None
