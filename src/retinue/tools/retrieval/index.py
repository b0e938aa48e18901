"""One Knowledge's passages in one database: storing them, embedding them and searching them.

Every write is safe to repeat, and a passage is stored before its vector. So indexing can stop at any point, in any
number of processes, and whoever searches next embeds what is missing.
"""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from retinue.stores.base import Store
from retinue.stores.retrieval.passages import Collection, NewDocument, NewPassage, Passages, Scope
from retinue.tools.retrieval.ranking import NO_COSINES, Corpus, Cosines, rank
from retinue.tools.retrieval.splitting import Passage
from retinue.tools.retrieval.terms import query_terms, terms_of

if TYPE_CHECKING:
    from retinue.tools.retrieval.embedders.base import BaseEmbedder
    from retinue.tools.retrieval.vectors import Matrix

log = logging.getLogger("retinue.knowledge")

Progress = Callable[[str, int, int], object]

_CANDIDATES = 100  # that keywords nominate, and that meaning does, at the least
_COMMON = 1_000  # passages that have a term
_MOST_MATCHES = 5_000  # commoner terms than would give this many do not nominate, though they count in the score
# pgvector takes over ten times as long for each vector as NumPy does, but it spares us reading and keeping them.
_MOST_IN_DATABASE = 2_000
_MOST_MATRICES = 256  # tenants whose vectors stay in memory


class Hit(Struct, frozen=True, kw_only=True):
    """A passage that a search found. `id` is its document's, and `section` is its headings or its page."""

    id: str
    text: str
    section: str
    metadata: dict[str, Any]
    score: float

    @property
    def source(self) -> str:
        """Where the passage is, for a citation."""
        return f"{self.id}: {self.section}" if self.section else self.id


def new_passages(passages: Sequence[Passage]) -> list[NewPassage]:
    return [
        NewPassage(
            hashlib.sha256(f"{section}\n{text}".encode()).hexdigest()[:24],
            section,
            text,
            " ".join(terms_of(_searched(section, text))),
        )
        for section, text in dict.fromkeys(passages)
    ]


def _searched(section: str, text: str) -> str:
    return f"{section}\n{text}" if section else text


class Index:
    """`roots` are those of the documents that it covers, or None for all that the database has under `name`."""

    def __init__(self, store: Store, name: str, roots: Sequence[str] | None, embedder: "BaseEmbedder | None") -> None:
        self.table = _table(store)
        self.name, self._roots, self._embedder = name, roots, embedder
        self._embedded: dict[int, int] = {}  # for each collection, a revision at which nothing lacked a vector
        self._matrices: dict[int, tuple[int, Matrix]] = {}  # likewise, with the least recently used first
        self._common: dict[tuple[int, ...], tuple[int, dict[str, int]]] = {}
        self._locks: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}

    def turn(self) -> asyncio.Lock:
        """Keeps many runs from doing the same indexing. A lock across event loops could deadlock a sync call."""
        if (loop := asyncio.get_running_loop()) not in self._locks:
            self._locks = {other: lock for other, lock in self._locks.items() if not other.is_closed()}
        return self._locks.setdefault(loop, asyncio.Lock())

    async def add(self, tenant: str | None, document: NewDocument) -> None:
        collection = await self.table.collection(self.name, tenant)
        await self.embed_missing(collection, document=await self.table.put(collection, document))

    async def remove(self, tenant: str | None, name: str) -> bool:
        roots: list[str] = []
        for collection in await self.table.collections(self.name, [tenant]):
            for root in (roots := await self.table.roots_of(Scope([collection.id], self._roots), name)):
                await self.table.put(collection.id, NewDocument(root, name))
        await self.table.store.scrub()
        return bool(roots)

    async def embed_missing(
        self, collection: int, progress: Progress | None = None, *, document: int | None = None
    ) -> int:
        """Embed the passages that have no vector from this embedder, and count them."""
        if not (embedder := self._embedder):
            return 0
        from retinue.tools.retrieval.embedders.base import BATCH, as_bytes

        identity = await embedder.identity()
        missing = await self.table.without_vectors(Scope([collection], self._roots), identity, document)
        if others := sum(missing.values()):
            log.warning(
                "The embedder of %r is now %s, so %d passages are embedded again.", self.name, embedder.name, others
            )
        ids = list(missing)
        for start in range(0, len(ids), BATCH):
            if passages := await self.table.read(ids[start : start + BATCH]):
                vectors = await embedder.embed([_searched(p.section, p.text) for p in passages.values()])
                await self.table.put_vectors(identity, dict(zip(passages, map(as_bytes, vectors), strict=True)))
            if progress:
                progress("embedding", min(start + BATCH, len(ids)), len(ids))
        return len(ids)

    async def search(self, query: str, limit: int, tenant: str | None, metadata: Mapping[str, Any]) -> list[Hit]:
        collections = [found for found in await self.table.collections(self.name, {None, tenant}) if found.passages]
        if not collections or not query:
            return []
        scope, depth = Scope([found.id for found in collections], self._roots, metadata), max(_CANDIDATES, 2 * limit)
        corpus = await self._corpus(collections, query_terms(query))
        by_keyword = await self._by_keyword(scope, corpus, depth)
        cosines = await self._by_meaning(collections, scope, query, depth, by_keyword)
        passages = await self.table.read({*by_keyword, *cosines.by_key})
        best = rank({key: passage.terms for key, passage in passages.items()}, corpus, cosines, limit)
        return [
            Hit(id=p.name, text=p.text, section=p.section, metadata=p.metadata, score=score)
            for key, score in best
            for p in [passages[key]]
        ]

    async def _corpus(self, collections: list[Collection], terms: list[str]) -> Corpus:
        """Counting a common term reads many rows, so its count is kept until the size has changed by a tenth."""
        ids, size = tuple(c.id for c in collections), sum(c.passages for c in collections)
        counted_at, common = self._common.get(ids) or (size, {})
        if abs(size - counted_at) > size / 10:
            counted_at, common = size, {}
        unknown = [term for term in terms if term not in common]
        counts = dict(zip(unknown, await self.table.frequencies(ids, unknown), strict=True))
        if found := {term: count for term, count in counts.items() if count > _COMMON}:
            self._common[ids] = counted_at, common | found
        frequencies = {term: counts[term] if term in counts else common[term] for term in terms}
        return Corpus(size, sum(c.terms for c in collections), frequencies)

    async def _by_keyword(self, scope: Scope, corpus: Corpus, depth: int) -> list[int]:
        frequencies, weights = corpus.frequencies, corpus.weights()
        present = sorted(filter(frequencies.__getitem__, frequencies), key=frequencies.__getitem__)
        rare: list[str] = []
        matches = 0
        for term in present:
            if matches >= depth and matches + frequencies[term] > _MOST_MATCHES:
                break
            rare.append(term)
            matches += frequencies[term]
        found = await self.table.matching(scope, {term: weights[term] for term in rare}, depth) if rare else []
        if len(found) < depth and rare != present:  # a filter has ruled their passages out
            return await self.table.matching(scope, {term: weights[term] for term in present}, depth)
        return found

    async def _by_meaning(
        self, collections: list[Collection], scope: Scope, query: str, depth: int, also: list[int]
    ) -> Cosines:
        if not self._embedder:
            return NO_COSINES
        from retinue.tools.retrieval.vectors import nearest

        identity, (vector,) = await self._embedder.identity(), await self._embedder.embed([query], query=True)
        for collection in collections:
            if self._embedded.get(collection.id, -1) < collection.revision:
                async with self.turn():
                    if self._embedded.get(collection.id, -1) < collection.revision:
                        await self.embed_missing(collection.id)
                        self._embedded[collection.id] = collection.revision
        is_small = sum(collection.passages for collection in collections) <= _MOST_IN_DATABASE
        if is_small and (found := await self.table.nearest(scope, identity, vector.tolist(), depth, also)):
            return Cosines(*found)
        matrices = [await self._matrix(collection, identity, len(vector)) for collection in collections]
        allowed = await self.table.ids(scope) if scope.metadata else None
        return await asyncio.to_thread(nearest, matrices, vector, depth, also, allowed)

    async def _matrix(self, collection: Collection, embedder: str, size: int) -> "Matrix":
        from retinue.tools.retrieval.vectors import Matrix

        revision, matrix = self._matrices.get(collection.id) or (-1, Matrix.empty(size))
        if revision < collection.revision:
            async with self.turn():
                revision, matrix = self._matrices.get(collection.id) or (revision, matrix)
                if revision < collection.revision:
                    ids = await self.table.ids(Scope([collection.id], self._roots))
                    revision, matrix = collection.revision, await matrix.updated(self.table, embedder, ids)
        others = [item for item in list(self._matrices.items()) if item[0] != collection.id]
        self._matrices = {**dict(others[-_MOST_MATRICES:]), collection.id: (revision, matrix)}
        return matrix


def _table(store: Store) -> Passages:
    if store.dialect == "postgres":
        from retinue.stores.retrieval.postgres import PostgresPassages

        return PostgresPassages(store)
    from retinue.stores.retrieval.sqlite import SQLitePassages

    return SQLitePassages(store)
