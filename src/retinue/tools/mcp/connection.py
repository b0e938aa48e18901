"""One connection to an MCP server, from its start to its end. It is never reopened, and it sends a call only once."""

import asyncio
import contextvars
import math
import os
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

import anyio
import httpx2
from mcp import Client, ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from retinue.core.errors import ConfigError, OutcomeUnknownError, ToolError
from retinue.core.failures import describe
from retinue.tools.mcp import transport
from retinue.tools.mcp.endpoint import Endpoint
from retinue.tools.mcp.transport import EXCHANGE, Exchange

_LEAST_START_SECONDS = 15  # a short timeout for calls should not keep a server from starting
_PROBE_SECONDS = 2
_CLOSE_SECONDS = 5
_MOST_PAGES = 1000
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout)


class _Life(asyncio.Task[None]):
    """A loop that shuts down cancels every task. In the middle of a close, that would leave the server running."""

    closing: asyncio.Event

    def cancel(self, msg: Any = None) -> bool:
        # anyio's own cancels, which bound the close, come with a message.
        return False if msg is None and self.closing.is_set() else super().cancel(msg)


class Connection:
    """Lives in a task of its own, because the SDK's scopes must be left by the task that entered them."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.users = 0
        self.retired = False
        self._endpoint = endpoint
        self._title = f"The MCP server {endpoint.label!r}"
        self._errors = transport.ErrorOutput(endpoint)
        self._client: Client
        self._connected = False
        self._overdue = False  # a call has timed out, and no probe has been answered since
        self._failure: tuple[type[Exception], str] = ConnectionError, f"{self._title} was closed while it started."
        self._settled = asyncio.Event()
        self._closing = asyncio.Event()
        self._scope = anyio.CancelScope()
        # It outlives the run that opens it, so it takes none of that run's context variables.
        self.task = _Life(self._live(), name=f"mcp {endpoint.label}", context=contextvars.Context())
        self.task.closing = self._closing

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.users += 1
        try:
            yield
        finally:
            self.users -= 1
            if self.retired:
                self.retire()

    def retire(self) -> None:
        """Take no new user, and close when the last has left."""
        self.retired = True
        if not self.users and not self._closing.is_set():
            self._closing.set()
            self._scope.deadline = self.task.get_loop().time() + (_CLOSE_SECONDS if self._connected else 0)

    async def _live(self) -> None:
        endpoint = self._endpoint
        EXCHANGE.set(exchange := Exchange(endpoint))
        limit = max(endpoint.timeout or math.inf, _LEAST_START_SECONDS)
        self._scope.deadline = min(self._scope.deadline, anyio.current_time() + limit)
        try:
            with self._scope:
                await self._connect(exchange)
            if not self._connected and not self._closing.is_set():
                late = f"{self._title} did not start within {limit:g} seconds. If it is only slow, raise its timeout."
                self._failure = TimeoutError, late + await self._errors.last_words()
        except Exception as error:
            if not self._connected:
                self._failure = await self._why_not_started(_innermost(error), exchange.status)
        finally:
            self.retired = True
            self._settled.set()

    async def _connect(self, exchange: Exchange) -> None:
        """The handshake is tried first, as the probe that replaces it makes many older servers crash or hang."""
        endpoint = self._endpoint
        usual = transport.streamable_http if endpoint.url else partial(transport.stdio, errors=self._errors)
        ways = [(usual, "legacy"), (usual, "auto"), *([(transport.sse, "legacy")] if endpoint.url else [])]
        while True:
            streams, mode = ways.pop(0)
            try:
                return await self._hold(streams(endpoint), mode)
            except Exception as error:
                said_no = type(_innermost(error)) is MCPError and exchange.status in (None, 200)
                if self._connected or not ways or not (said_no or exchange.status in (400, 404, 405)):
                    raise

    async def _hold(self, streams: AbstractAsyncContextManager[transport.Streams], mode: str) -> None:
        def on_end() -> None:
            if self._connected:
                self.retire()

        async with Client(
            transport.watched(streams, on_end),
            client_info=types.Implementation(name="retinue", version=version("retinue")),
            mode=mode,
            read_timeout_seconds=None,
            validate_tool_results=False,  # the call has run, and the model can read a result that is off its schema
            cache=None,
        ) as self._client:
            self._connected = True
            if not self._closing.is_set():
                self._scope.deadline = math.inf
            self._settled.set()
            await self._closing.wait()

    async def _why_not_started(self, error: BaseException, status: int | None) -> tuple[type[Exception], str]:
        endpoint = self._endpoint
        if endpoint.url:
            return ConnectionError, f"{self._title} cannot be reached: {self._reason(error, status)}"
        if endpoint.cwd and not os.path.isdir(endpoint.cwd):
            return ConfigError, f"{self._title} cannot start: its cwd, {endpoint.cwd}, is not a folder."
        if isinstance(error, OSError):
            advice = "Put its arguments in args." if " " in (endpoint.command or "") else "Is it installed and on PATH?"
            return ConfigError, f"{self._title} cannot start: {endpoint.program!r}: {error.strerror}. {advice}"
        reason = "it exited." if isinstance(error, ConnectionClosedError) else self._reason(error, None)
        return ConnectionError, f"{self._title} did not start: {reason}{await self._errors.last_words()}"

    def _reason(self, error: BaseException, status: int | None) -> str:
        if isinstance(error, httpx2.HTTPStatusError):
            status = error.response.status_code
        if status in (401, 403):
            return f"it answered HTTP {status}. Check the credentials in its headers."
        if status in (404, 405) and not self._connected:
            return f"it answered HTTP {status}. Check the url's path, which often ends in /mcp."
        if isinstance(error.__cause__, _NOT_SENT):
            return f"{self._endpoint.redact(describe(error.__cause__))}. Check that it is running, and its url."
        if isinstance(error, httpx2.HTTPStatusError):
            return f"it answered HTTP {status}."  # its text quotes the URL
        text = str(error) if isinstance(error, MCPError) else describe(error).partition("\n")[0]
        return self._endpoint.redact(text).rstrip(".") + (f" (HTTP {status})." if status and status >= 400 else ".")

    @contextmanager
    def _exchange(self) -> Iterator[Exchange]:
        token = EXCHANGE.set(exchange := Exchange(self._endpoint))
        try:
            yield exchange
        finally:
            EXCHANGE.reset(token)

    async def usable(self) -> bool:
        """Wait for a new connection, or check an old one. Raises if it could not be made."""
        if not self._settled.is_set():
            await self._settled.wait()
            if not self._connected:
                raise self._failure[0](self._failure[1])
            return True
        if not await self._answers():
            self.retire()
            return False
        return True

    async def _answers(self) -> bool:
        session = self._client.session
        modern = session.protocol_version in MODERN_PROTOCOL_VERSIONS
        if modern and self._endpoint.url:
            return True  # each request stands alone, so there is no session to lose
        with self._exchange() as exchange, anyio.move_on_after(_PROBE_SECONDS) as wait:
            try:
                await (session.send_discover(session.protocol_version or "") if modern else session.send_ping())
            except (ConnectionClosedError, SessionNotFoundError):
                return False
            except (MCPError, ValueError):
                if exchange.status == 400:  # what many servers say of a session that they do not know
                    return False
        if wait.cancelled_caught:
            return not self._overdue  # a silent server may only be busy, unless it has also let a call time out
        self._overdue = False
        return True

    async def list_tools(self) -> list[types.Tool]:
        if self._client.server_capabilities.tools is None:
            raise ConfigError(f"{self._title} offers no tools. Remove it from the agent's tools.")
        tools: list[types.Tool] = []
        cursors: list[str | None] = [None]
        with self._exchange() as exchange:
            try:
                async with asyncio.timeout(
                    self._endpoint.timeout and max(self._endpoint.timeout, _LEAST_START_SECONDS)
                ):
                    while len(cursors) <= _MOST_PAGES:
                        page = await self._client.list_tools(cursor=cursors[-1])
                        tools += page.tools
                        if not page.next_cursor or page.next_cursor in cursors:
                            return tools
                        cursors.append(page.next_cursor)
                reason = f"it has more than {_MOST_PAGES} pages of them."
            except TimeoutError:
                reason = "it did not answer in time."
            except (MCPError, ValueError) as error:
                reason = self._reason(error, exchange.status) + await self._last_words(error)
        raise ConnectionError(f"{self._title} did not list its tools: {reason}")

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        with self._exchange() as exchange:
            try:
                return await self._client.call_tool(name, arguments, self._endpoint.timeout)
            except (MCPError, ValueError, RuntimeError) as error:
                failure = await self._call_failure(name, error, exchange.status)
        raise failure  # outside the handler: the SDK's error may quote a secret

    async def _call_failure(self, name: str, error: Exception, status: int | None) -> Exception:
        reason = self._reason(error, status)
        if type(error) is MCPError and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND) and status != 404:
            return ToolError(self._endpoint.redact(error.message))
        if isinstance(error, SessionNotFoundError):
            self.retire()
        if isinstance(error.__cause__, _NOT_SENT) or (status and 400 <= status < 500):
            return ConnectionError(f"{self._title} did not run {name!r}: {reason}")
        doubt = "The call may have run, so it was not sent again."
        if isinstance(error, RequestTimeoutError):
            self._overdue = True
            return OutcomeUnknownError(
                f"{self._title} did not answer {name!r} within {self._endpoint.timeout:g} s. {doubt}"
            )
        if isinstance(error, ConnectionClosedError):
            return OutcomeUnknownError(
                f"{self._title} was lost during {name!r}. {doubt}{await self._last_words(error)}"
            )
        return OutcomeUnknownError(f"{self._title} failed during {name!r}: {reason} {doubt}")

    async def _last_words(self, error: Exception) -> str:
        return await self._errors.last_words() if isinstance(error, ConnectionClosedError) else ""


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
