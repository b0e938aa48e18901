"""The A2A extension by which two Retinues say more to each other than the protocol can.

Each struct travels as JSON text under `URI` in a `metadata` field. As an object, its integers would become floats.
"""

from typing import Annotated, Any, TypeVar

import msgspec
from google.protobuf.struct_pb2 import Struct as Metadata
from msgspec import Meta, Struct

from retinue.core.jsonio import dumps, loads
from retinue.core.pauses import Request

URI = "urn:retinue:a2a:1"
POSITION_HEADER = "Last-Event-ID"  # a stream leaves out the events up to this `seq`

T = TypeVar("T")
Count = Annotated[int, Meta(ge=0, le=2**53)]


class Order(Struct, omit_defaults=True):
    """On a message to the server. To send one twice does no more than to send it once."""

    run_id: str | None = None  # of a new task
    metadata: dict[str, Any] | None = None
    answers: dict[str, Any] | None = None
    retry: bool = False  # resume a task that has failed


class Spending(Struct, omit_defaults=True):
    """What one model call used."""

    provider: str
    model: str
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_tokens: Count = 0
    cache_write_tokens: Count = 0
    reasoning_tokens: Count = 0
    cost: Annotated[float, Meta(ge=0)] | None = None


class Progress(Struct, omit_defaults=True):
    """On a status update. The last of a stream has `pending`: the requests that the caller may answer, if any."""

    seq: Count = 0  # of the latest stored event
    event: str | None = None  # its type
    details: dict[str, Any] = {}
    spending: Spending | None = None
    text: str = ""  # the next piece of the root's reply
    restarts_text: bool = False
    pending: list[Request] | None = None


def pack(value: Order | Progress) -> dict[str, str]:
    return {URI: dumps(value).decode()}


def unpack(metadata: Metadata, kind: type[T]) -> T | None:
    """Raises ValueError if it is there and malformed."""
    if URI not in metadata:
        return None
    try:
        return msgspec.convert(loads(metadata.fields[URI].string_value), kind)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ValueError(f"the metadata under {URI} is malformed: {error}") from None
