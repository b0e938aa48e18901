"""What evaluations keep beside their trials' runs: opaque items, by the evaluation's name and a key."""

from retinue.stores.base import Store
from retinue.stores.keys import key_of
from retinue.stores.sql.columns import pack, pack_tenant, slot, unpack


class EvaluationRecords:
    """One tenant's. An item that has a `user_id` is erased with that user."""

    def __init__(self, store: Store, tenant: str | None = None) -> None:
        self._store, self._tenant = store, tenant

    def _slot(self, name: str) -> str:
        return slot(key_of(name, self._tenant))

    async def put(self, name: str, item: str, data: bytes, user_id: str | None = None) -> None:
        await self._store.execute(
            "INSERT INTO retinue_evaluations VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (slot, item_slot) DO UPDATE SET user_id = excluded.user_id, data = excluded.data",
            *(self._slot(name), slot(item), pack_tenant(self._tenant), pack(user_id), pack(item), data),
        )

    async def items(self, name: str) -> dict[str, bytes]:
        query = "SELECT item, data FROM retinue_evaluations WHERE slot = ? ORDER BY item_slot"
        return {unpack(item): data for item, data in await self._store.query(query, self._slot(name))}

    async def of_each(self, item: str) -> list[bytes]:
        """This item of every evaluation."""
        query = "SELECT data FROM retinue_evaluations WHERE item_slot = ? AND tenant = ?"
        return [data for (data,) in await self._store.query(query, slot(item), pack_tenant(self._tenant))]

    async def remove(self, name: str) -> None:
        await self._store.execute("DELETE FROM retinue_evaluations WHERE slot = ?", self._slot(name))
