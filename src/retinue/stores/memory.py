"""The store of a runner with no `db`."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field

from retinue.core.errors import BusyError, NotFoundError
from retinue.core.jsonio import loads
from retinue.stores.base import (
    LOST,
    Ending,
    Entry,
    Lease,
    RunFilter,
    RunRow,
    SessionRow,
    Status,
    Store,
    Turn,
    run_topic,
    session_topic,
    taken_over,
)


@dataclass(slots=True)
class _Run:
    row: RunRow
    entries: list[Entry]
    signals: list[bytes] = field(default_factory=list)
    listener: Callable[[bytes], None] | None = None


@dataclass(slots=True)
class _Session:
    row: SessionRow
    turns: list[Turn] = field(default_factory=list)
    waiting: dict[str, _Run] = field(default_factory=dict)


class MemoryStore(Store):
    """Keeps sessions and paused runs, and of the others the last `keep` that failed and the last `keep` that ended."""

    def __init__(self, keep: int | None = 100) -> None:
        super().__init__()
        self._keep = keep
        self._lock = threading.RLock()
        self._runs: dict[str, _Run] = {}
        self._sessions: dict[str, _Session] = {}
        self._failed: dict[str, None] = {}
        self._ended: dict[str, None] = {}
        self._positions = itertools.count(1)

    async def create(
        self, row: RunRow, *, own: bool, entries: Sequence[Entry] = (), eager: bool = False
    ) -> Lease | RunRow | None:
        with self._lock:
            if row.run_id in self._runs:
                return copy(self._runs[row.run_id].row)
            run = _Run(copy(row), [entry for entry in entries if entry.durable])
            if row.session_id is not None:
                if row.session_id not in self._sessions:
                    fresh = SessionRow(session_id=row.session_id, user_id=row.user_id, revision=os.urandom(8).hex())
                    self._sessions[row.session_id] = _Session(fresh)
                if self._sessions[row.session_id].row.user_id != row.user_id:
                    raise NotFoundError(f"There is no session {row.session_id!r} for this user.")
                self._sessions[row.session_id].waiting[row.run_id] = run
            run.row.position, run.row.epoch, run.row.alive = next(self._positions), int(own), own
            self._runs[row.run_id] = run
            return _MemoryLease(self, run) if own else None

    async def claim(self, run_id: str, *, force: bool = False, status: Status | None = None) -> Lease:
        with self._lock:
            if (run := self._runs.get(run_id)) is None:
                raise NotFoundError(f"There is no run {run_id!r}.")
            row = run.row
            if row.alive and not force:
                raise BusyError(f"The run {run_id!r} is running elsewhere.")
            if run.listener:
                run.listener(LOST)
            run.listener, row.alive, row.epoch = None, True, row.epoch + 1
            self._failed.pop(run_id, None)
            lease = _MemoryLease(self, run)
            in_line = row.session_id is not None and self._sessions[row.session_id].row.open_run != run_id
            if status and not row.closed and not (row.status == "queued" and in_line):
                row.status = status
            return lease

    async def get(self, run_id: str) -> RunRow | None:
        return copy(run.row) if (run := self._runs.get(run_id)) else None

    async def runs(self, where: RunFilter, limit: int) -> list[RunRow]:
        with self._lock:
            found = (copy(run.row) for run in reversed(self._runs.values()) if _matches(run.row, where))
            return list(itertools.islice(found, limit))

    async def read(self, run_id: str, after: int = 0, limit: int | None = None) -> list[Entry]:
        run = self._runs.get(run_id)
        return list(itertools.islice((entry for entry in run.entries if entry.seq > after), limit)) if run else []

    async def session(self, session_id: str) -> SessionRow | None:
        return copy(session.row) if (session := self._sessions.get(session_id)) else None

    async def turns(
        self, session_id: str, skip: int = 0, *, journals: bool = True
    ) -> list[tuple[Turn, RunRow | None, list[Entry]]]:
        with self._lock:
            turns = self._sessions[session_id].turns[skip:] if session_id in self._sessions else []
            runs = [self._runs.get(turn.run_id) if journals else None for turn in turns]
            return [(t, copy(r.row), r.entries[:]) if r else (t, None, []) for t, r in zip(turns, runs, strict=True)]

    async def signal(self, run_id: str, data: bytes) -> None:
        with self._lock:
            if (run := self._runs.get(run_id)) and not run.row.closed:
                run.signals.append(data)
                if run.listener:
                    run.listener(data)

    async def delete(
        self, *, run_id: str | None = None, session_id: str | None = None, user_id: str | None = None
    ) -> int:
        name, value = (
            ("run_id", run_id) if run_id else ("session_id", session_id) if session_id else ("user_id", user_id)
        )
        with self._lock:
            rows = [run.row for run in self._runs.values() if getattr(run.row, name) == value]
            if busy := next((row for row in rows if row.alive), None):
                raise BusyError(f"The run {busy.run_id!r} is running. Cancel it first.")
            for row in rows + [run.row for run in self._runs.values() if run_id and run.row.alias == run_id]:
                self._forget(row)
            for key in [key for key, s in self._sessions.items() if getattr(s.row, name, None) == value]:
                del self._sessions[key]
            return sum(row.alias is None for row in rows)

    def _forget(self, row: RunRow) -> None:
        for index in (self._runs, self._failed, self._ended):
            index.pop(row.run_id, None)
        if row.session_id is not None:
            session = self._sessions[row.session_id]
            session.waiting.pop(row.run_id, None)
            # The id may be used again, and its new run must not be taken for this turn's.
            session.turns = [Turn("", t.data) if t.run_id == row.run_id else t for t in session.turns]
            session.row.revision = os.urandom(8).hex()
            if session.row.open_run == row.run_id:
                session.row.open_run = None

    def _retire(self, row: RunRow) -> None:
        if self._keep is None or row.session_id is not None or row.managed or row.status in ("paused", "queued"):
            return
        recent = self._ended if row.closed else self._failed
        recent[row.run_id] = None
        if len(recent) > self._keep:
            self._forget(self._runs[next(iter(recent))].row)


class _MemoryLease(Lease):
    def __init__(self, store: MemoryStore, run: _Run) -> None:
        self.row = copy(run.row)
        self._store = store
        self._run = run
        self._topic = run_topic(run.row.run_id)

    def _check(self) -> None:
        if self._run.row.epoch != self.row.epoch or not self._run.row.alive:
            raise taken_over(self.row.run_id)

    def append(self, entries: Sequence[Entry]) -> None:
        with self._store._lock:
            self._check()
            self._run.entries += [entry for entry in entries if entry.durable]
        self._store.hub.publish(self._topic, entries)

    async def take_turn(self) -> SessionRow | RunRow:
        with self._store._lock:
            self._check()
            row = self._run.row
            session = self._store._sessions[row.session_id or ""]
            if session.row.open_run is None:
                for other in session.waiting.values():
                    if other is self._run:
                        break
                    if other.row.status == "queued" and (other.row.alive or other.row.managed):
                        return copy(other.row)
            elif session.row.open_run != row.run_id:
                return copy(self._store._runs[session.row.open_run].row)
            session.row.open_run, row.status = row.run_id, "running"
            return copy(session.row)

    def listen(self, callback: Callable[[bytes], None]) -> None:
        with self._store._lock:
            if self._run.row.epoch != self.row.epoch:
                return callback(LOST)
            self._run.listener = callback
            for data in self._run.signals:
                callback(data)

    async def release(self, ending: Ending) -> None:
        store, run, row = self._store, self._run, self._run.row
        with store._lock:
            self._check()
            run.entries += [entry for entry in ending.entries if entry.durable]
            run.listener, row.alive, row.status, row.updated = None, False, ending.status, time.time()
            for name in ("outcome", "request", "alias", "managed"):
                if (value := getattr(ending, name)) is not None:
                    setattr(row, name, value)
            if ending.close:
                row.closed, run.signals = True, []
                if row.session_id is not None:
                    _leave(store._sessions[row.session_id], Turn(row.run_id, ending.turn))
            store._retire(row)
        if ending.entries:
            store.hub.publish(self._topic, ending.entries)
        store.hub.publish(self._topic, [])
        if row.session_id is not None:
            store.hub.publish(session_topic(row.session_id), [])


def _leave(session: _Session, turn: Turn) -> None:
    session.waiting.pop(turn.run_id, None)
    if session.row.open_run == turn.run_id:
        session.turns.append(turn)
        session.row.open_run, session.row.turns = None, len(session.turns)


def _matches(row: RunRow, where: RunFilter) -> bool:
    if where.metadata:
        labels = loads(row.metadata) or {}
        for key, value in where.metadata.items():
            if key not in labels or labels[key] != value or isinstance(labels[key], bool) != isinstance(value, bool):
                return False
    return (
        row.alias is None
        and all(getattr(where, k) in (None, getattr(row, k)) for k in ("user_id", "session_id", "member", "managed"))
        and (where.statuses is None or row.status in where.statuses)
        and (where.updated_before is None or row.updated < where.updated_before)
        and (where.before is None or row.position < where.before)
    )
