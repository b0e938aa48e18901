"""What evaluations keep beside their trials' runs: opaque items, by the evaluation's name and a key."""

from retinue.stores.base import Store
from retinue.stores.sql.columns import pack, slot, unpack


class EvaluationRecords:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def put(self, name: str, item: str, data: bytes) -> None:
        await self._store.execute(
            "INSERT INTO retinue_evaluations VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (slot, item_slot) DO UPDATE SET data = excluded.data",
            *(slot(name), slot(item), pack(name), pack(item), data),
        )

    async def items(self, name: str) -> dict[str, bytes]:
        query = "SELECT item, data FROM retinue_evaluations WHERE slot = ? ORDER BY item_slot"
        return {unpack(item): data for item, data in await self._store.query(query, slot(name))}

    async def names(self) -> list[str]:
        records = await self._store.query("SELECT DISTINCT name FROM retinue_evaluations")
        return sorted(unpack(name) for (name,) in records)

    async def remove(self, name: str) -> None:
        await self._store.execute("DELETE FROM retinue_evaluations WHERE slot = ?", slot(name))
