"""Passages in PostgreSQL, with its own full-text index, and with pgvector if the database has it."""

from array import array
from collections.abc import Mapping, Sequence

from retinue.stores.retrieval.passages import JOINED, NewDocument, Passages, Scope, document_values, token

_FIRST_FLOAT = 6  # array_send gives five words of header, and then a length before each element


class PostgresPassages(Passages):
    _pgvector: str | None = None  # the extension's schema, or "" if there is none

    async def put(self, collection: int, document: NewDocument) -> int:
        passages = document.passages
        tokens = [
            " ".join([f"{token(collection, term)}:{at}" for at, term in enumerate(passage.terms.split(), 1)])
            for passage in passages
        ]
        columns = [[passage[field] for passage in passages] for field in range(4)]
        call = f"SELECT retinue_put_document({', '.join('?' * 12)})"
        return int((await self.store.query(call, collection, *document_values(document), *columns, tokens))[0][0])

    async def frequencies(self, collections: Sequence[int], terms: Sequence[str]) -> list[int]:
        records = await self.store.query(
            "SELECT (SELECT count(*) FROM retinue_passages WHERE tokens @@ query) "
            "FROM unnest(?::text[]::tsquery[]) WITH ORDINALITY AS term (query, number) ORDER BY number",
            [_any_of(collections, term) for term in terms],
        )
        return [count for (count,) in records]

    async def matching(self, scope: Scope, weights: Mapping[str, float], limit: int) -> list[int]:
        # ts_rank knows nothing of how rare a term is, so each term is ranked alone and weighted.
        records = await self.store.query(
            "SELECT p.id FROM unnest(?::text[]::tsquery[], ?::float8[]) AS term (query, weight), LATERAL ("
            "SELECT id, document, ts_rank(tokens, query, 1) AS rank FROM retinue_passages WHERE tokens @@ query "
            f"OFFSET 0) p JOIN retinue_documents d ON d.id = p.document WHERE {scope.sql} "
            "GROUP BY p.id ORDER BY sum(weight * rank) DESC, p.id LIMIT ?",
            *([_any_of(scope.collections, term) for term in weights], list(weights.values()), limit),
        )
        return [passage for (passage,) in records]

    async def put_vectors(self, embedder: str, vectors: Mapping[int, bytes]) -> None:
        numbers = array("f", b"".join(vectors.values())).tolist()
        size = len(numbers) // len(vectors)
        await self.store.execute(
            f"INSERT INTO retinue_vectors SELECT id, ?, (?::real[])[(number - 1) * {size} + 1 : number * {size}] "
            "FROM unnest(?::bigint[]) WITH ORDINALITY AS given (id, number) JOIN retinue_passages p USING (id) "
            "FOR KEY SHARE OF p ON CONFLICT DO NOTHING",
            *(embedder, numbers, list(vectors)),
        )

    async def vectors(self, embedder: str, passages: Sequence[int]) -> list[tuple[int, bytes]]:
        # As bytes, since the driver would make a Python object of every number.
        query = "SELECT passage, array_send(vector) FROM retinue_vectors WHERE embedder = ? AND passage = ANY (?)"
        records = await self.store.query(f"{query} ORDER BY 1", embedder, passages)
        return [(passage, _little_endian(sent)) for passage, sent in records]

    async def nearest(
        self, scope: Scope, embedder: str, query: Sequence[float], limit: int, also: Sequence[int]
    ) -> tuple[dict[int, float], float] | None:
        if self._pgvector is None:
            find = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
            self._pgvector = "".join(schema for (schema,) in await self.store.query(find))
        if not (schema := self._pgvector):
            return None
        records = await self.store.query(
            "WITH scored AS MATERIALIZED (SELECT passage, "
            f"{schema}.inner_product(v.vector::{schema}.vector, (SELECT ?::real[]::{schema}.vector)) AS cosine "
            f"FROM {JOINED} JOIN retinue_vectors v ON passage = p.id WHERE embedder = ? AND {scope.sql}) "
            "SELECT *, (SELECT stddev_pop(cosine) FROM scored) FROM ("
            "(SELECT * FROM scored ORDER BY cosine DESC, passage LIMIT ?) "
            "UNION SELECT * FROM scored WHERE passage IN (SELECT unnest(?::bigint[]))) AS chosen",
            *(query, embedder, limit, also),
        )
        return {passage: cosine for passage, cosine, _ in records}, records[0][2] if records else 0.0


def _any_of(collections: Sequence[int], term: str) -> str:
    return " | ".join(token(collection, term) for collection in collections)


def _little_endian(sent: bytes) -> bytes:
    words = array("I", sent)[_FIRST_FLOAT::2]
    words.byteswap()
    return words.tobytes()
