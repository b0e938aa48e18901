"""What is stored for a run, for each of its events, and for a session's turn."""

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from retinue.core import events
from retinue.core.errors import StoreError
from retinue.core.events import Event, RunStartedEvent
from retinue.core.failures import Failure
from retinue.core.jsonio import dumps, loads, loads_as
from retinue.core.limits import ErrorPolicy
from retinue.core.messages import Citation, Message, ModelResponse
from retinue.core.pauses import Request
from retinue.core.readonly import read_only_metadata
from retinue.core.recorded import RecordedCall
from retinue.core.shortening import Summary
from retinue.core.usage import NO_USAGE, Charge, Usage
from retinue.engine.format.instructions import Quoting
from retinue.engine.format.offers import Offer
from retinue.engine.format.writes import Write
from retinue.stores.base import Entry, RunRow

T = TypeVar("T")

# The first fields of an event, which say what run it belongs to.
Place = tuple[str, str | None, str, tuple[str, ...], str | None, str | None, dict[str, Any] | None, str | None]

# A run of one of these kinds keeps a conversation. Format 1 says so by the kind alone; any other has a record for it.
KINDS_WITH_CONVERSATION = ("agent", "team", "handoff", "group_chat")

AnyEvent: Any = reduce(operator.or_, (c for c in Event.__subclasses__() if c.__module__ == events.__name__))
_TRANSIENT = frozenset(events.TRANSIENT)


class Record(Struct, omit_defaults=True, gc=False):
    """An event, and what a replay needs beside it."""

    event: AnyEvent
    # Only a public record is in streams. A draft is a result that is kept while its "after" hooks run.
    role: Literal["public", "private", "draft"] = "public"
    shape: Any = None  # of the event's input, output or result; on a failure, its cause's simple attributes
    writes: list[Write] | None = None
    # A run that joins its parent's conversation "shares" it whole, or "hears" only what was said aloud.
    joins: Literal["shares", "hears"] | None = None
    # What a model call was sent, if not the whole conversation: messages, and slices of it counted from its end.
    sent: list[tuple[int, int] | Message] | None = None
    # In a session, how long that conversation was. If it is shorter now, a turn has been deleted since.
    conversation_length: int | None = None
    offer: Offer | None = None  # the tools and output schema of a model call, if they have changed
    unusable_reply: ModelResponse | None = None  # on a failure: the reply that was cut off, or was a refusal
    # False on a failure that leaves the call's effect unknown, and on the output of an agent that handed off.
    final: bool = True
    # On a text delta, for a follower that missed some: which try it is, where it starts, and at times the text so far.
    place: tuple[int, int, str | None] | None = None
    # Set on a record whose only meaning is that a workflow cancelled this step, after so many seconds.
    given_up_after: float | None = None
    # On a signal that was received: its number in the run's mail, and when it came.
    signal: tuple[int, float] | None = None
    # On the start of a model call whose instructions quote the state. The event's own are then empty.
    quoting: Quoting | None = None
    # On a request for approval: the JSON Schema that changed arguments must fit.
    parameters: dict[str, Any] | None = None


class RunRequest(Struct, omit_defaults=True):
    """What `run` was asked for, less its metadata and its live objects."""

    kind: str
    input: Any = None
    shape: Any = None
    dependencies: list[str] = []
    limits: dict[str, float | None] = {}
    on_error: ErrorPolicy | None = None
    supersede: bool = False
    fork: "ForkBase | None" = None
    given: list[Write] = []  # its `state=` and `frontend=`
    recording: list[RecordedCall] | None = None  # if set, no tool runs: see replay/recording.py
    may_reply: bool = True  # to the question of its session's paused run


class ForkBase(Struct, omit_defaults=True):
    """What a fork's original had from its session, which the fork is not part of."""

    messages: list[Message] = []
    state: dict[str, Any] = {}
    holders: dict[str, str] = {}
    # What models were shown in place of those messages.
    summary: Summary | None = None
    shortened: list[tuple[int, Message]] = []
    tokens: int = 0


class RunOutcome(Struct, omit_defaults=True):
    """A view of the journal as of the last attempt's end, so that listing runs reads no journal."""

    output: Any = None
    shape: Any = None
    usage: Usage = NO_USAGE
    error: Failure | None = None
    errors: list[Failure] = []
    pending: list[Request] = []
    citations: list[Citation] = []
    state: dict[str, Any] | None = None  # None if it is too big to copy for each turn: see `changes`
    changes: list[Write] = []  # to the state that the session's first `turn` turns left
    turn: int = 0


class TurnData(Struct, omit_defaults=True):
    changes: list[Write] = []
    holders: dict[str, str] = {}  # who last held the conversation, by Handoff


def _reader(kind: type[T]) -> Callable[[bytes], T]:
    decoders: list[msgspec.json.Decoder[T]] = []  # made on first use, to keep the import quick

    def read(data: bytes) -> T:
        if not decoders:
            decoders.append(msgspec.json.Decoder(kind))
        try:
            return loads_as(data or b"{}", decoders[0])
        except ValueError as error:
            raise StoreError(f"The store holds a damaged {kind.__name__}: {error}") from error

    return read


read_request = _reader(RunRequest)
read_outcome = _reader(RunOutcome)
read_turn = _reader(TurnData)
_read_record = _reader(Record)


def encode(record: Record, charges: tuple[Charge, ...] = ()) -> Entry:
    """Leaves out what the run's row holds. Run ids lose the root's prefix, so a fork can copy entries as they are."""
    event = record.event
    cut, parent = len(event.root_run_id), event.parent_run_id
    stored = replace(
        event,
        run_id=event.run_id[cut:],
        parent_run_id=parent and parent[cut:],
        root_run_id="",
        session_id=None,
        user_id=None,
        metadata=None,
        tenant=None,
    )
    if parent is None and type(event) is RunStartedEvent:
        stored = replace(stored, input=None)
    return Entry(event.seq, dumps(replace(record, event=stored)), type(event) not in _TRANSIENT, charges)


class Decoder:
    """Reads one run's entries."""

    def __init__(self, row: RunRow) -> None:
        self._row = row
        self.metadata = read_only_metadata(loads(row.metadata))

    def __call__(self, entry: Entry) -> Record:
        record, row = _read_record(entry.data), self._row
        parent = record.event.parent_run_id
        record.event = replace(
            record.event,
            run_id=row.run_id + record.event.run_id,
            parent_run_id=None if parent is None else row.run_id + parent,
            root_run_id=row.run_id,
            session_id=row.session_id,
            user_id=row.user_id,
            metadata=self.metadata,
            tenant=row.tenant,
        )
        if parent is None and type(record.event) is RunStartedEvent and not record.event.resumed:
            record.event = replace(record.event, input=read_request(row.request).input)
        return record


def decode(row: RunRow, entries: Iterable[Entry]) -> list[Record]:
    return list(map(Decoder(row), entries))


def place_of(event: Event) -> Place:
    return (
        event.run_id,
        event.parent_run_id,
        event.root_run_id,
        event.path,
        event.session_id,
        event.user_id,
        event.metadata,
        event.tenant,
    )
