"""What every embedder gets: batches, a check of its vectors, a count in the run's usage, and an identity."""

import asyncio
import hashlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinue.core.context import current_context
from retinue.core.errors import ConfigError
from retinue.core.hooks import can_take
from retinue.core.prices import Price
from retinue.core.usage import Usage, billed

Vectors = NDArray[np.float32]

BATCH = 64  # texts in one call; Gemini takes at most 100
FREE = Price(input=0, output=0)

_SAMPLE = "The quick brown fox sent 3 parcels to Lisbon on Monday, and asked for a refund."
_FINGERPRINT_BITS = 24


class BaseEmbedder(ABC):
    name: str
    _identity = ""
    _size = 0

    @abstractmethod
    async def _call(self, texts: list[str], *, query: bool) -> tuple[Any, Usage]:
        """A row of numbers for each text, and what the call used."""

    async def embed(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        """A vector of length 1 for each text."""
        batches = []
        for start in range(0, len(texts), BATCH):
            batch = list(texts[start : start + BATCH])
            rows, usage = await self._call(batch, query=query)
            if ctx := current_context():
                ctx.add_usage(usage)
            batches.append(self._checked(rows, len(batch)))
        return np.concatenate(batches)

    async def identity(self) -> str:
        """Stored beside each vector. Vectors are compared only if their identities are the same.

        A name is not enough, since another model may be put behind the same function, folder or server. So the identity
        also says which side of some fixed planes a sample's vector is on, which rounding noise seldom changes.
        """
        if not self._identity:
            (vector,) = await self.embed([_SAMPLE])
            noise = hashlib.shake_128(b"planes").digest(_FINGERPRINT_BITS * len(vector))
            planes = np.frombuffer(noise, np.uint8).reshape(_FINGERPRINT_BITS, -1) - 127.5
            marks = f"{self.name} {len(vector)} {np.packbits(planes @ vector > 0).tobytes().hex()}"
            self._identity = hashlib.sha256(marks.encode(errors="replace")).hexdigest()[:16]
        return self._identity

    def _checked(self, rows: Any, count: int) -> Vectors:
        try:
            vectors = np.array(list(rows), np.float32)
        except (TypeError, ValueError):
            vectors = np.empty(0, np.float32)
        if vectors.ndim != 2 or len(vectors) != count or not vectors.size or not np.isfinite(vectors).all():
            raise ConfigError(
                f"The embedder {self.name} was given {count} texts, and must return as many lists of finite numbers, "
                "all of one length."
            )
        self._size = self._size or vectors.shape[1]
        if vectors.shape[1] != self._size:
            raise ConfigError(
                f"The embedder {self.name} gave vectors of {self._size} numbers, and now gives {vectors.shape[1]}. "
                "If its model has changed, restart the program."
            )
        unit: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-30))
        return unit


class FunctionEmbedder(BaseEmbedder):
    """A user's function, sync or async. Its calls are counted, but its tokens and its price are not known."""

    def __init__(self, function: Callable[[list[str]], Any]) -> None:
        if not can_take(function, 1):
            raise ConfigError("An embedder function takes one argument, a list of texts.")
        self._function = function
        self.name = getattr(function, "__qualname__", type(function).__qualname__)

    async def _call(self, texts: list[str], *, query: bool) -> tuple[Any, Usage]:
        rows = await asyncio.to_thread(self._function, texts)
        return await rows if inspect.isawaitable(rows) else rows, billed(Usage(), "function", self.name, FREE)


def as_bytes(vector: Vectors) -> bytes:
    return vector.astype("<f4").tobytes()


def from_bytes(stored: Sequence[bytes]) -> Vectors:
    return np.frombuffer(b"".join(stored), "<f4").reshape(len(stored), -1)
