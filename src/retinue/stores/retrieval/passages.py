"""Documents, their passages and their vectors: the SQL that SQLite and PostgreSQL share.

The full-text index holds tokens, not words. A token is a checksum of a term and its collection, so no database parses
any text, and one tenant's documents never slow down or weigh on another's search. Tokens only nominate candidates:
ranking reads the terms themselves.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from retinue.core.jsonio import dumps, loads
from retinue.stores.base import Store
from retinue.stores.sql.columns import labels, pack, slot, unpack

JOINED = "retinue_passages p JOIN retinue_documents d ON d.id = p.document"


class Collection(NamedTuple):
    id: int
    passages: int
    terms: int
    revision: int


class NewPassage(NamedTuple):
    digest: str
    section: str
    text: str
    terms: str  # with spaces between them


class NewDocument(NamedTuple):
    root: str
    name: str
    digest: str | None = None  # None removes the document
    metadata: Mapping[str, Any] = {}
    passages: Sequence[NewPassage] = ()


class StoredPassage(NamedTuple):
    name: str
    metadata: dict[str, Any]
    section: str
    text: str
    terms: list[str]


class Scope(NamedTuple):
    """The documents that a search covers."""

    collections: Sequence[int]
    roots: Sequence[str] | None = None  # None is all of them
    metadata: Mapping[str, Any] = {}

    @property
    def sql(self) -> str:
        """A condition on the documents `d`. It holds only numbers and digests."""
        tests = [f"d.collection IN ({listed(self.collections)})"]
        if self.roots is not None:
            tests.append(f"d.root IN ({', '.join(map(repr, self.roots))})")
        return " AND ".join([*tests, *(f"d.labels LIKE '%{label}%'" for label in labels(self.metadata))])


def listed(numbers: Iterable[int]) -> str:
    return ", ".join(f"{number:d}" for number in numbers) or "NULL"


def token(collection: int, term: str) -> str:
    return f"{zlib.crc32(f'{collection} {term}'.encode()):08x}"


class Passages(ABC):
    """A vector is given and returned as little-endian 32-bit floats."""

    def __init__(self, store: Store) -> None:
        self.store = store

    @abstractmethod
    async def put(self, collection: int, document: NewDocument) -> int:
        """Store a document in one transaction, and return its id. Passages that it had before keep their vectors."""

    @abstractmethod
    async def frequencies(self, collections: Sequence[int], terms: Sequence[str]) -> list[int]:
        """How many of the collections' passages have each term."""

    @abstractmethod
    async def matching(self, scope: Scope, weights: Mapping[str, float], limit: int) -> list[int]:
        """The passages that match these terms best."""

    @abstractmethod
    async def put_vectors(self, embedder: str, vectors: Mapping[int, bytes]) -> None:
        """Passages that have been removed meanwhile are skipped."""

    @abstractmethod
    async def vectors(self, embedder: str, passages: Sequence[int]) -> list[tuple[int, bytes]]: ...

    async def nearest(
        self, scope: Scope, embedder: str, query: Sequence[float], limit: int, also: Sequence[int]
    ) -> tuple[dict[int, float], float] | None:
        """The cosines of the nearest passages and of `also`, and their spread; or None if the database cannot say."""
        return None

    async def collections(self, name: str, tenants: Iterable[str | None]) -> list[Collection]:
        slots = [slot(tenant or "") for tenant in tenants]
        records = await self.store.query(
            "SELECT id, passages, terms, revision FROM retinue_collections "
            f"WHERE name = ? AND tenant IN ({', '.join('?' * len(slots))}) ORDER BY id",
            *(name, *slots),
        )
        return [Collection(*record) for record in records]

    async def collection(self, name: str, tenant: str | None) -> int:
        """The id of a collection, which is made if it is new."""
        while not (found := await self.collections(name, [tenant])):
            insert = "INSERT INTO retinue_collections (name, tenant) VALUES (?, ?) ON CONFLICT DO NOTHING"
            await self.store.execute(insert, name, slot(tenant or ""))
        return found[0].id

    async def digests(self, collection: int, root: str) -> dict[str, str]:
        """The digest of each document under a root, by its name."""
        query = "SELECT name, digest FROM retinue_documents WHERE collection = ? AND root = ?"
        return {unpack(name): digest for name, digest in await self.store.query(query, collection, root)}

    async def roots_of(self, scope: Scope, name: str) -> list[str]:
        query = f"SELECT root FROM retinue_documents d WHERE {scope.sql} AND slot = ?"
        return [root for (root,) in await self.store.query(query, slot(name))]

    async def ids(self, scope: Scope) -> list[int]:
        joined = "string_agg(p.id::text, ' ')" if self.store.dialect == "postgres" else "group_concat(p.id, ' ')"
        ((ids,),) = await self.store.query(f"SELECT {joined} FROM {JOINED} WHERE {scope.sql}")
        return [*map(int, (ids or "").split())]

    async def without_vectors(self, scope: Scope, embedder: str, document: int | None = None) -> dict[int, bool]:
        """The passages that this embedder has not embedded, and for each, whether another has."""
        has_vector = "EXISTS (SELECT 1 FROM retinue_vectors WHERE passage = p.id{})"
        records = await self.store.query(
            f"SELECT p.id, {has_vector.format('')} FROM {JOINED} "
            f"WHERE {scope.sql if document is None else f'd.id = {document:d}'} "
            f"AND NOT {has_vector.format(' AND embedder = ?')} ORDER BY p.id",
            embedder,
        )
        return {passage: bool(other) for passage, other in records}

    async def read(self, passages: Iterable[int]) -> dict[int, StoredPassage]:
        query = f"SELECT p.id, name, metadata, section, text, terms FROM {JOINED} WHERE p.id IN ({listed(passages)})"
        return {
            passage: StoredPassage(unpack(name), loads(metadata), section, text, terms.split())
            for passage, name, metadata, section, text, terms in await self.store.query(query)
        }


def document_values(document: NewDocument) -> tuple[Any, ...]:
    """The columns root, slot, labels, digest, name and metadata."""
    marks = " ".join(labels(document.metadata))
    return document.root, slot(document.name), marks, document.digest, pack(document.name), dumps(document.metadata)
