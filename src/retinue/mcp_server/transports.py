"""Runs an MCP server on stdio or on HTTP until its client leaves or a signal comes."""

import asyncio
import contextlib
import logging
import signal
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Any, TextIO, cast

import anyio
import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server


async def serve_stdio(server: Server[Any], reader: TextIO, writer: TextIO) -> None:
    lines = cast(anyio.AsyncFile[str], _lines(reader))  # the SDK only iterates it
    with anyio.CancelScope() as scope:
        with contextlib.suppress(NotImplementedError):  # Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, scope.cancel)
        try:
            async with stdio_server(lines, anyio.wrap_file(writer)) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        except* BrokenPipeError:
            pass  # the client has gone


async def _lines(reader: TextIO) -> AsyncIterator[str]:
    """Read in a daemon thread. The SDK's own cannot be interrupted, so the process would outlive a signal."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[str] = asyncio.Queue()

    def read() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            try:
                for line in reader:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(lines.put_nowait, "")

    threading.Thread(target=read, name="retinue-mcp-stdin", daemon=True).start()
    while line := await lines.get():
        yield line


class _WebServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        # uvicorn raises a signal again once it has stopped, which would end the process before the runner closes.
        before = {number: signal.signal(number, self.handle_exit) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


async def serve_http(server: Server[Any], listener: socket.socket) -> None:
    # Given a loopback host, the SDK refuses other Host and Origin headers, so no web page can call the member.
    app = server.streamable_http_app(host="127.0.0.1")
    web = _WebServer(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2))
    # Stopping cancels the calls under way, which uvicorn would report as crashes.
    logging.getLogger("uvicorn.error").addFilter(lambda _: not web.should_exit)
    await web.serve([listener])
