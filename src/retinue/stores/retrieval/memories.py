"""One user's memories.

A memory is one row, with its vector, and is in no shared index. So a recall reads only its own user's rows, and
deleting the row leaves nothing of it behind.
"""

import hashlib
import time
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from retinue.core.errors import ConfigError, NotFoundError
from retinue.core.text import storable
from retinue.stores.base import Store
from retinue.stores.keys import key_of
from retinue.stores.sql.columns import pack, slot, unpack

LONGEST_MEMORY = 2_000  # characters
MOST_MEMORIES = 5_000  # of one user

_COLUMNS = "id, text, run_id, created, updated"


class StoredMemory(Struct, frozen=True, kw_only=True):
    """Something that an agent remembers about a user. `run_id` is the root run that it came from."""

    id: str
    text: str
    run_id: str
    user_id: str
    tenant: str | None
    created: float
    updated: float


def checked_text(text: str) -> str:
    if not isinstance(text, str) or not (text := storable(text).strip()):
        raise ConfigError("A memory must be some text.")
    if len(text) > LONGEST_MEMORY:
        raise ConfigError(f"A memory may have {LONGEST_MEMORY:,} characters, and this has {len(text):,}. Shorten it.")
    return text


def _digest(text: str) -> str:
    """The same for texts that differ only in case, spacing or a full stop."""
    return hashlib.sha256(" ".join(text.casefold().split()).rstrip(".").encode()).hexdigest()[:24]


class Memories:
    def __init__(self, store: Store, user_id: str, tenant: str | None) -> None:
        self._store, self._user_id, self._tenant = store, user_id, tenant
        self._owner = f"{slot(tenant or '')}\t{slot(user_id)}"

    async def all(self) -> list[StoredMemory]:
        """Newest first."""
        return [memory for memory, _ in await self.with_vectors(None)]

    async def with_vectors(self, embedder: str | None) -> list[tuple[StoredMemory, bytes | None]]:
        """Newest first, each with its vector if that embedder made it."""
        records = await self._store.query(
            f"SELECT {_COLUMNS}, CASE WHEN embedder = ? THEN vector END FROM retinue_memories WHERE owner = ? "
            "ORDER BY updated DESC, id",
            *(embedder, self._owner),
        )
        return [(self._memory(record), record[5]) for record in records]

    async def add(self, id: str, text: str, run_id: str, replaces: Sequence[str] = ()) -> StoredMemory:
        """Add a memory and drop those that it replaces, in one transaction. A text that is there is not added again."""
        text, now = checked_text(text), time.time()
        digest, owner = _digest(text), self._owner
        others = f"owner = ? AND digest <> ? AND id IN ({', '.join('?' * len(replaces)) or 'NULL'})"
        dropped = owner, digest, *map(pack, replaces)
        count = f"SELECT count(*) FROM retinue_memories WHERE owner = ? AND digest <> ? AND ({others}) IS NOT TRUE"
        if (await self._store.query(count, owner, digest, *dropped))[0][0] >= MOST_MEMORIES:
            raise ConfigError(f"A user may have {MOST_MEMORIES:,} memories, and this one has. Forget some first.")
        source = slot(key_of(run_id, self._tenant)), pack(run_id)
        await self._together(
            (f"DELETE FROM retinue_memories WHERE {others}", dropped),
            (
                "INSERT INTO retinue_memories VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL) ON CONFLICT DO NOTHING",
                (owner, id, digest, *source, now, now, text),
            ),
        )
        if replaces:
            await self._store.scrub()
        # It is missing only if someone has deleted it already.
        return await self._find("digest = ? OR id = ?", digest, id) or self._memory((id, text, pack(run_id), now, now))

    async def correct(self, id: str, text: str) -> StoredMemory:
        """Change a memory's text. Its vector is dropped, and the next recall makes a new one."""
        text = checked_text(text)
        if await self._find("id = ?", pack(id)):
            digest = _digest(text)
            await self._store.execute(
                "DELETE FROM retinue_memories WHERE owner = ? AND digest = ? AND id <> ?", self._owner, digest, id
            )
            await self._store.execute(
                "UPDATE retinue_memories SET text = ?, digest = ?, updated = ?, embedder = NULL, vector = NULL "
                "WHERE owner = ? AND id = ?",
                *(text, digest, time.time(), self._owner, id),
            )
            await self._store.scrub()
        if memory := await self._find("id = ?", pack(id)):
            return memory
        raise no_memory(id)

    async def delete(self, id: str | None) -> int:
        """Erase one memory, or with None, all of the user's."""
        erase = "DELETE FROM retinue_memories WHERE owner = ? AND id = coalesce(?, id)"
        count = await self._store.execute(erase, self._owner, pack(id))
        await self._store.scrub()
        return count

    async def set_vector(self, memory: StoredMemory, embedder: str, vector: bytes) -> None:
        """Does nothing if the memory has been corrected or deleted meanwhile."""
        update = "UPDATE retinue_memories SET embedder = ?, vector = ? WHERE owner = ? AND id = ? AND text = ?"
        await self._store.execute(update, embedder, vector, self._owner, memory.id, memory.text)

    async def _find(self, condition: str, *values: Any) -> StoredMemory | None:
        query = f"SELECT {_COLUMNS} FROM retinue_memories WHERE owner = ? AND ({condition})"
        records = await self._store.query(query, self._owner, *values)
        return self._memory(records[0]) if records else None

    async def _together(self, first: tuple[str, Sequence[Any]], second: tuple[str, Sequence[Any]]) -> None:
        if self._store.dialect == "postgres":
            await self._store.query(f"WITH first AS ({first[0]}) {second[0]}", *first[1], *second[1])
        else:
            await self._store.transact(lambda db: [db.execute(*statement).rowcount for statement in (first, second)])

    def _memory(self, record: Sequence[Any]) -> StoredMemory:
        id, text, run_id, created, updated = record[:5]
        return StoredMemory(
            id=id,
            text=text,
            run_id=unpack(run_id),
            user_id=self._user_id,
            tenant=self._tenant,
            created=created,
            updated=updated,
        )


async def erase_memories(store: Store, tenant: str | None, user_id: str | None, run_ids: Sequence[str]) -> None:
    """For a store that does not hold the runs themselves. One that does erases their memories with them."""
    if user_id is not None:
        await Memories(store, user_id, tenant).delete(None)
    for run_id in run_ids:
        await store.execute("DELETE FROM retinue_memories WHERE run = ?", slot(key_of(run_id, tenant)))
    await store.scrub()


def no_memory(id: str) -> NotFoundError:
    return NotFoundError(f"There is no memory {id!r}.")
