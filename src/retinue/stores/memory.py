"""The store of a runner with no `db`."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace as copy

from retinue.core.errors import BusyError, NotFoundError
from retinue.stores.base import LOST, Lease, Store, fitting, taken_over
from retinue.stores.keys import Key, id_of, key_of, run_topic, session_topic
from retinue.stores.memory_tables import MemoryTables
from retinue.stores.rows import (
    Backlog,
    Ending,
    Entry,
    Feedback,
    Mail,
    Posted,
    RunFilter,
    RunRow,
    SessionRow,
    Status,
    Turn,
    Waits,
)
from retinue.stores.search import matches

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")

_NOTHING = Waits()


class _Run(Struct, eq=False):
    row: RunRow
    entries: list[Entry]
    signals: tuple[bytes, ...] = ()
    listener: Callable[[bytes], None] | None = None
    waits: Waits = _NOTHING
    mail: dict[str | int, Mail] = {}  # by its dedupe key, or else its number

    def is_woken_by(self, mail: Mail) -> bool:
        return mail.number > self.waits.seen and (mail.name is None or mail.name in self.waits.signals)


class _Session(Struct):
    row: SessionRow
    turns: list[Turn] = []
    waiting: dict[str, _Run] = {}


class MemoryStore(Store):
    """Keeps sessions and paused runs, and of the others the last `keep` that failed and the last `keep` that ended."""

    def __init__(self, keep: int | None = 100) -> None:
        super().__init__()
        self._keep = keep
        self._lock = threading.RLock()
        self._runs: dict[Key, _Run] = {}
        self._sessions: dict[Key, _Session] = {}
        self._failed: dict[Key, None] = {}
        self._ended: dict[Key, None] = {}
        self._waking: dict[Key, RunRow] = {}  # the runs that have a `wake`
        self._positions = itertools.count(1)
        self._tables = MemoryTables()

    @property
    def is_empty(self) -> bool:
        return not self._runs

    async def create(
        self, row: RunRow, *, own: bool, entries: Sequence[Entry] = (), eager: bool = False
    ) -> Lease | RunRow | None:
        with self._lock:
            if (key := row.key) in self._runs:
                return copy(self._runs[key].row)
            run = _Run(copy(row), [])
            if row.session_id is not None:
                if (session := self._sessions.get(row.session_key)) is None:
                    fresh = SessionRow(
                        session_id=row.session_id, user_id=row.user_id, tenant=row.tenant, revision=os.urandom(8).hex()
                    )
                    session = self._sessions[row.session_key] = _Session(fresh)
                if session.row.user_id != row.user_id:
                    raise NotFoundError(f"There is no session {row.session_id!r} for this user.")
                session.waiting[row.run_id] = run
            run.row.position, run.row.epoch, run.row.alive = next(self._positions), int(own), own
            self._runs[key] = run
            if entries:
                self._add(run, entries)
            return _MemoryLease(self, run) if own else None

    async def claim(self, run: Key, *, force: bool = False, status: Status | None = None) -> Lease:
        with self._lock:
            found = self._find(run)
            row = found.row
            if row.alive and not force:
                raise BusyError(f"The run {row.run_id!r} is running elsewhere.")
            if found.listener:
                found.listener(LOST)
            found.listener, row.alive, row.epoch = None, True, row.epoch + 1
            self._failed.pop(run, None)
            lease = _MemoryLease(self, found)
            in_line = row.session_id is not None and self._sessions[row.session_key].row.open_run != row.run_id
            if status and not row.closed and not (row.status == "queued" and in_line):
                row.status = status
            return lease

    async def get(self, run: Key) -> RunRow | None:
        return copy(found.row) if (found := self._runs.get(run)) else None

    async def runs(self, where: RunFilter, limit: int) -> list[RunRow]:
        with self._lock:
            newest = reversed(self._runs.values())
            found = (copy(run.row) for run in newest if matches(run.row, run.waits, where))
            return list(itertools.islice(found, limit))

    async def read(
        self, run: Key, after: int = 0, limit: int | None = None, *, max_bytes: int | None = None
    ) -> list[Entry]:
        journal = found.entries if (found := self._runs.get(run)) else []
        page = list(itertools.islice((entry for entry in journal if entry.seq > after), limit))
        return page if max_bytes is None else page[: fitting([len(entry.data) for entry in page], max_bytes)]

    async def unfinished(self) -> list[Backlog]:
        groups: dict[tuple[str, Status], list[_Run]] = {}
        with self._lock:
            for run in self._runs.values():
                if (row := run.row).status not in ("completed", "cancelled") and not row.closed and row.trial is None:
                    groups.setdefault((row.member, row.status), []).append(run)
            return [
                Backlog(
                    member,
                    status,
                    len(runs),
                    min(run.row.updated for run in runs),
                    min((run.row.updated for run in runs if run.waits.person), default=None),
                )
                for (member, status), runs in groups.items()
            ]

    async def session(self, session: Key) -> SessionRow | None:
        return copy(found.row) if (found := self._sessions.get(session)) else None

    async def turns(
        self, session: Key, skip: int = 0, *, journals: bool = True, last: int | None = None
    ) -> list[tuple[Turn, RunRow | None, list[Entry]]]:
        with self._lock:
            if (found := self._sessions.get(session)) is None:
                return []
            turns = found.turns[skip:]
            first = len(turns) if not journals else 0 if last is None else len(turns) - last
            keys = [key_of(turn.run_id, found.row.tenant) for turn in turns]
            runs = [self._runs.get(key) if number >= first else None for number, key in enumerate(keys)]
            return [(t, copy(r.row), r.entries[:]) if r else (t, None, []) for t, r in zip(turns, runs, strict=True)]

    async def signal(self, run: Key, data: bytes) -> None:
        with self._lock:
            if (found := self._runs.get(run)) and not found.row.closed:
                found.signals += (data,)
                if found.listener:
                    found.listener(data)

    async def post(self, run: Key, name: str | None, data: bytes, *, dedupe: str | None = None, limit: int) -> Posted:
        with self._lock:
            found = self._find(run)
            if found.row.closed:
                return "closed"
            if dedupe in found.mail:
                return "duplicate"
            if len(found.mail) >= limit:
                return "full"
            mail = Mail(len(found.mail) + 1, name, data, time.time())
            found.mail[mail.number if dedupe is None else dedupe] = mail
            if found.row.status != "failed" and found.is_woken_by(mail):
                self._set_wake(found.row, found.row.wake, mail.time)
            return "stored"

    async def mail(self, run: Key, after: int = 0) -> list[Mail]:
        with self._lock:
            return list(found.mail.values())[after:] if (found := self._runs.get(run)) else []

    async def due(self, member: str, now: float, limit: int) -> list[RunRow]:
        with self._lock:
            rows = [
                row for wake, row in self._wakes(member) if wake <= now and not row.alive and row.status != "queued"
            ]
            return [copy(row) for row in sorted(rows, key=lambda row: (row.wake, row.position))[:limit]]

    async def next_wake(self, member: str, after: float) -> float | None:
        with self._lock:
            return min((wake for wake, _ in self._wakes(member) if wake > after), default=None)

    async def set_feedback(self, run: Key, feedback: Feedback) -> None:
        self._find(run).row.feedback = feedback

    async def delete(
        self,
        *,
        run_id: str | None = None,
        session_id: str | None = None,
        user_id: str | None = None,
        tenant: str | None = None,
    ) -> int:
        name, value = (
            ("run_id", run_id) if run_id else ("session_id", session_id) if session_id else ("user_id", user_id)
        )
        with self._lock:
            tenants = [run.row for run in self._runs.values() if run.row.tenant == tenant]
            rows = [row for row in tenants if getattr(row, name) == value]
            if busy := next((row for row in rows if row.alive), None):
                raise BusyError(f"The run {busy.run_id!r} is running. Cancel it first.")
            for row in rows + [row for row in tenants if run_id and row.alias == run_id]:
                self._forget(row)
            for key, session in list(self._sessions.items()):
                if session.row.tenant == tenant and getattr(session.row, name, None) == value:
                    del self._sessions[key]
            self._tables.erase([row.key for row in rows], user_id, tenant)
            return sum(row.alias is None for row in rows)

    async def query(self, sql: str, *values: Any) -> Sequence[Any]:
        return await self.transact(lambda db: db.execute(sql, values).fetchall())

    async def execute(self, sql: str, *values: Any) -> int:
        return await self.transact(lambda db: db.execute(sql, values).rowcount)

    async def transact(self, work: Callable[["Connection"], T]) -> T:
        with self._lock:
            return self._tables.transact(work)

    def _find(self, run: Key) -> _Run:
        if (found := self._runs.get(run)) is None:
            raise NotFoundError(f"There is no run {id_of(run)!r}.")
        return found

    def _add(self, run: _Run, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if entry.charges:
                self._tables.charge(run.row, entry.charges)
                run.entries.append(Entry(entry.seq, entry.data))
            elif entry.durable:
                run.entries.append(entry)

    def _wakes(self, member: str) -> list[tuple[float, RunRow]]:
        return [(row.wake or 0.0, row) for row in self._waking.values() if row.member == member]

    def _set_wake(self, row: RunRow, *times: float | None) -> None:
        row.wake = min((moment for moment in times if moment is not None), default=None)
        if row.wake is None:
            self._waking.pop(row.key, None)
        else:
            self._waking[row.key] = row

    def _forget(self, row: RunRow) -> None:
        key = row.key
        for index in (self._runs, self._failed, self._ended, self._waking):
            index.pop(key, None)
        if row.session_id is not None:
            session = self._sessions[row.session_key]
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
        recent[row.key] = None
        if len(recent) > self._keep:
            self._forget(self._runs[next(iter(recent))].row)


class _MemoryLease(Lease):
    def __init__(self, store: MemoryStore, run: _Run) -> None:
        self.row = copy(run.row)
        self._store = store
        self._run = run
        self._topic = run_topic(run.row.key)

    def _check(self) -> None:
        if self._run.row.epoch != self.row.epoch or not self._run.row.alive:
            raise taken_over(self.row.run_id)

    def append(self, entries: Sequence[Entry]) -> None:
        with (store := self._store)._lock:
            self._check()
            store._add(self._run, entries)
        store.hub.publish(self._topic, entries)

    async def take_turn(self) -> SessionRow | RunRow:
        with self._store._lock:
            self._check()
            row = self._run.row
            session = self._store._sessions[row.session_key]
            if session.row.open_run is None:
                for other in session.waiting.values():
                    if other is self._run:
                        break
                    if other.row.status == "queued" and (other.row.alive or other.row.managed):
                        return copy(other.row)
            elif session.row.open_run != row.run_id:
                return copy(self._store._runs[key_of(session.row.open_run, row.tenant)].row)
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
            store._add(run, ending.entries)
            run.listener, row.alive, row.status, row.updated = None, False, ending.status, time.time()
            row.outcome = row.outcome if ending.outcome is None else ending.outcome
            row.request = row.request if ending.request is None else ending.request
            row.alias = row.alias if ending.alias is None else ending.alias
            row.managed = row.managed if ending.managed is None else ending.managed
            if ending.ends_waiting:
                run.waits = _NOTHING
                if row.wake is not None:
                    store._set_wake(row)
            elif ending.waits:
                run.waits = ending.waits
                store._set_wake(row, run.waits.until, *(m.time for m in run.mail.values() if run.is_woken_by(m)))
            if ending.close:
                row.closed, run.signals, run.mail = True, (), {}
                if row.session_id is not None:
                    _leave(store._sessions[row.session_key], Turn(row.run_id, ending.turn))
            store._retire(row)
        if ending.entries:
            store.hub.publish(self._topic, ending.entries)
        store.hub.publish(self._topic, [])
        if row.session_id is not None:
            store.hub.publish(session_topic(row.session_key), [])


def _leave(session: _Session, turn: Turn) -> None:
    session.waiting.pop(turn.run_id, None)
    if session.row.open_run == turn.run_id:
        session.turns.append(turn)
        session.row.open_run, session.row.turns = None, len(session.turns)
