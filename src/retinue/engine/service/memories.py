"""Reaches users' memories from outside a run: in the runner's store, and in any that its toolsets have of their own."""

from collections.abc import Sequence

from retinue.core.errors import ConfigError, NotFoundError
from retinue.engine.reading.scope import scope_of
from retinue.stores.base import Store
from retinue.stores.retrieval.memories import Memories, StoredMemory, no_memory


class UserMemories:
    def __init__(self, stores: Sequence[Store], user_id: str, tenant: str | None) -> None:
        scope = scope_of(tenant, user_id)
        if scope.user_id is None:
            raise ConfigError("Memories belong to a user. Give user_id=.")
        self._tables = [Memories(store, scope.user_id, scope.tenant) for store in stores]

    async def all(self) -> list[StoredMemory]:
        found = {memory.id: memory for table in self._tables for memory in await table.all()}  # two may be one database
        return sorted(found.values(), key=lambda memory: -memory.updated)

    async def correct(self, id: str, text: str) -> StoredMemory:
        for table in self._tables:
            try:
                return await table.correct(_checked(id), text)
            except NotFoundError:
                continue
        raise no_memory(id)

    async def delete(self, id: str) -> None:
        if not sum([await table.delete(_checked(id)) for table in self._tables]):
            raise no_memory(id)


def _checked(id: str) -> str:
    if not isinstance(id, str):
        raise ConfigError(f"A memory's id is text, not a {type(id).__name__}.")
    return id
