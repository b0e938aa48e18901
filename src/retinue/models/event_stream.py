"""Cuts AWS's binary event stream into what a decoder reads. botocore parses the frames and tests their checksums."""

import struct

from botocore.eventstream import EventStreamBuffer, ParserError  # type: ignore[import-untyped]

from retinue.core.jsonio import loads
from retinue.models.codecs.base import Decoder
from retinue.models.faults import Fault, reported
from retinue.models.framing import UNREADABLE, Framer, not_a_reply

# The HTTP status that each error would have had, if it had come before the reply began.
_STATUSES = {"throttling": 429, "validation": 400, "serviceunavailable": 503, "modeltimeout": 408}


class EventStreamFramer(Framer):
    def __init__(self, decoder: Decoder) -> None:
        super().__init__(decoder)
        self._buffer = EventStreamBuffer()

    def feed(self, chunk: bytes) -> None:
        self._buffer.add_data(chunk)
        try:
            frames = list(self._buffer)
        except (ParserError, struct.error, KeyError, ValueError) as error:
            raise Fault("connection", f"the event stream is damaged: {error}") from None
        for frame in frames:
            try:
                if frame.headers.get(":message-type") != "event":
                    raise _failure(frame.headers, frame.payload)
                self._decoder.event(frame.payload)
            except UNREADABLE:
                raise not_a_reply(frame.payload) from None


def _failure(headers: dict[str, str], payload: bytes) -> Fault:
    name = str(headers.get(":exception-type") or headers.get(":error-code") or "")
    fields = loads(payload) if payload.startswith(b"{") else {}
    message = fields.get("message") or headers.get(":error-message") or "the stream ended in an error"
    status = _STATUSES.get(name.lower().removesuffix("exception"), 500)
    return reported({"message": f"{name}: {message}", "code": status})
