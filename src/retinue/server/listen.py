"""Runs the app as a process: binds its socket, and drains on SIGTERM."""

import asyncio
import contextlib
import gc
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import FrameType

import uvicorn
from fastapi import FastAPI

from retinue.core.errors import ConfigError
from retinue.server.service import LAST_EVENTS_SECONDS, Service

_LINGER_SECONDS = 2  # for clients to read the last events, once the runs have drained
_OVERRUN_SECONDS = 2  # past the drain's time, for runs to record that they were stopped
_DEFAULT_THRESHOLDS = (700, 2000)  # the collector's, before Python 3.13 and since
_BACKLOG = 2048
_IDLE_SECONDS = 75  # longer than clients and proxies keep a connection, so that none reuses one as it closes


def bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, TypeError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        cause = reason.partition(" (while")[0]
        raise ConfigError(f"Cannot listen on {host}:{port}: {cause}. Choose another --host or --port.") from None
    # Accepted sockets inherit this. Without it, each small event would wait for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def allow_many_connections() -> None:
    """The usual soft limit of 1,024 open files is too few for 1,000 streams and their model calls."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _collect_less() -> None:
    """The garbage collector would go over every module and every open stream again and again, to find little."""
    gc.freeze()
    young, *older = gc.get_threshold()
    if young in _DEFAULT_THRESHOLDS:  # otherwise the user's code has chosen
        gc.set_threshold(20_000, *older)


class _Server(uvicorn.Server):
    """uvicorn waits for connections before it tells the app to stop, but a stream ends only when its run does."""

    def __init__(self, app: FastAPI, say: Callable[[str], None]) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_IDLE_SECONDS,
        )
        super().__init__(config)
        self._service: Service = app.state.service
        self._say = say
        self._hurried = False
        self._deadline = math.inf

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._hurried = self.should_exit
        self.should_exit = True
        seconds = 0 if self._hurried else self._service.drain_seconds
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        # On a thread, because the tool that will not stop may be blocking the event loop.
        backstop = threading.Timer(min(seconds + _OVERRUN_SECONDS, threading.TIMEOUT_MAX), self._exit_if_stuck)
        backstop.daemon = True
        backstop.start()

    def _exit_if_stuck(self) -> None:
        if count := self._service.in_flight:
            self._say(f"Some runs would not stop ({count}). They are left for the next server, as after a crash.")
            os._exit(0)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        closing = asyncio.create_task(super().shutdown(sockets))
        draining = self._service.drain()
        if count := self._service.in_flight:
            self._say(f"Waiting for the runs in flight ({count}). Interrupt again to leave them for later.")
        while not (draining.done() or self._hurried):
            await asyncio.wait([draining], timeout=0.1)
        if not draining.done():
            await self._service.stop_runs(0)
        await draining
        left = max(self._deadline - time.monotonic(), 2 * LAST_EVENTS_SECONDS)
        await asyncio.wait([closing], timeout=min(left, _LINGER_SECONDS))
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await asyncio.wait([closing], timeout=_LINGER_SECONDS)


def listen(app: FastAPI, listener: socket.socket, ready: Callable[[], None], say: Callable[[str], None]) -> None:
    """Serve until SIGTERM or SIGINT, then drain and close the runners. `ready` is called once, as serving begins."""
    service: Service = app.state.service
    server = _Server(app, say)

    async def serve() -> None:
        async with contextlib.AsyncExitStack() as runners:
            for runner in service.runners:
                await runners.enter_async_context(runner)
            await service.runner.runs_async(limit=1)  # a database that cannot be opened is an error now, not later
            with server.capture_signals():
                await service.open()
                _collect_less()
                ready()
                await server.serve([listener])

    allow_many_connections()
    with asyncio.Runner(loop_factory=import_module("uvloop").new_event_loop if find_spec("uvloop") else None) as loop:
        loop.run(serve())
