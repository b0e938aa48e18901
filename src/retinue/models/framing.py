"""Cuts a reply's bytes into what a decoder reads. No I/O.

The first byte says whether the body is JSON or server-sent events, as providers mislabel both. The result does not
depend on where the network splits the bytes.
"""

from msgspec import MsgspecError

from retinue.core.jsonio import loads
from retinue.core.messages import ModelResponse
from retinue.models.codecs.base import Decoder
from retinue.models.faults import Fault, ended_early, reported

_BOM = b"\xef\xbb\xbf"
UNREADABLE = ValueError, MsgspecError, RecursionError


class Framer:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._is_stream: bool | None = None
        self._held: list[bytes] = []  # a JSON body, or a stream's unfinished line
        self._after_cr = False
        self._data: list[bytes] = []  # the lines of an event that was not whole on its first line
        self._failing = False
        self._stray: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        if not self._is_stream and not (chunk := self._sniff(chunk)):
            return
        if self._after_cr:
            self._after_cr = False
            if not (chunk := chunk.removeprefix(b"\n")):
                return
        lines = chunk.splitlines()
        last = chunk[-1]
        rest = None if last == 10 or last == 13 else lines.pop()
        self._after_cr = last == 13
        if self._held and lines:
            lines[0] = b"".join([*self._held, lines[0]])
            self._held.clear()
        if rest:
            self._held.append(rest)
        event, waiting = self._decoder.event, self._data
        for line in lines:
            if line[:7] == b"data: {" and not waiting and not self._failing:
                try:
                    event(line[6:])
                except UNREADABLE:
                    waiting.append(line[6:])
            elif line:
                self._field(line)
            elif waiting or self._failing:
                self._dispatch()

    def finish(self) -> ModelResponse:
        if self._is_stream:
            self.feed(b"\n")
            if self._data:
                try:
                    self._dispatch()
                except Fault as fault:
                    raise (ended_early() if fault.kind == "protocol" else fault) from None
            if self._stray and not self._decoder.finished:
                raise not_a_reply(b"\n".join(self._stray))
        elif self._is_stream is not None:
            body = b"".join(self._held)
            try:
                self._decoder.whole(body)
            except UNREADABLE:
                raise not_a_reply(body) from None
            if not self._decoder.finished:
                raise not_a_reply(body)
        if not self._decoder.finished:
            raise ended_early()
        return self._decoder.response()

    def _sniff(self, chunk: bytes) -> bytes:
        """Keep what is not yet known to be a stream, and return what is."""
        if self._is_stream is None and chunk[:1] == b"{" and not self._held:
            self._is_stream = False
        elif self._is_stream is None:
            chunk = b"".join(self._held) + chunk
            self._held.clear()
            if _BOM.startswith(chunk):
                self._held.append(chunk)
                return b""
            if not (chunk := chunk.removeprefix(_BOM).lstrip()):
                return b""
            self._is_stream = chunk[0] not in b"{["
            if self._is_stream:
                return chunk
        self._held.append(chunk)
        return b""

    def _field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.strip()
        if name == b"data":
            if value == b"[DONE]":
                self._dispatch()
                self._decoder.close()
            elif self._data or self._failing:
                self._data.append(value)
            elif value.startswith(b"{"):
                self._first_line(value)
        elif name == b"event":
            self._failing = value == b"error"
        elif name == b"error":  # llama.cpp's own field
            raise _failure(value)
        elif name not in (b"", b"id", b"retry") and len(self._stray) < 200:
            self._stray.append(line)  # Gemini ends a failed stream with bare JSON

    def _first_line(self, data: bytes) -> None:
        try:
            self._decoder.event(data)
        except UNREADABLE:
            self._data.append(data)

    def _dispatch(self) -> None:
        data = b"\n".join(self._data)
        self._data.clear()
        if self._failing:
            raise _failure(data or b"the stream ended in an error")
        try:
            if data:
                self._decoder.event(data)
        except UNREADABLE:
            raise not_a_reply(data) from None


def _failure(data: bytes) -> Fault:
    try:
        return reported(loads(data))
    except UNREADABLE:
        return reported(data.decode(errors="replace"))


def not_a_reply(data: bytes) -> Fault:
    try:
        value = loads(data)
    except UNREADABLE:
        value = None
    if isinstance(value, dict) and (value.get("error") or value.get("object") == "error"):
        return reported(value)
    return Fault("protocol", f"this is not a reply of the expected API: {data.decode(errors='replace')}")
