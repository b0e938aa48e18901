"""One HTTP/1.1 connection, which carries one exchange at a time. llhttp, through httptools, does the parsing.

A general client costs about as much CPU for each request as the rest of Retinue, and a model call needs little of one:
a POST, with no redirects and no cookies.
"""

import asyncio
import contextvars
import math
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

_MOST_UNREAD = 1 << 18  # bytes; past it, the socket waits for the reader
_LARGEST_HEAD = 1 << 18


class Silence(TimeoutError):
    """Nothing came for so many seconds."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds


class NotHttp(OSError):
    pass


class Connection(asyncio.BufferedProtocol):
    transport: asyncio.Transport

    def __init__(self, loop: asyncio.AbstractEventLoop, buffer: memoryview) -> None:
        self._loop = loop
        self._buffer = buffer  # shared, as what is read into it is parsed at once
        self._parser: HttpResponseParser | None = None  # during an exchange
        self._idle_parser: HttpResponseParser | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.Handle | None = None
        self._timer_due = math.inf  # uvloop's handle for a time that has passed has no when()
        self._deadline = self._patience = math.inf
        self.chunks: list[bytes] = []  # of the body, which have come and have not been taken
        self._unread = 0
        self._error: OSError | None = None
        self.on_body = self.chunks.append
        self.status = 0  # until the head has come
        self.headers: dict[bytes, bytes] = {}
        self.heard = self.complete = self.reusable = self.used = False

    def send(self, head: bytes, body: bytes = b"") -> None:
        self._parser, self._idle_parser = self._idle_parser or HttpResponseParser(self), None
        self.status, self.headers, self._unread = 0, {}, 0
        self.heard = self.complete = self.reusable = False
        if len(body) < _MOST_UNREAD // 4:
            self.transport.write(head + body)
        else:
            self.transport.write(head)
            self.transport.write(body)

    async def read(self, seconds: float) -> bytes:
        """The next part of the body, or nothing at its end."""
        while not self.chunks and not self.complete:
            await self.more(seconds)
        return self.take()

    def take(self) -> bytes:
        """As much of the body as has come."""
        data = b"".join(self.chunks)
        self.chunks.clear()
        self._resume()
        return data

    def rest(self, seconds: float) -> bool:
        """Wait for the next exchange, and close after `seconds` without one. False if it cannot be used again."""
        parser, self._parser, self.used = self._parser, None, True
        if self.reusable and not self.chunks and self.is_open() and not self.transport.get_write_buffer_size():
            self._idle_parser = parser
            self._expire_in(seconds)
            return True
        self.close()
        return False

    def is_open(self) -> bool:
        return self._error is None and not self.transport.is_closing()

    def close(self) -> None:
        self._parser = None
        self.transport.abort()

    def _resume(self) -> None:
        if self._unread > _MOST_UNREAD and not self.transport.is_closing():
            self.transport.resume_reading()
        self._unread = 0

    def more(self, seconds: float) -> asyncio.Future[None]:
        """Ends when bytes have come, or the connection has failed. The call after a failure raises it."""
        if self._error:
            raise self._error
        if self.status:
            self._resume()
        self._waiter, self._patience = self._loop.create_future(), seconds
        self._expire_in(seconds)
        return self._waiter

    def _expire_in(self, seconds: float) -> None:
        """A read only moves the deadline. The one timer looks at it when it is due."""
        self._deadline = deadline = self._loop.time() + seconds
        if deadline < self._timer_due:
            self._timer_due = deadline
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(deadline, self._look, context=contextvars.Context())

    def _look(self) -> None:
        self._timer, self._timer_due = None, math.inf
        if self._deadline > self._loop.time():
            self._expire_in(self._deadline - self._loop.time())
        elif self._waiter or self._parser is None:  # else the reader is slow, which is no silence
            self._fail(Silence(self._patience))

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    def _fail(self, error: OSError) -> None:
        self._error = self._error or error
        self.transport.abort()
        self._wake()

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self._parser is None or self.complete:
            return self._fail(NotHttp("it sent something that was not asked for"))
        self.heard = True
        self._unread += nbytes
        try:
            self._parser.feed_data(self._buffer[:nbytes])
        except (HttpParserError, HttpParserUpgrade) as error:
            return self._fail(NotHttp(f"its reply is not valid HTTP ({error})"))
        if not self.status and self._unread > _LARGEST_HEAD:
            return self._fail(NotHttp("its reply's headers are too large"))
        if self._unread > _MOST_UNREAD:
            self.transport.pause_reading()
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_parser = None  # it refers back to this object
        if self._timer:
            self._timer.cancel()
        has_length = (
            b"content-length" in self.headers or b"chunked" in self.headers.get(b"transfer-encoding", b"").lower()
        )
        if self.status and not has_length and exc is None and self._error is None:
            self.complete = True  # such a body ends with its connection
        self._error = self._error or (exc if isinstance(exc, OSError) else ConnectionResetError("the server hung up"))
        self._wake()

    # What the parser calls, beside `on_body`.

    def on_message_begin(self) -> None:
        if self.complete:
            raise NotHttp("a second reply")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if self._parser and (status := self._parser.get_status_code()) >= 200:
            self.status = status
        else:
            self.headers.clear()  # an interim reply, such as 100 Continue

    def on_message_complete(self) -> None:
        if self._parser and self.status:
            self.complete, self.reusable = True, self._parser.should_keep_alive()
