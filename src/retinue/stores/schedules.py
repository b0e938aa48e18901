"""Schedules: what to start, and when next."""

import secrets
from typing import Any

from msgspec import Struct

from retinue.stores.base import Store
from retinue.stores.keys import Key, key_of
from retinue.stores.sql.columns import pack, pack_tenant, slot, unpack

_COLUMNS = "id, tenant, user_id, member, next_time, definition"


class ScheduleRow(Struct, frozen=True, kw_only=True):
    id: str
    tenant: str | None = None
    user_id: str | None = None  # it is erased with this user
    member: str
    next_time: float | None  # None if it will not fire again
    definition: bytes

    @property
    def key(self) -> Key:
        return key_of(self.id, self.tenant)


class Schedules:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def put(self, row: ScheduleRow) -> None:
        """Add a schedule, or replace the one with its key.

        One whose member and definition are unchanged keeps its next time, so a program may put it at every start.
        """
        await self._store.execute(
            f"INSERT INTO retinue_schedules AS old (slot, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (slot) "
            "DO UPDATE SET user_id = excluded.user_id, member = excluded.member, definition = excluded.definition, "
            "next_time = CASE WHEN old.member = excluded.member AND old.definition = excluded.definition "
            "THEN old.next_time ELSE excluded.next_time END",
            slot(row.key),
            pack(row.id),
            pack_tenant(row.tenant),
            pack(row.user_id),
            pack(row.member),
            row.next_time,
            row.definition,
        )

    async def get(self, key: Key) -> ScheduleRow | None:
        return next(iter(await self._select("slot = ?", slot(key))), None)

    async def remove(self, key: Key) -> bool:
        return bool(await self._store.execute("DELETE FROM retinue_schedules WHERE slot = ?", slot(key)))

    async def of(self, tenant: str | None, *, all_tenants: bool = False) -> list[ScheduleRow]:
        if all_tenants:
            return await self._select("TRUE ORDER BY slot")
        return await self._select("tenant = ? ORDER BY slot", pack_tenant(tenant))

    async def due(self, member: str, now: float, limit: int) -> list[ScheduleRow]:
        """Those of all tenants whose time has come, earliest first."""
        return await self._select("member = ? AND next_time <= ? ORDER BY next_time LIMIT ?", pack(member), now, limit)

    async def next_time(self, member: str) -> float | None:
        query = "SELECT min(next_time) FROM retinue_schedules WHERE member = ?"
        moment: float | None = (await self._store.query(query, pack(member)))[0][0]
        return moment

    async def advance(self, row: ScheduleRow, next_time: float | None) -> bool:
        """Move a schedule on from the time in `row`. Of all the callers who read that row, one gets True."""
        stamp = secrets.randbits(63)  # by which this very write, sent a second time, knows itself
        update = (
            "UPDATE retinue_schedules SET next_time = ?, stamp = ? "
            "WHERE slot = ? AND definition = ? AND (next_time = ? OR stamp = ?)"
        )
        values = next_time, stamp, slot(row.key), row.definition, row.next_time, stamp
        return bool(await self._store.execute(update, *values))

    async def _select(self, condition: str, *values: Any) -> list[ScheduleRow]:
        records = await self._store.query(f"SELECT {_COLUMNS} FROM retinue_schedules WHERE {condition}", *values)
        return [
            ScheduleRow(
                id=unpack(name),
                tenant=unpack(tenant) or None,
                user_id=unpack(user_id),
                member=unpack(member),
                next_time=next_time,
                definition=definition,
            )
            for name, tenant, user_id, member, next_time, definition in records
        ]
