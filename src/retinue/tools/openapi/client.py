"""Sends a request, and words its outcome: without credentials, and saying whether the call may have taken effect."""

import asyncio
import base64
import logging
import re
from collections.abc import Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.parse import unquote

import httpx2

from retinue.core.errors import ConfigError, OutcomeUnknownError, ToolError
from retinue.core.failures import describe
from retinue.core.files import File, viewable_type
from retinue.core.jsonio import dumps, loads
from retinue.core.loop_local import LoopLocal
from retinue.models.address import is_loopback
from retinue.tools.openapi.operations import Operation, is_json
from retinue.tools.openapi.requests import Parts

_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_CREDENTIAL = re.compile(r"auth|key|token|secret|cookie|passw|session|sig|credential")
_SHORTEST_SECRET = 6
_ERROR_LENGTH = 2000
_MAX_NESTING = 100

# httpx2 logs each URL, and a key may be in its query.
_is_sending: ContextVar[bool] = ContextVar("retinue_openapi_sending", default=False)
logging.getLogger("httpx2").addFilter(lambda record: not _is_sending.get())


def parse_url(text: object) -> httpx2.URL | None:
    """None unless it is a whole http or https URL."""
    try:
        url = httpx2.URL(text.strip()) if isinstance(text, str) else None
    except httpx2.InvalidURL:
        return None
    return url if url and url.scheme in ("http", "https") and url.host and "%" not in url.host else None


def _new_client(trust_env: bool) -> httpx2.AsyncClient:
    # One client serves every user, so it keeps no cookies.
    jar = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
    transport = None if trust_env else httpx2.AsyncHTTPTransport(limits=limits)
    return httpx2.AsyncClient(cookies=jar, limits=limits, transport=transport)


# The environment's proxy could not reach this machine's loopback.
_DIRECT = LoopLocal(lambda: _new_client(False), httpx2.AsyncClient.aclose)
_PROXIED = LoopLocal(lambda: _new_client(True), httpx2.AsyncClient.aclose)


@dataclass(frozen=True)
class Client:
    title: str
    timeout: float
    max_result_bytes: int
    key_names: Collection[str]  # the headers and query parameters that the document says are credentials

    async def call(self, operation: Operation, base: httpx2.URL, parts: Parts, headers: Mapping[str, str]) -> Any:
        """`headers` are the program's, in lower case. They and the query of `base` override the arguments."""
        if base.userinfo:
            login = base64.b64encode(f"{base.username}:{base.password}".encode()).decode()
            headers = {"authorization": f"Basic {login}", **headers}
        given = [*headers.items(), *base.params.multi_items(), ("password", base.password)]
        call = _Call(self, operation, base, given)
        request = _request(operation.method, base, parts, headers, self.timeout)
        client = await (_DIRECT if is_loopback(base.host) else _PROXIED).get()
        response, body, token = None, bytearray(), _is_sending.set(True)
        try:
            async with asyncio.timeout(self.timeout):
                response = await client.send(request, stream=True)
                try:
                    async for chunk in response.aiter_bytes():
                        body += chunk
                        if len(body) > self.max_result_bytes:
                            break
                finally:
                    await response.aclose()
        except (TimeoutError, httpx2.RequestError) as error:
            raise call.failure(error) from None  # the original holds the request, with its headers
        finally:
            _is_sending.reset(token)
        return call.result(response, bytes(body))


def _request(method: str, base: httpx2.URL, parts: Parts, headers: Mapping[str, str], timeout: float) -> httpx2.Request:
    prefix, _, fixed = base.raw_path.decode().partition("?")
    query = [fixed, *(f"{name}={value}" for name, value in parts.query if unquote(name) not in base.params)]
    target = f"{prefix.rstrip('/')}{parts.path}?{'&'.join(filter(None, query))}".removesuffix("?")
    sent = {"accept": "application/json, */*;q=0.5", "user-agent": "retinue", **parts.headers, **headers}
    if parts.content is not None or parts.multipart:
        sent.pop("content-type", None)  # only the operation knows what its body is
        sent |= {"content-type": parts.headers["content-type"]} if parts.content is not None else {}
    own = {cookie.partition("=")[0].strip() for cookie in headers.get("cookie", "").split(";")}
    if cookies := [f"{name}={value}" for name, value in parts.cookies if name not in own]:
        sent["cookie"] = "; ".join(filter(None, [headers.get("cookie"), *cookies]))
    try:
        url = base.copy_with(raw_path=target.encode(), username="", password="", fragment=None)
    except httpx2.InvalidURL:
        raise ToolError("Invalid arguments: they are too long for a URL.") from None
    # Connecting has a shorter limit of its own, as a call that never connected is known not to have run.
    limits = {"timeout": httpx2.Timeout(None, connect=min(10, timeout / 2)).as_dict()}
    return httpx2.Request(method, url, headers=sent, content=parts.content, files=parts.multipart, extensions=limits)


class _Call:
    def __init__(self, client: Client, operation: Operation, base: httpx2.URL, given: list[tuple[str, str]]) -> None:
        self._client, self._operation, self._given = client, operation, given
        self._api = f"The API {client.title!r} at {base.netloc.decode()}"

    def failure(self, error: Exception) -> Exception:
        reason = self._hidden(describe(error), everything=True)
        if isinstance(error, _NOT_SENT):
            return ConnectionError(f"{self._api} cannot be reached ({reason}). {self._operation} was not sent.")
        if isinstance(error, TimeoutError):
            return self._in_doubt(TimeoutError, f"did not answer {self._operation} within {self._client.timeout:g} s.")
        return self._in_doubt(ConnectionError, f"gave a broken answer to {self._operation} ({reason}).")

    def _in_doubt(self, kind: type[Exception], what: str) -> Exception:
        if self._operation.read_only:
            return kind(f"{self._api} {what} The call only reads, so it had no effect.")
        return OutcomeUnknownError(f"{self._api} {what} The call may have taken effect, so it was not sent again.")

    def result(self, response: httpx2.Response, body: bytes) -> Any:
        status, media_type = response.status_code, response.headers.get("content-type", "")
        answered = f"answered {self._operation} with HTTP {status}"
        text = body.decode(response.encoding or "utf-8", errors="replace").lstrip("\ufeff")
        if status >= 300:
            return self._refusal(response, answered, text)
        effect = "The call only reads, so it had no effect." if self._operation.read_only else "The call took effect."
        if len(body) > (limit := self._client.max_result_bytes):
            raise ToolError(f"{self._api} {answered} and over {limit:,} bytes (max_result_bytes). {effect}")
        if not body.strip():
            place = response.headers.get("location")
            return self._hidden(f"HTTP {status}, with no content." + (f" Location: {place}" if place else ""))
        if is_json(media_type):
            try:
                value = loads(text)
                written = dumps(value).decode()  # in one spelling, in which a credential can be found
            except (ValueError, RecursionError):
                start = self._hidden(text, everything=True)[:200]
                raise ToolError(f"{self._api} {answered}, but its JSON is malformed: {start!r}. {effect}") from None
            hidden = self._hidden(written)
            return value if hidden == written and _is_shallow(value, _MAX_NESTING) else hidden
        if not media_type.startswith("text/") and (viewable := viewable_type(body)):
            return File(media_type=viewable, data=body)
        if "\0" in text or ("\ufffd" in text and not media_type.startswith("text/")):
            return f"HTTP {status}, with {len(body):,} bytes of {media_type or 'binary data'}, which cannot be shown."
        return self._hidden(text)

    def _refusal(self, response: httpx2.Response, answered: str, text: str) -> str:
        status = response.status_code
        if status < 400:
            place = self._hidden(response.headers.get("location", "nowhere"), everything=True)
            said = f"{self._api} {answered}, a redirect to {place}, which is not followed."
            if self._operation.read_only or status in (301, 307, 308):
                raise ToolError(f"{said} The call had no effect.")
            return f"{said} The call may have taken effect."
        said = f"{answered}: {self._hidden(text, everything=True).strip()[:_ERROR_LENGTH] or response.reason_phrase}."
        if status >= 500:
            raise self._in_doubt(ConnectionError, said)
        if status == 401:
            raise ConfigError(f"{self._api} {said} The call had no effect. Check the credentials in headers=.")
        raise (ConnectionError if status in (408, 429) else ToolError)(f"{self._api} {said} The call had no effect.")

    def _hidden(self, text: str, *, everything: bool = False) -> str:
        """Servers echo credentials. In a result other headers are left, as a tenant's name may be part of the data."""
        secrets = set()
        for name, value in self._given:
            if everything or name.lower() in self._client.key_names or _CREDENTIAL.search(name.lower()):
                pieces = [piece.partition("=")[2] for piece in value.split(";")] if name == "cookie" else []
                secrets |= {value, value.partition(" ")[2], *pieces}
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                escaped = str(httpx2.QueryParams({"": secret}))[1:]
                for spelling in (secret, escaped, dumps(secret).decode()[1:-1], secret.replace("/", "\\/")):
                    text = text.replace(spelling, "[hidden]")
        return text


def _is_shallow(value: Any, levels: int) -> bool:
    """Deeper JSON is passed on as text, which can always be stored."""
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_is_shallow(item, levels - 1) for item in items)
