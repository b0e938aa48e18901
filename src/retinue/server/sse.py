"""Server-sent events."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from retinue.core.errors import RetinueError
from retinue.core.jsonio import dumps
from retinue.server.problems import INTERRUPTED, Problem, problem_of
from retinue.server.service import PATIENCE_SECONDS, Service

_TICKS_PER_HEARTBEAT = 15 // PATIENCE_SECONDS  # proxies drop a connection that is silent for 30 or 60 seconds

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
        self.status_code = 200
        self.background = None
        self.init_headers({"X-Accel-Buffering": "no", **(headers or {})})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(body: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        async def pump() -> bytes:
            """Returns the last thing to send."""
            try:
                async with aclosing(self._frames) as frames:
                    async for body in frames:
                        await write(body)
            except (Problem, RetinueError) as error:
                return self._error_frame(problem_of(error).error)
            return b""

        async def client_left() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        tasks = pumping, _ = asyncio.create_task(pump()), asyncio.create_task(client_left())
        try:
            for tick in itertools.count(1):
                done, _ = await asyncio.wait(tasks, timeout=PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                if done or self._service.has_stopped():
                    break
                if tick % _TICKS_PER_HEARTBEAT == 0:
                    await write(b": keep-alive\n\n")
            if pumping.done():
                await write(pumping.result(), more=False)
            elif not done:
                pumping.cancel()
                await write(self._error_frame({"code": "run_interrupted", "message": INTERRUPTED}), more=False)
        except OSError:
            pass  # how some servers say that the client has left
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
