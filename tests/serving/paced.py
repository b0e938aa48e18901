"""A model that streams at the pace of the test."""

import asyncio
import threading

from retinue import ModelResponse
from retinue.core.usage import Usage
from retinue.models.base import Model

RESET = object()


class PacedModel(Model):
    """Streams its pieces. At `...` it waits for `go()`, at RESET it starts over, and it raises an exception."""

    name = provider = "paced"
    retries = 0

    def __init__(self, *pieces):
        self._pieces = pieces
        self._permits = threading.Semaphore(0)

    def go(self):
        self._permits.release()

    async def complete(self, request, sink):
        text = ""
        for piece in self._pieces:
            if piece is ...:
                while not self._permits.acquire(blocking=False):
                    sink.text("")  # a follower that joins late catches up at the next piece
                    await asyncio.sleep(0.02)
            elif piece is RESET:
                text = ""
                sink.reset()
            elif isinstance(piece, Exception):
                raise piece
            else:
                text += piece
                sink.text(piece)
        return ModelResponse(text=text, usage=Usage(input_tokens=3, output_tokens=2))
