"""A session's history and state, as views of its runs' journals."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from retinue.core import events as e
from retinue.core.jsonio import as_text
from retinue.core.messages import Message
from retinue.core.values import copy_json
from retinue.engine.conversation import Conversation, opening
from retinue.engine.inputs import said_instead
from retinue.engine.records import Record, decode, read_request, read_turn
from retinue.engine.scope import BEFORE_RUN, GUARDED
from retinue.engine.state import apply
from retinue.stores.base import RunRow, SessionRow, Store

CACHED_SESSIONS = 256
RECEIVED = "~received"

_CONVERSING = ("agent", "team", "handoff", "group_chat")
_WORK = (
    e.ModelCallStartedEvent,
    e.ToolCallStartedEvent,
    e.StepStartedEvent,
    e.InputRequestedEvent,
    e.RunCompletedEvent,
)


def tell(conversation: Conversation, row: RunRow, records: Sequence[Record], *, ended: bool = True) -> None:
    """Add a root run's part to its session's conversation. What a guardrail stopped stays out of it."""
    own = {record.event.step: record for record in records if record.event.run_id == row.run_id}
    passed = BEFORE_RUN in own and isinstance(own[BEFORE_RUN].event, e.StepCompletedEvent)
    if not records or (GUARDED in own and not passed):
        return
    if ended and not any(isinstance(record.event, _WORK) for record in records):
        return  # it was stopped, perhaps before a guardrail or by a member's, and nothing acted on its input
    request = read_request(row.request)
    *before, said = opening(request.input, request.shape)
    for message in [*before, said_instead(own.get(BEFORE_RUN)) or said]:
        conversation.add(message)
    voices = {row.run_id}
    for record in records:
        if record.joins == "shares" and record.event.parent_run_id == row.run_id:
            voices.add(record.event.run_id)
    conversation.absorb(record for record in records if record.event.run_id in voices)
    if request.kind not in _CONVERSING:
        conversation.messages += _exchanges(records)
    if ended:
        conversation.close()
        last, answered = records[-1].event, conversation.messages[-1].role == "assistant"
        if not answered and isinstance(last, e.RunCompletedEvent) and last.output not in (None, ""):
            conversation.add(Message("assistant", as_text(last.output), row.member))
        conversation.messages += [Message("user", text) for _, text in unread(records)]


def _exchanges(records: Iterable[Record]) -> Iterator[Message]:
    """What a person was asked, replied and sent, for a run that keeps no conversation of its own."""
    asked: set[str] = set()
    for record in records:
        event = record.event
        if type(event) is e.InputRequestedEvent and event.request.question:
            asked.add(event.request.id)
            yield Message("assistant", event.request.question, event.path[-1])
        elif type(event) is e.InputAnsweredEvent and event.request_id in asked:
            yield Message("user", as_text(event.value))
        elif type(event) is e.MessageEvent and record.shape:
            yield event.message


def unread(records: Iterable[Record]) -> list[tuple[str, str]]:
    """The messages that were sent in mid-run and that no agent has taken, by their signals' ids."""
    waiting: dict[str, str] = {}
    for record in records:
        event = record.event
        if type(event) is e.StepCompletedEvent and event.step.startswith(RECEIVED):
            waiting[event.name] = event.result
        elif type(event) is e.MessageEvent and record.shape:
            waiting.pop(record.shape, None)
    return list(waiting.items())


@dataclass
class SessionView:
    """Nothing changes one once it is made, so runs on any thread can share it."""

    conversation: Conversation = field(default_factory=Conversation)
    state: dict[str, Any] = field(default_factory=dict)
    holders: dict[str, str] = field(default_factory=dict)
    turns: int = 0
    revision: str = ""


class Sessions:
    """Keeps recent sessions, so that a turn reads only the turns that it has not seen."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: OrderedDict[str, SessionView] = OrderedDict()
        self._lock = threading.Lock()

    async def view(self, session: SessionRow) -> SessionView:
        view = self._recent.get(session.session_id)
        if view is None or view.revision != session.revision or view.turns > session.turns:
            view = SessionView(revision=session.revision)
        if view.turns < session.turns:
            view = await self._extend(view, session.session_id)
        self._keep(session.session_id, view)
        return view

    def add_turn(self, before: SessionView, row: RunRow, records: Sequence[Record], turn: bytes) -> None:
        """A run here has closed, so the next turn need not read it back."""
        if row.session_id is not None and self._recent.get(row.session_id) is before:
            self._keep(row.session_id, _extended(before, [(turn, row, records)]))

    def _keep(self, session_id: str, view: SessionView) -> None:
        with self._lock:
            self._recent[session_id] = view
            self._recent.move_to_end(session_id)
            if len(self._recent) > CACHED_SESSIONS:
                self._recent.popitem(last=False)

    async def before(self, row: RunRow, turn: int | None = None, *, journals: bool = True) -> SessionView:
        """The session as a run found it: after `turn` turns, or after all of them."""
        if row.session_id is None:
            return SessionView()
        return await self._extend(SessionView(), row.session_id, turn, journals)

    async def _extend(
        self, old: SessionView, session_id: str, stop: int | None = None, journals: bool = True
    ) -> SessionView:
        turns = (await self._store.turns(session_id, old.turns, journals=journals))[:stop]
        return _extended(old, ((turn.data, row, decode(row, entries) if row else ()) for turn, row, entries in turns))

    def forget(self) -> None:
        with self._lock:
            self._recent.clear()


def _extended(old: SessionView, turns: Iterable[tuple[bytes, RunRow | None, Sequence[Record]]]) -> SessionView:
    view = SessionView(old.conversation.copy(), old.state, old.holders, old.turns, old.revision)
    for stored, row, records in turns:
        turn = read_turn(stored)
        if turn.changes and view.state is old.state:
            view.state = copy_json(old.state)
        for write in turn.changes:
            apply(view.state, write)
        view.holders = {**view.holders, **turn.holders}
        view.turns += 1
        if row and records:
            tell(view.conversation, row, records)
    return view
