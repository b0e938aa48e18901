"""A session's history and state, built from the journals of its runs."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from retinue.core.blocking import block_on
from retinue.core.messages import Message
from retinue.core.values import copy_json
from retinue.engine.format.history import SessionView, append_run_to_history
from retinue.engine.format.instructions import without_quotes
from retinue.engine.format.records import Decoder, Record, decode, read_request, read_turn
from retinue.engine.format.writes import apply
from retinue.stores.base import Entry, RunRow, SessionRow, Store, Turn
from retinue.stores.keys import Key

CACHED_SESSIONS = 256

_ReadTurn = tuple[bytes, RunRow | None, Sequence[Record]]


class Sessions:
    """Keeps recent sessions, so that a turn reads only the turns that it has not seen."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: OrderedDict[Key, SessionView] = OrderedDict()
        self._lock = threading.Lock()

    async def view(self, session: SessionRow, exchanges: int | None = None) -> SessionView:
        """With `exchanges`, the conversation has more than that many, but may lack the turns before them."""
        view = self._recent.get(session.key)
        if view is None or view.revision != session.revision or view.turns > session.turns:
            view = SessionView(revision=session.revision)
        if view.read_oldest and exchanges is None:
            view = SessionView(revision=session.revision)
        if exchanges is not None and not view.turns:
            view = await self._newest(view, session, exchanges)
        if view.turns < session.turns:
            view = await self._extend(view, session.key)
        self._keep(session.key, view)
        return view

    async def _newest(self, empty: SessionView, session: SessionRow, exchanges: int) -> SessionView:
        wanted = exchanges + 1
        while wanted < session.turns:
            view = _extended(empty, _decoded(await self._store.turns(session.key, last=wanted)))
            if sum(m.role == "user" and not m.note for m in view.conversation.messages) > exchanges:
                view.turns = session.turns  # none can be added meanwhile, as the caller has the session's turn
                view.read_oldest = cache(partial(self._oldest, session.key, session.turns - wanted))
                return view
            wanted *= 2  # some of those turns were deleted, or said nothing
        return empty

    def _oldest(self, session: Key, count: int) -> list[Message]:
        return block_on(self._extend(SessionView(), session, count)).conversation.messages

    def add_turn(self, before: SessionView, row: RunRow, records: Sequence[Record], turn: bytes) -> None:
        """A run here has closed, so the next turn need not read it back."""
        if row.session_id is not None and self._recent.get(row.session_key) is before:
            self._keep(row.session_key, _extended(before, [(turn, row, records)]))

    def _keep(self, session: Key, view: SessionView) -> None:
        with self._lock:
            self._recent[session] = view
            self._recent.move_to_end(session)
            if len(self._recent) > CACHED_SESSIONS:
                self._recent.popitem(last=False)

    async def before(self, row: RunRow, turn: int | None = None, *, journals: bool = True) -> SessionView:
        """The session as a run found it: after `turn` turns, or after all of them."""
        if row.session_id is None:
            return SessionView()
        return await self._extend(SessionView(), row.session_key, turn, journals)

    async def since_deletion(self, row: RunRow, turn: int | None) -> SessionView | None:
        """Of what `before` gives, the part that follows the last deleted turn. None if no turn was deleted."""
        turns = [] if row.session_id is None else (await self._store.turns(row.session_key))[:turn]
        if not (deleted := [position for position, (_, run, _) in enumerate(turns) if run is None]):
            return None
        return _extended(SessionView(), _decoded(turns[deleted[-1] + 1 :]))

    async def _extend(
        self, old: SessionView, session: Key, stop: int | None = None, journals: bool = True
    ) -> SessionView:
        return _extended(old, _decoded((await self._store.turns(session, old.turns, journals=journals))[:stop]))

    def forget(self) -> None:
        with self._lock:
            self._recent.clear()


class EventDecoder(Decoder):
    """For readers of events. `complete` puts back what a record's instructions quote from the session's state."""

    def __init__(self, row: RunRow, store: Store) -> None:
        super().__init__(row)
        self._store = store
        self._state: dict[str, Any] | None = None

    async def complete(self, entry: Entry) -> Record:
        if (record := self(entry)).quoting:
            if self._state is None:
                fork = read_request(self._row.request).fork
                session = fork or await Sessions(self._store).before(self._row, record.quoting.turn, journals=False)
                self._state = session.state
            record.event = replace(record.event, instructions=without_quotes(record.quoting, self._state))
        return record


def _decoded(turns: Iterable[tuple[Turn, RunRow | None, list[Entry]]]) -> Iterable[_ReadTurn]:
    return ((turn.data, row, decode(row, entries) if row else ()) for turn, row, entries in turns)


def _extended(old: SessionView, turns: Iterable[_ReadTurn]) -> SessionView:
    view = SessionView(old.conversation.copy(), old.state, old.holders, old.turns, old.revision, old.read_oldest)
    for stored, row, records in turns:
        turn = read_turn(stored)
        if turn.changes and view.state is old.state:
            view.state = copy_json(old.state)
        for write in turn.changes:
            apply(view.state, write)
        if turn.holders:
            view.holders = {**view.holders, **turn.holders}
        view.turns += 1
        if row and records:
            append_run_to_history(view.conversation, row, records)
    return view
