"""The SDK's transports, set up so that a server's end is noticed and its secrets stay out of the logs."""

import contextlib
import logging
import os
import ssl
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from retinue.models.address import remote_host
from retinue.tools.mcp.convert import mend
from retinue.tools.mcp.endpoint import Endpoint

logger = logging.getLogger("retinue.mcp")

Streams = tuple[Any, Any]


@dataclass
class Exchange:
    """The request that this task is making. `status` is the HTTP status of its answer, which the SDK drops."""

    endpoint: Endpoint
    status: int | None = None
    too_large: bool = False


# The SDK sends each message in its sender's context.
EXCHANGE: ContextVar[Exchange | None] = ContextVar("retinue_mcp_exchange", default=None)


def _divert(record: logging.LogRecord) -> bool:
    """Log what the SDK says of our connections without secrets, and at DEBUG: what matters is raised."""
    if (exchange := EXCHANGE.get()) is None:
        return True
    logger.debug("%s: %s", exchange.endpoint.label, exchange.endpoint.redact(record.getMessage()))
    return False


for _name in ("mcp.client.stdio", "mcp.client.streamable_http", "mcp.client.sse", "httpx2"):
    logging.getLogger(_name).addFilter(_divert)


class ErrorOutput:
    """A server's stderr. It is logged at DEBUG, and its last lines explain a crash."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._lines: deque[str] = deque(maxlen=12)
        self._reader: threading.Thread | None = None

    def open(self) -> Any:
        source, sink = os.pipe()
        self._reader = threading.Thread(target=self._read, args=(source,), name="retinue-mcp-stderr", daemon=True)
        self._reader.start()
        return open(sink, "w")

    def _read(self, source: int) -> None:
        with open(source, encoding="utf-8", errors="replace") as pipe:
            while line := pipe.readline(2**20):
                if line := self._endpoint.redact(line).rstrip()[:500]:
                    self._lines.append(line)
                    logger.debug("%s: %s", self._endpoint.label, line)

    async def last_words(self) -> str:
        """A sentence to append to an error."""
        with anyio.move_on_after(0.5):  # a process that it started may keep the pipe open
            while self._reader and self._reader.is_alive():
                await anyio.sleep(0.01)
        lines = "".join(f"\n  {line}" for line in self._lines.copy())
        return f" It last wrote:{lines}" if lines else ""


@asynccontextmanager
async def stdio(endpoint: Endpoint, errors: ErrorOutput) -> AsyncIterator[Streams]:
    # The SDK adds only HOME, PATH and the like to `env`, so the server inherits no keys.
    parameters = StdioServerParameters(
        command=endpoint.command or "", args=list(endpoint.args), env=dict(endpoint.env), cwd=endpoint.cwd
    )
    with errors.open() as pipe:
        async with stdio_client(parameters, errlog=pipe) as streams:
            pipe.close()  # the server has its own copy
            yield streams


@asynccontextmanager
async def streamable_http(endpoint: Endpoint) -> AsyncIterator[Streams]:
    async with (
        _http_client(endpoint, dict(endpoint.headers)) as client,
        streamable_http_client(
            endpoint.url or "",
            http_client=client,
            max_sse_event_size=2 * _largest_message(endpoint),  # so that `_Bounded` stops it first, and says why
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


def sse(endpoint: Endpoint) -> AbstractAsyncContextManager[Streams]:
    """The transport that came before streamable HTTP."""
    return sse_client(
        endpoint.url or "",
        dict(endpoint.headers),
        httpx_client_factory=partial(_http_client, endpoint),
        max_sse_event_size=_largest_message(endpoint),
    )


def _http_client(
    endpoint: Endpoint, headers: dict[str, str] | None = None, timeout: object = None, auth: object = None
) -> Any:
    async def note(response: httpx2.Response) -> None:
        if endpoint.auth:
            endpoint.note_token(response.request.headers.get("Authorization", "").partition(" ")[2])
        if response.request.method == "POST" and (exchange := EXCHANGE.get()):
            exchange.status = response.status_code
            response.stream = _Bounded(response.stream, exchange)

    # A call that waits for a person keeps its connection, so a cap on those would hold up other calls.
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
    trust = _trust(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    return httpx2.AsyncClient(
        verify=trust,
        headers=headers,
        auth=endpoint.auth,
        timeout=httpx2.Timeout(30, read=None, pool=None),  # each request has its own limit on reading
        limits=limits,
        # Given a transport, the client ignores the environment's proxy, which could not reach this machine's loopback.
        transport=None if remote_host(endpoint.url) else httpx2.AsyncHTTPTransport(verify=trust, limits=limits),
        event_hooks={"response": [note]},
    )


@cache
def _trust(*environment: str | None) -> ssl.SSLContext:
    """Loading the certificates holds up the event loop, which is too much to do for each user's session."""
    return httpx2.create_ssl_context()


def _largest_message(endpoint: Endpoint) -> int:
    """A result grows in base64 or JSON and is often sent in two forms, and a list of tools must always fit."""
    return 4 * endpoint.max_result_bytes + 2**24


class _Bounded(httpx2.AsyncByteStream):
    """An answer's body, which is cut off once it cannot be within the limit."""

    def __init__(self, stream: Any, exchange: Exchange) -> None:
        self._stream = stream
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        left = _largest_message(self._exchange.endpoint)
        async with contextlib.aclosing(aiter(self._stream)) as chunks:
            async for chunk in chunks:
                if (left := left - len(chunk)) < 0:
                    self._exchange.too_large = True
                    raise httpx2.ReadError("The answer is too large.")
                yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@asynccontextmanager
async def watched(
    transport: AbstractAsyncContextManager[Streams], on_end: Callable[[], None], on_tools_changed: Callable[[], None]
) -> AsyncIterator[Streams]:
    """`transport`, with its results mended, calling `on_end` when the server has no more to say.

    A change of tools is noted here, because the SDK's handler may run after the result that followed it.
    """
    async with transport as (reader, writer):
        yield _WatchedReader(reader, on_end, on_tools_changed), writer


class _WatchedReader:
    def __init__(self, reader: Any, on_end: Callable[[], None], on_tools_changed: Callable[[], None]) -> None:
        self._on_tools_changed = on_tools_changed
        self._reader = reader
        self._on_end = on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader, name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self._reader)
        message = getattr(item, "message", None)
        if isinstance(result := getattr(message, "result", None), dict):
            mend(result)
        elif getattr(message, "method", None) == "notifications/tools/list_changed":
            self._on_tools_changed()
        return item

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._on_end()
        with contextlib.suppress(anyio.ClosedResourceError):
            await self._reader.aclose()
