"""Embedders turn texts into vectors, so that a search can match meaning as well as words."""

import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from retinue.core.errors import ConfigError, missing_extra

if TYPE_CHECKING:
    from retinue.tools.retrieval.embedders.base import BaseEmbedder

EmbedderLike: TypeAlias = "str | BaseEmbedder | Callable[[list[str]], Any] | None"


def as_embedder(embedder: EmbedderLike) -> "BaseEmbedder | None":
    """The embedder that `embedder=` names. Nothing is loaded or called until it is used."""
    if embedder is None:
        return None
    if importlib.util.find_spec("numpy") is None:
        raise missing_extra("embeddings", "embedder=")
    from retinue.tools.retrieval.embedders.base import BaseEmbedder, FunctionEmbedder

    if isinstance(embedder, BaseEmbedder):
        return embedder
    if callable(embedder):
        return FunctionEmbedder(embedder)
    if not isinstance(embedder, str):
        raise ConfigError(
            "embedder= takes 'local', 'provider:model', an Embedder or a function of a list of texts, "
            f"not {type(embedder).__name__}."
        )
    prefix, _, name = (part.strip() for part in embedder.partition(":"))
    if prefix == "local":
        from retinue.tools.retrieval.embedders.local import LocalEmbedder

        return LocalEmbedder(name)
    from retinue.tools.retrieval.embedders.hosted import Embedder

    return Embedder(embedder)
