"""How Vertex AI's requests differ from those to Google's and Anthropic's own APIs."""

from typing import Any
from urllib.parse import quote

from retinue.core.messages import Message, ModelRequest, ProviderTool
from retinue.models.codecs.anthropic import CACHE_MARKER, AnthropicCodec
from retinue.models.codecs.base import Codec
from retinue.models.codecs.gemini import GeminiCodec


class VertexGeminiCodec(GeminiCodec):
    headers = Codec.headers

    def path(self, base: str, streaming: bool) -> str:
        name = self._name.removeprefix("google/").removeprefix("models/")
        if name.startswith("projects/"):  # a tuned model's whole name
            base = base.rpartition("/projects/")[0]
        elif not name.startswith(("endpoints/", "publishers/")):
            name = f"publishers/google/models/{name}"
        return f"{base}/{quote(name)}:{'streamGenerateContent?alt=sse' if streaming else 'generateContent'}"


class VertexClaudeCodec(AnthropicCodec):
    headers = Codec.headers

    def path(self, base: str, streaming: bool) -> str:
        name = quote(self._name.removeprefix("anthropic/"), safe="@")
        return f"{base}/publishers/anthropic/models/{name}:{'streamRawPredict' if streaming else 'rawPredict'}"

    def _fields(self, request: ModelRequest, streaming: bool) -> dict[str, Any]:
        ours = {"model": None, "cache_control": None, "anthropic_version": "vertex-2023-10-16"}
        return super()._fields(request, streaming) | ours

    def _turns(self, messages: list[Message]) -> bytes:
        """The cache marker goes on the last block, which every Claude here accepts."""
        return b"%b,%b}]}" % (super()._turns(messages).removesuffix(b"}]}"), CACHE_MARKER)

    def _provider_tool(self, tool: ProviderTool) -> dict[str, Any]:
        if tool.name != "web_search":
            raise self._lacks(tool.name)
        return super()._provider_tool(tool)
