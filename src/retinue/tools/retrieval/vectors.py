"""A collection's vectors in this process, for when the database does not compare them itself."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from retinue.stores.retrieval.passages import Passages
from retinue.tools.retrieval.embedders.base import Vectors, from_bytes
from retinue.tools.retrieval.ranking import Cosines

_PAGE = 2_000  # vectors that are read at once
_BLOCK = 256  # vectors that are compared at once, which stay in the CPU's cache


class Matrix(NamedTuple):
    """A vector is kept as one byte for each number, and a scale. That moves a cosine by about 0.001."""

    ids: NDArray[np.int64]
    rows: NDArray[np.int8]
    scales: Vectors

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(np.empty(0, np.int64), np.empty((0, size), np.int8), np.empty(0, np.float32))

    async def updated(self, table: Passages, embedder: str, ids: Sequence[int]) -> "Matrix":
        """A matrix of these passages. Only those that this one lacks are read."""
        kept, new = np.isin(self.ids, ids), np.setdiff1d(np.array(ids, np.int64), self.ids).tolist()
        if kept.all() and not new:
            return self
        count = int(kept.sum())
        olds: list[Any] = [*self]
        parts = [np.empty((count + len(new), *old.shape[1:]), old.dtype) for old in olds]
        for part, old in zip(parts, olds, strict=True):
            part[:count] = old[kept]
        for start in range(0, len(new), _PAGE):
            if page := await table.vectors(embedder, new[start : start + _PAGE]):
                vectors = from_bytes([vector for _, vector in page])
                scales = np.maximum(np.abs(vectors).max(axis=1), 1e-30) / 127
                columns = [passage for passage, _ in page], np.rint(vectors / scales[:, None]), scales
                for part, column in zip(parts, columns, strict=True):
                    part[count : count + len(page)] = column
                count += len(page)
        return Matrix(parts[0][:count], parts[1][:count], parts[2][:count])

    def cosines(self, query: Vectors) -> Vectors:
        products = np.empty(len(self.ids), np.float32)
        for start in range(0, len(products), _BLOCK):
            products[start : start + _BLOCK] = np.einsum(
                "ij,j->i", self.rows[start : start + _BLOCK].astype("f"), query
            )
        return products * self.scales


def nearest(
    matrices: Sequence[Matrix], query: Vectors, limit: int, also: Sequence[int], allowed: Sequence[int] | None
) -> Cosines:
    """The cosines of the nearest passages among those `allowed`, and of `also`."""
    ids = np.concatenate([matrix.ids for matrix in matrices])
    cosines = np.concatenate([matrix.cosines(query) for matrix in matrices])
    if allowed is not None:
        mask = np.isin(ids, allowed)
        ids, cosines = ids[mask], cosines[mask]
    if not len(ids):
        return Cosines({}, 0.0)
    chosen = np.isin(ids, also)
    chosen[np.argpartition(-cosines, min(limit, len(ids) - 1))[:limit]] = True
    return Cosines(dict(zip(ids[chosen].tolist(), cosines[chosen].tolist(), strict=True)), float(cosines.std()))
