"""Chat Completions for llama.cpp, which needs help to honour `tool_choice`."""

from typing import Any

from msgspec.structs import replace

from retinue.core.messages import ModelRequest
from retinue.models.apis import OpenAIChat
from retinue.models.codecs.base import Codec
from retinue.models.codecs.chat import ChatCodec

_OPENED_CALL = b',{"role":"assistant","content":"<tool_call>\\n"}]}'


class _LlamaCodec(ChatCodec):
    def encode(self, request: ModelRequest, streaming: bool) -> bytes:
        if named := tuple(tool for tool in request.tools if tool.name == request.tool_choice):
            request = replace(request, tools=named, tool_choice="required")  # the server ignores a tool's name
        return super().encode(request, streaming)


class _SmolCodec(_LlamaCodec):
    """The server lets a required call come after any amount of prose, so the reply is begun for the model."""

    def encode(self, request: ModelRequest, streaming: bool) -> bytes:
        body = super().encode(request, streaming)
        return body.removesuffix(b"]}") + _OPENED_CALL if _must_call(request) else body

    def _fields(self, request: ModelRequest, streaming: bool) -> dict[str, Any]:
        fields = super()._fields(request, streaming)
        if _must_call(request):
            # The last of these ends the reply with its first <tool_call> block, which may still list several calls.
            fields |= {"continue_final_message": True, "add_generation_prompt": False, "parallel_tool_calls": False}
        return fields


def _must_call(request: ModelRequest) -> bool:
    return bool(request.tools) and request.tool_choice not in (None, "auto", "none")


class AnyModel(OpenAIChat):
    def _codec_class(self) -> type[Codec]:
        return _LlamaCodec


class DefaultModel(OpenAIChat):
    def _codec_class(self) -> type[Codec]:
        return _SmolCodec
