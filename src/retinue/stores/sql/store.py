"""The reads of a SQL store."""

import re
from abc import abstractmethod
from collections.abc import Awaitable, Collection, Sequence
from typing import Any

from msgspec.structs import replace

from retinue.core.jsonio import dumps
from retinue.stores.base import Store, fitting
from retinue.stores.keys import Key
from retinue.stores.rows import Backlog, Entry, Feedback, Mail, RunFilter, RunRow, SessionRow, Turn
from retinue.stores.search import mentions
from retinue.stores.sql import columns, refusals
from retinue.stores.sql.columns import (
    EPOCH,
    OWNER,
    POSITION,
    RUN,
    SESSION,
    Record,
    pack,
    pack_id,
    pack_key,
    pack_tenant,
    unpack,
)
from retinue.stores.sql.lease import Claim

_LARGEST = 2**63 - 1
_SEARCH_PAGE = 200
_STATUSES = ("queued", "running", "paused", "completed", "failed", "cancelled")
# The condition of a partial index, which a query must spell out to use it.
_UNFINISHED = "status IN ('queued', 'running', 'paused', 'failed')"
_ASKING = "SELECT run FROM retinue_waits WHERE label = 'person'"


def _bounded(number: int | None) -> int:
    return _LARGEST if number is None else max(0, min(number, _LARGEST))


class SQLStore(Store):
    @abstractmethod
    def _fetch(self, query: str, *values: Any) -> Awaitable[Sequence[Record]]:
        """Run a query that has a `?` for each value."""

    @abstractmethod
    def _is(self, column: str) -> str:
        """The condition that an indexed column holds a given packed name."""

    @abstractmethod
    async def _dead(self, owners: set[int]) -> Collection[int]:
        """Those of the owners whose processes have ended."""

    @abstractmethod
    def _strays(self) -> Collection[Claim]: ...

    def _publish(self, topic: str, entries: Sequence[Entry]) -> None:
        self.hub.publish(topic, entries)

    @staticmethod
    def _chosen(run_id: str | None, session_id: str | None, user_id: str | None) -> tuple[str, str]:
        """The column and the name that a delete goes by."""
        given = {"run_id": run_id, "session_id": session_id, "user_id": user_id}
        (chosen,) = [(column, name) for column, name in given.items() if name is not None]
        return chosen

    async def query(self, sql: str, *values: Any) -> Sequence[Record]:
        return await self._fetch(sql, *values)

    async def get(self, run: Key) -> RunRow | None:
        rows = await self._rows(self._is("run_id"), pack_key(run))
        return rows[0] if rows else None

    async def runs(self, where: RunFilter, limit: int) -> list[RunRow]:
        if where.text is None:
            return await self._matching(where, limit)
        found: list[RunRow] = []
        while len(found) < limit and (page := await self._matching(where, _SEARCH_PAGE)):
            found += [row for row in page if mentions(row, where.text or "")]
            where = replace(where, before=page[-1].position)
        return found[:limit]

    async def _matching(self, where: RunFilter, limit: int) -> list[RunRow]:
        tests: list[tuple[str, Any]] = [
            (self._is("user_id"), pack(where.user_id)),
            (self._is("session_id"), pack_id(where.session_id, where.tenant)),
            ("member = ?", pack(where.member)),
            ("managed = ?", where.managed),
            ("feedback IS NOT NULL AND score >= ?", where.min_score),
            ("feedback IS NOT NULL AND score <= ?", where.max_score),
            ("updated < ?", where.updated_before),
            ("position < ?", None if where.before is None else _bounded(where.before)),
            *(("labels LIKE ?", f"%{label}%") for label in columns.labels(where.metadata or {})),
        ]
        conditions, postgres = ["alias IS NULL"], self.dialect == "postgres"
        if not where.all_tenants:
            # The tenant's index is for when no narrower one applies, and a query must spell out its condition.
            narrower = where.user_id or where.session_id or where.approvers or where.waits_for_person or where.trial
            indexed = where.tenant is not None and not narrower
            tests.append(("tenant <> '' AND tenant = ?" if indexed else "tenant = ?", pack_tenant(where.tenant)))
        if where.trial is not None:
            tests.append((self._is("trial"), pack(where.trial)))
        elif not where.all_trials:
            conditions.append("trial IS NULL")
        if where.has_feedback is not None:
            conditions.append("feedback IS NOT NULL" if where.has_feedback else "feedback IS NULL")
        if words := re.findall("[a-z0-9]+", (where.text or "").lower()):
            # JSON and `pack` both leave these characters as they are, so this rules most runs out.
            request = "encode(request, 'escape')" if postgres else "CAST(request AS TEXT)"
            tests.append((f"lower(run_id || {request}) LIKE ?", f"%{max(words, key=len)[:100]}%"))
        if where.statuses is not None:
            wanted = [repr(status) for status in _STATUSES if status in where.statuses]
            if not wanted:
                return []
            conditions.append(f"status IN ({', '.join(wanted)})")
            if (
                all(status in _UNFINISHED for status in wanted)
                and where.approvers is None
                and not where.waits_for_person
            ):
                conditions.append(_UNFINISHED)
        if where.waits_for_person:
            conditions.append(f"position = ANY (ARRAY({_ASKING}))" if postgres else f"position IN ({_ASKING})")
        if where.prefer_ownerless and not self._strays():
            conditions.append(await self._ownerless())
        conditions += [test for test, value in tests if value is not None]
        values = [value for _, value in tests if value is not None]
        if where.approvers is not None:
            if not where.approvers:
                return []
            marks = ", ".join("?" * len(where.approvers))
            waiting = f"SELECT run FROM retinue_waits WHERE label IN ({marks})"
            # As an array, or PostgreSQL may walk all the tenant's runs and look each one up.
            conditions.append(f"position = ANY (ARRAY({waiting}))" if postgres else f"position IN ({waiting})")
            values += [columns.approver_label(role, where.tenant) for role in where.approvers]
        return await self._rows(f"{' AND '.join(conditions)} ORDER BY position DESC LIMIT ?", *values, _bounded(limit))

    async def _ownerless(self) -> str:
        query = f"SELECT DISTINCT owner FROM retinue_runs WHERE status IN ('queued', 'running') AND {_UNFINISHED}"
        owners = {owner for (owner,) in await self._fetch(query) if owner is not None}
        dead = await self._dead(owners) if owners else ()
        return f"(owner IS NULL OR owner IN ({', '.join(map(str, dead))}))" if dead else "owner IS NULL"

    async def read(
        self, run: Key, after: int = 0, limit: int | None = None, *, max_bytes: int | None = None
    ) -> list[Entry]:
        page = f"FROM retinue_entries WHERE {self._of_run()} AND seq > ? ORDER BY seq LIMIT ?"
        start = pack_key(run), max(-1, min(after, _LARGEST))
        if max_bytes is not None:
            # Both databases know a value's length without reading it. Most entries are small, and come with theirs.
            query = f"SELECT seq, CASE WHEN length(data) <= ? THEN data END, length(data) {page}"
            found = await self._fetch(query, min(max_bytes // max(_bounded(limit), 1), 2**30), *start, _bounded(limit))
            limit = fitting([size for _, _, size in found], max_bytes)
            if all(data is not None for _, data, _ in found[:limit]):
                return [Entry(seq, data) for seq, data, _ in found[:limit]]
        records = await self._fetch(f"SELECT seq, data {page}", *start, _bounded(limit))
        return [Entry(seq, data) for seq, data in records]

    async def unfinished(self) -> list[Backlog]:
        records = await self._fetch(
            f"SELECT member, status, count(*), min(updated), min(CASE WHEN position IN ({_ASKING}) THEN updated END) "
            f"FROM retinue_runs WHERE {_UNFINISHED} AND NOT closed AND trial IS NULL GROUP BY status, member"
        )
        return [Backlog(unpack(member), *rest) for member, *rest in records]

    async def mail(self, run: Key, after: int = 0) -> list[Mail]:
        query = f"SELECT number, name, data, time FROM retinue_mail WHERE {self._of_run()} AND number > ? ORDER BY 1"
        records = await self._fetch(query, pack_key(run), _bounded(after))
        return [Mail(number, unpack(name), data, time) for number, name, data, time in records]

    def _of_run(self) -> str:
        return f"run = (SELECT position FROM retinue_runs WHERE {self._is('run_id')})"

    async def due(self, member: str, now: float, limit: int) -> list[RunRow]:
        condition = f"{self._is('member')} AND wake <= ? AND status <> 'queued' ORDER BY wake, position LIMIT ?"
        asked = max(limit, 1)
        while True:  # the runs that others are waking come first, and only `_rows` can tell which those are
            rows = await self._rows(condition, pack(member), now, _bounded(asked))
            free = [row for row in rows if not row.alive]
            if len(free) >= limit or len(rows) < asked:
                return free[:limit]
            asked *= 2

    async def next_wake(self, member: str, after: float) -> float | None:
        query = f"SELECT wake FROM retinue_runs WHERE {self._is('member')} AND wake > ? ORDER BY wake LIMIT 1"
        records = await self._fetch(query, pack(member), after)
        return records[0][0] if records else None

    async def set_feedback(self, run: Key, feedback: Feedback) -> None:
        update = f"UPDATE retinue_runs SET score = ?, feedback = ? WHERE {self._is('run_id')}"
        if not await self.execute(update, feedback.score, dumps(feedback), pack_key(run)):
            raise refusals.no_run(run)

    async def session(self, session: Key) -> SessionRow | None:
        query = f"SELECT {SESSION} FROM retinue_sessions WHERE {self._is('session_id')}"
        records = await self._fetch(query, pack_key(session))
        return columns.session_row(records[0]) if records else None

    async def turns(
        self, session: Key, skip: int = 0, *, journals: bool = True, last: int | None = None
    ) -> list[tuple[Turn, RunRow | None, list[Entry]]]:
        mine = f"{self._is('session')} AND number > ?"
        values = pack_key(session), _bounded(skip)
        newest = values
        if last is not None and (found := await self.session(session)):
            newest = values[0], max(values[1], found.turns - last)
        query = (
            f"SELECT run, run_id, data FROM retinue_turns WHERE {mine} AND (number > ? OR data != ?) ORDER BY number"
        )
        turns = await self._fetch(query, *values, newest[1], b"{}")
        rows: dict[int, RunRow] = {}
        entries: dict[int, list[Entry]] = {}
        if turns and journals:
            runs = f"(SELECT run FROM retinue_turns WHERE {mine})"
            query = f"SELECT run, seq, data FROM retinue_entries WHERE run IN {runs} ORDER BY run, seq"
            for run, seq, data in await self._fetch(query, *newest):
                entries.setdefault(run, []).append(Entry(seq, data))
            # Rows are read last, so that a run deleted meanwhile has no row, rather than a row and no journal.
            rows = {row.position: row for row in await self._rows(f"position IN {runs}", *newest)}
        return [
            (Turn(unpack(run_id), data), rows.get(run), entries.get(run, []) if run in rows else [])
            for run, run_id, data in turns
        ]

    async def _rows(self, condition: str, *values: Any) -> list[RunRow]:
        query = f"SELECT {RUN} FROM retinue_runs WHERE {condition}"
        strays = set(self._strays())
        records = await self._fetch(query, *values)
        dead: Collection[int] = ()
        if (owners := {record[OWNER] for record in records} - {None}) and (dead := await self._dead(owners)):
            # It may have finished its run and exited since we looked. That must not pass for a crash.
            records = await self._fetch(query, *values)
        return [
            columns.run_row(
                record,
                alive=record[OWNER] is not None
                and record[OWNER] not in dead
                and (record[POSITION], record[EPOCH]) not in strays,
            )
            for record in records
        ]
