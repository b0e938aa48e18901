"""Embedders behind OpenAI's and Gemini's APIs.

A call is dressed as a model call, so that it has the same keys, proxies, retries, errors and prices: the texts go as
a request's messages, and the vectors come back as a reply's private data.
"""

from typing import Any, Unpack

import msgspec

from retinue.core.errors import ConfigError, suggestion
from retinue.core.messages import Message, ModelRequest, ModelResponse, Reasoning
from retinue.core.usage import Usage
from retinue.models.base import Deltas
from retinue.models.calling import get_reply
from retinue.models.codecs.base import Codec, Decoder, encode
from retinue.models.codecs.chat import ChatCodec
from retinue.models.codecs.gemini import GeminiCodec
from retinue.models.hosted import HostedModel
from retinue.models.settings import ProviderOptions
from retinue.tools.retrieval.embedders.base import BaseEmbedder

_PROVIDERS = "azure", "gemini", "google", "mistral", "ollama", "openai", "openrouter", "vllm"
_CHARACTERS_PER_TOKEN = 4


class Embedder(BaseEmbedder):
    """A hosted embedding model, such as "openai:text-embedding-3-small", for when it needs options.

    It takes a hosted model's options for reaching its provider, such as `base_url`, `api_key`, `retries` and `price`.
    Any OpenAI-compatible server is "openai:NAME" with a `base_url`. `extra_body` adds fields, such as `dimensions`.
    """

    def __init__(self, model: str, **options: Unpack[ProviderOptions]) -> None:
        known = ProviderOptions.__optional_keys__
        if unknown := next((option for option in options if option not in known), None):
            hint = suggestion(unknown, known)
            raise ConfigError(f"Embedder has no option {unknown!r}.{hint} A provider's own fields go in extra_body.")
        provider, _, name = (part.strip() for part in str(model).partition(":"))
        if not name:
            raise ConfigError(
                f"The embedder {model!r} must be 'local' or 'provider:model', such as 'openai:text-embedding-3-small'."
            )
        if provider not in _PROVIDERS:
            hint = suggestion(provider, [*_PROVIDERS, "local"])
            raise ConfigError(f"The embedder {model!r} names {provider!r}, which has no embeddings API here.{hint}")
        is_gemini = provider in ("gemini", "google")
        if not is_gemini and provider != "openai":
            options.setdefault("provider", provider)
        self._model = (GeminiEmbedder if is_gemini else OpenAIEmbedder)(name, **options)
        self.name = f"{self._model.provider}:{name}"

    def __repr__(self) -> str:
        return f"Embedder({self.name!r})"

    async def _call(self, texts: list[str], *, query: bool) -> tuple[Any, Usage]:
        request = ModelRequest(messages=[Message("user", text) for text in texts], metadata={"query": query})
        reply = await get_reply(self._model, request)
        return reply.reasoning[0].data, reply.usage


class _Row(msgspec.Struct):
    embedding: list[float] = []  # OpenAI's name
    values: list[float] = []  # Gemini's
    index: int = 0


class _Reply(msgspec.Struct):
    data: list[_Row] = []
    usage: dict[str, Any] | None = None
    embeddings: list[_Row] = []
    usage_metadata: dict[str, Any] | None = msgspec.field(default=None, name="usageMetadata")


class _VectorDecoder(Decoder):
    def event(self, data: bytes) -> None:
        raise ValueError("embeddings are not streamed")

    def whole(self, data: bytes) -> None:
        self._reply = msgspec.json.decode(data, type=_Reply)
        self.finished = bool(self._reply.data or self._reply.embeddings)

    def response(self) -> ModelResponse:
        reply = self._reply
        rows = [row.embedding or row.values for row in sorted(reply.data or reply.embeddings, key=lambda r: r.index)]
        counts = reply.usage or reply.usage_metadata or {}
        tokens = counts.get("prompt_tokens") or counts.get("promptTokenCount") or counts.get("total_tokens") or 0
        return ModelResponse(reasoning=[Reasoning(data=rows)], usage=Usage(input_tokens=tokens))


class _OpenAICodec(ChatCodec):
    def path(self, base: str, streaming: bool) -> str:
        return f"{base.removesuffix('/embeddings')}/embeddings"

    def encode(self, request: ModelRequest, streaming: bool) -> bytes:
        return encode({"model": self._name, "input": [message.text for message in request.messages], **self._extra})

    def decoder(self, deltas: Deltas | None) -> Any:
        return _VectorDecoder(self._tag, None)


class _GeminiCodec(GeminiCodec):
    def path(self, base: str, streaming: bool) -> str:
        return f"{super().path(base, False).rpartition(':')[0]}:batchEmbedContents"

    def encode(self, request: ModelRequest, streaming: bool) -> bytes:
        task = "RETRIEVAL_QUERY" if request.metadata and request.metadata["query"] else "RETRIEVAL_DOCUMENT"
        fields = {"model": f"models/{self._name.removeprefix('models/')}", "taskType": task, **self._extra}
        return encode({"requests": [{**fields, "content": {"parts": [{"text": m.text}]}} for m in request.messages]})

    def decoder(self, deltas: Deltas | None) -> Any:
        return _VectorDecoder(self._tag, None)


class _EmbeddingModel(HostedModel):
    async def complete(self, request: ModelRequest, deltas: Deltas | None) -> ModelResponse:
        reply = await super().complete(request, None)
        if reply.usage.input_tokens:
            return reply
        # Some servers report no tokens. An estimate is nearer the bill than 0 is.
        characters = sum(len(message.text) for message in request.messages)
        return msgspec.structs.replace(reply, usage=Usage(input_tokens=-(-characters // _CHARACTERS_PER_TOKEN)))


class OpenAIEmbedder(_EmbeddingModel):
    _usual_provider = "openai"

    @staticmethod
    def _codec_class() -> type[Codec]:
        return _OpenAICodec


class GeminiEmbedder(_EmbeddingModel):
    _usual_provider = "gemini"

    @staticmethod
    def _codec_class() -> type[Codec]:
        return _GeminiCodec
