"""Server-sent events."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from retinue.core.errors import RetinueError
from retinue.core.jsonio import dumps
from retinue.server.problems import INTERRUPTED, Problem, problem_of
from retinue.server.service import Service

STREAM = "retinue.stream"  # its key in a request's ASGI scope
_HEARTBEAT_SECONDS = 15  # proxies drop a connection that is silent for 30 or 60 seconds
_BATCH_BYTES = 64 * 1024  # a client that has stopped reading holds about this much, and one more frame

# How a route that streams is described. As its response_class, EventStream would label its errors as events too.
DESCRIPTION: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {"schema": {"type": "object"}}}}}


def frame(data: object, *, event: str | None = None, id: int | None = None) -> bytes:
    head = ("" if id is None else f"id: {id}\n") + ("" if event is None else f"event: {event}\n")
    return b"%sdata: %s\n\n" % (head.encode(), dumps(data))


class EventStream(Response):
    """Sends frames until they end or the client leaves. If they cannot go on, `error_frame` words the reason."""

    media_type = "text/event-stream"

    def __init__(
        self,
        frames: AsyncGenerator[bytes, None],
        service: Service,
        error_frame: Callable[[dict[str, Any]], bytes],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._frames = frames
        self._service = service
        self._error_frame = error_frame
        self._unsent = bytearray()
        # Bare futures, because an asyncio.Event holds a deque, which is most of a kilobyte for each stream.
        self._news: asyncio.Future[None] | None = None  # there is something to write
        self._room: asyncio.Future[None] | None = None  # what was unsent has been taken
        self.status_code = 200
        self.background = None
        self.init_headers({"X-Accel-Buffering": "no", **(headers or {})})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The gate sends it once the route has returned, so that an open stream holds none of FastAPI's frames."""
        scope[STREAM] = self

    async def send(self, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        filling = asyncio.create_task(self._fill())
        leaving = asyncio.create_task(_client_left(receive))
        filling.add_done_callback(self._wake)
        leaving.add_done_callback(self._wake)
        self._heartbeat = asyncio.get_running_loop().call_later(_HEARTBEAT_SECONDS, self._beat)
        try:
            with self._service.on_stop(filling.cancel):
                await self._write(send, filling, leaving)
        except OSError:
            pass  # how some servers say that the client has left
        finally:
            self._heartbeat.cancel()
            if unfinished := [task for task in (filling, leaving) if task.cancel()]:
                await asyncio.wait(unfinished)

    async def _fill(self) -> None:
        """Frames that are ready together go out in one write, as a write costs more than making a frame."""
        try:
            async with aclosing(self._frames) as frames:
                async for body in frames:
                    self._unsent += body
                    self._wake()
                    if len(self._unsent) >= _BATCH_BYTES:
                        self._room = asyncio.get_running_loop().create_future()
                        await self._room
        except (Problem, RetinueError) as error:
            self._unsent += self._error_frame(problem_of(error).error)

    async def _write(self, send: Send, filling: asyncio.Task[None], leaving: asyncio.Task[None]) -> None:
        while not (leaving.done() or filling.done()):
            if self._unsent:
                await send({"type": "http.response.body", "body": self._take(), "more_body": True})
            else:
                self._news = asyncio.get_running_loop().create_future()
                await self._news
        if filling.cancelled():
            self._unsent += self._error_frame({"code": "run_interrupted", "message": INTERRUPTED})
        elif filling.done():
            filling.result()
        await send({"type": "http.response.body", "body": self._take()})

    def _take(self) -> bytes:
        body = bytes(self._unsent)
        self._unsent.clear()
        _resolve(self._room)
        return body

    def _wake(self, _: object = None) -> None:
        _resolve(self._news)

    def _beat(self) -> None:
        if not self._unsent:
            self._unsent += b": keep-alive\n\n"
            self._wake()
        self._heartbeat = asyncio.get_running_loop().call_later(_HEARTBEAT_SECONDS, self._beat)


def _resolve(future: asyncio.Future[None] | None) -> None:
    if future is not None and not future.done():
        future.set_result(None)


async def _client_left(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
