"""The lowest floor: the bare loop on an asyncio socket and a parser. It has no timeout, retry, TLS or status check."""

import asyncio
import functools
from urllib.parse import urlsplit

from httptools import HttpResponseParser

from rig import bare_loop

SERVER = urlsplit(bare_loop.URL)
FIELDS = {"Host": SERVER.netloc, **bare_loop.HEADERS, "Content-Length": "%d"}
LINES = [f"POST {SERVER.path} HTTP/1.1", *(f"{name}: {value}" for name, value in FIELDS.items()), "", "%b"]
REQUEST = "\r\n".join(LINES).encode()

unused = []


class Socket(asyncio.Protocol):
    def __init__(self):
        self.feed = HttpResponseParser(self).feed_data
        self.received, self.replying, self.reader = [], False, None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.feed(data)
        if self.reader:
            self.reader.set_result(None)
            self.reader = None

    def on_body(self, piece):
        self.received.append(piece)

    def on_message_complete(self):
        self.replying = False


async def pieces(body):
    loop = asyncio.get_running_loop()
    if unused:
        socket = unused.pop()
    else:
        _, socket = await loop.create_connection(Socket, SERVER.hostname, SERVER.port)
    socket.replying = True
    socket.transport.write(REQUEST % (len(body), body))
    while socket.replying or socket.received:
        if socket.received:
            piece, socket.received = b"".join(socket.received), []
            yield piece
        else:
            socket.reader = loop.create_future()
            await socket.reader
    unused.append(socket)


async def whole(body):
    return b"".join([piece async for piece in pieces(body)])


async def close():
    while unused:
        unused.pop().transport.close()


plain = functools.partial(bare_loop.plain, whole)
streamed = functools.partial(bare_loop.streamed, pieces)
