"""The reads of a SQL store."""

from abc import abstractmethod
from collections.abc import Awaitable, Collection, Sequence
from typing import Any

from retinue.stores.base import Entry, RunFilter, RunRow, SessionRow, Store, Turn
from retinue.stores.sql import columns
from retinue.stores.sql.columns import EPOCH, OWNER, POSITION, RUN, SESSION, Record, pack, unpack
from retinue.stores.sql.lease import Claim

_LARGEST = 2**63 - 1
_STATUSES = ("queued", "running", "paused", "completed", "failed", "cancelled")
# The condition of a partial index, which a query must spell out to use it.
_UNFINISHED = "status IN ('queued', 'running', 'paused', 'failed')"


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

    async def get(self, run_id: str) -> RunRow | None:
        rows = await self._rows(self._is("run_id"), pack(run_id))
        return rows[0] if rows else None

    async def runs(self, where: RunFilter, limit: int) -> list[RunRow]:
        tests: list[tuple[str, Any]] = [
            (self._is("user_id"), pack(where.user_id)),
            (self._is("session_id"), pack(where.session_id)),
            ("member = ?", pack(where.member)),
            ("managed = ?", where.managed),
            ("updated < ?", where.updated_before),
            ("position < ?", None if where.before is None else _bounded(where.before)),
            *(("labels LIKE ?", f"%{label}%") for label in columns.labels(where.metadata or {})),
        ]
        conditions = ["alias IS NULL", *(test for test, value in tests if value is not None)]
        if where.statuses is not None:
            wanted = [repr(status) for status in _STATUSES if status in where.statuses]
            if not wanted:
                return []
            conditions.append(f"status IN ({', '.join(wanted)})")
            if all(status in _UNFINISHED for status in wanted):
                conditions.append(_UNFINISHED)
        values = [value for _, value in tests if value is not None]
        return await self._rows(f"{' AND '.join(conditions)} ORDER BY position DESC LIMIT ?", *values, _bounded(limit))

    async def read(self, run_id: str, after: int = 0, limit: int | None = None) -> list[Entry]:
        records = await self._fetch(
            f"SELECT seq, data FROM retinue_entries WHERE run = (SELECT position FROM retinue_runs "
            f"WHERE {self._is('run_id')}) AND seq > ? ORDER BY seq LIMIT ?",
            pack(run_id),
            max(-1, min(after, _LARGEST)),
            _bounded(limit),
        )
        return [Entry(seq, data) for seq, data in records]

    async def session(self, session_id: str) -> SessionRow | None:
        query = f"SELECT {SESSION} FROM retinue_sessions WHERE {self._is('session_id')}"
        records = await self._fetch(query, pack(session_id))
        return columns.session_row(records[0]) if records else None

    async def turns(
        self, session_id: str, skip: int = 0, *, journals: bool = True
    ) -> list[tuple[Turn, RunRow | None, list[Entry]]]:
        mine = f"{self._is('session')} AND number > ?"
        values = pack(session_id), _bounded(skip)
        turns = await self._fetch(f"SELECT run, run_id, data FROM retinue_turns WHERE {mine} ORDER BY number", *values)
        rows: dict[int, RunRow] = {}
        entries: dict[int, list[Entry]] = {}
        if turns and journals:
            runs = f"(SELECT run FROM retinue_turns WHERE {mine})"
            query = f"SELECT run, seq, data FROM retinue_entries WHERE run IN {runs} ORDER BY run, seq"
            for run, seq, data in await self._fetch(query, *values):
                entries.setdefault(run, []).append(Entry(seq, data))
            # Rows are read last, so that a run deleted meanwhile has no row, rather than a row and no journal.
            rows = {row.position: row for row in await self._rows(f"position IN {runs}", *values)}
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
