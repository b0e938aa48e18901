"""Passages in SQLite, with FTS5. A store in memory uses this too."""

import json
from collections.abc import Mapping, Sequence
from sqlite3 import Connection

from retinue.stores.retrieval.passages import NewDocument, Passages, Scope, document_values, listed, token


class SQLitePassages(Passages):
    async def put(self, collection: int, document: NewDocument) -> int:
        return await self.store.transact(lambda db: _put(db, collection, document))

    async def frequencies(self, collections: Sequence[int], terms: Sequence[str]) -> list[int]:
        records = await self.store.query(
            "SELECT (SELECT count(*) FROM retinue_tokens WHERE retinue_tokens MATCH value) FROM json_each(?)",
            json.dumps([_any_of(collections, [term]) for term in terms]),
        )
        return [count for (count,) in records]

    async def matching(self, scope: Scope, weights: Mapping[str, float], limit: int) -> list[int]:
        records = await self.store.query(
            "SELECT p.id FROM retinue_tokens CROSS JOIN retinue_passages p ON p.id = retinue_tokens.rowid "
            "CROSS JOIN retinue_documents d ON d.id = p.document "
            f"WHERE retinue_tokens MATCH ? AND {scope.sql} ORDER BY bm25(retinue_tokens), p.id LIMIT ?",
            *(_any_of(scope.collections, list(weights)), limit),
        )
        return [passage for (passage,) in records]

    async def put_vectors(self, embedder: str, vectors: Mapping[int, bytes]) -> None:
        insert = "INSERT OR IGNORE INTO retinue_vectors SELECT id, ?, ? FROM retinue_passages WHERE id = ?"
        rows = [(embedder, vector, passage) for passage, vector in vectors.items()]
        await self.store.transact(lambda db: db.executemany(insert, rows).rowcount)

    async def vectors(self, embedder: str, passages: Sequence[int]) -> list[tuple[int, bytes]]:
        query = "SELECT passage, vector FROM retinue_vectors WHERE embedder = ? AND passage IN ({}) ORDER BY 1"
        return list(await self.store.query(query.format(listed(passages)), embedder))


def _any_of(collections: Sequence[int], terms: Sequence[str]) -> str:
    return " OR ".join(token(collection, term) for collection in collections for term in terms)


def _put(db: Connection, collection: int, document: NewDocument) -> int:
    def tokens(terms: str) -> str:
        return " ".join([token(collection, term) for term in terms.split()])

    values = document_values(document._replace(digest=document.digest or ""))
    db.execute(
        "INSERT INTO retinue_documents VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (collection, slot, root) "
        "DO UPDATE SET labels = excluded.labels, digest = excluded.digest, metadata = excluded.metadata",
        (collection, *values),
    )
    find = "SELECT id FROM retinue_documents WHERE collection = ? AND root = ? AND slot = ?"
    number: int = db.execute(find, (collection, *values[:2])).fetchone()[0]
    new = {passage.digest: passage for passage in document.passages}
    passages = terms = 0
    old = db.execute("SELECT id, digest, terms FROM retinue_passages WHERE document = ?", (number,)).fetchall()
    for row, digest, its_terms in old:
        if new.pop(digest, None) is None:
            # An index that keeps no text must be told what it was given.
            unindex = "INSERT INTO retinue_tokens (retinue_tokens, rowid, tokens) VALUES ('delete', ?, ?)"
            db.execute(unindex, (row, tokens(its_terms)))
            db.execute("DELETE FROM retinue_vectors WHERE passage = ?", (row,))
            db.execute("DELETE FROM retinue_passages WHERE id = ?", (row,))
            passages, terms = passages - 1, terms - len(its_terms.split())
    for passage in new.values():
        row = db.execute("INSERT INTO retinue_passages VALUES (NULL, ?, ?, ?, ?, ?)", (number, *passage)).lastrowid
        db.execute("INSERT INTO retinue_tokens (rowid, tokens) VALUES (?, ?)", (row, tokens(passage.terms)))
        passages, terms = passages + 1, terms + len(passage.terms.split())
    db.execute(
        "UPDATE retinue_collections SET passages = passages + ?, terms = terms + ?, revision = revision + 1 "
        "WHERE id = ?",
        (passages, terms, collection),
    )
    if document.digest is None:
        db.execute("DELETE FROM retinue_documents WHERE id = ?", (number,))
    return number
