"""Requests to Amazon Bedrock's Converse API. Its turns follow Anthropic's rules, and Claude's options are the same."""

import re
from functools import cached_property
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from retinue.core.files import File
from retinue.core.jsonio import as_text
from retinue.core.messages import Message, ModelRequest, ProviderTool, ToolSpec
from retinue.models.base import Deltas
from retinue.models.codecs.anthropic import AnthropicCodec
from retinue.models.codecs.base import CONTINUE, NO_OUTPUT, Codec, Decoder, base64, encode, is_image, overlaid, safe_id
from retinue.models.codecs.converse_reply import ConverseDecoder
from retinue.models.codecs.layout import pieces
from retinue.models.codecs.names import NameRules, safe_name
from retinue.models.codecs.schemas import prompted

_ID = r"[\w-]{1,64}"
_CACHE_POINT = b',{"cachePoint":{"type":"default"}}'
_NOVA_TOOLS = {"web_search": "nova_grounding", "code_execution": "nova_code_interpreter"}


class ConverseCodec(AnthropicCodec):
    dialect = "converse"
    unsupported = "seed", "parallel_tool_calls"
    name_rules = NameRules(r"[A-Za-z_][\w-]{0,63}", r"[\w.-]{1,64}")
    _opening = b'{"text":"%b"}' % CONTINUE.text.encode()
    _thinking_blocks = (b'{"reasoningContent"',)

    headers = Codec.headers

    def path(self, base: str, streaming: bool) -> str:
        return f"{base}/model/{quote(self._name, safe='')}/converse{'-stream' if streaming else ''}"

    def decoder(self, deltas: Deltas | None) -> Decoder:
        return ConverseDecoder(self._tag, deltas)

    @cached_property
    def _is_claude(self) -> bool:
        return "claude" in self._name

    @cached_property
    def _is_nova(self) -> bool:
        return "amazon.nova" in self._name

    def encode(self, request: ModelRequest, streaming: bool) -> bytes:
        instructions = request.instructions
        if request.output_schema is not None and self._format(request) is None:
            instructions = prompted(request)
        if request.tool_choice == "none":  # which the API cannot say in any other way
            request = replace(request, tools=(), provider_tools=(), tool_choice=None)
        tools = self._tools_field(self._encoded_tools(request.tools), request)
        if tools:
            config = overlaid({"toolChoice": self._tool_choice(request)}, self._extra.get("toolConfig") or {})
            tools = b'"toolConfig":{%b%b},' % (tools if config else tools[:-1], encode(config)[1:-1])
        else:  # the API then refuses calls and results in the history too
            request = replace(request, messages=[_in_prose(message) for message in request.messages])
        cache = _CACHE_POINT if self._is_claude and self._version >= (3, 7) else b""
        system = b'"system":[{"text":%b}%b],' % (encode(instructions), cache) if instructions.strip() else b""
        turns = self._turns(request.messages).removesuffix(b"]}")
        return b'%b%b%b"messages":[%b%b]}]}' % (self._head(request, streaming), tools, system, turns, cache)

    def _body_fields(self, request: ModelRequest, streaming: bool) -> dict[str, Any]:
        return {k: v for k, v in super()._body_fields(request, streaming).items() if k != "toolConfig"}

    def _fields(self, request: ModelRequest, streaming: bool) -> dict[str, Any]:
        settings, most = self._settings, self._settings.max_tokens
        own: dict[str, Any] = {}  # the fields that Bedrock passes on to the model's maker
        if self._is_claude:
            claude = super()._fields(request, streaming)
            most, effort = claude["max_tokens"], (claude["output_config"] or {}).get("effort")
            own = {"thinking": claude["thinking"], "output_config": effort and {"effort": effort}}
        elif isinstance(settings.reasoning, int):
            raise self._lacks("reasoning in tokens")
        elif settings.reasoning not in (None, "none") and self._is_nova:
            own = {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": settings.reasoning}}
        elif settings.reasoning not in (None, "none"):
            own = {"reasoning_effort": settings.reasoning}
        inference = {
            "maxTokens": most,
            "temperature": settings.temperature,
            "topP": settings.top_p,
            "stopSequences": settings.stops,
        }
        output = None
        if form := self._format(request):
            schema = {"name": "output", "schema": as_text(form["schema"])}
            output = {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}}
        return {
            "inferenceConfig": overlaid(inference, {}) or None,
            "additionalModelRequestFields": overlaid(own, {}) or None,
            "outputConfig": output,
        }

    def _format(self, request: ModelRequest) -> dict[str, Any] | None:
        return super()._format(request) if self._is_claude else None

    def _tool_choice(self, request: ModelRequest) -> dict[str, Any] | None:
        if request.tool_choice in (None, "auto"):
            return None
        return {"any": {}} if request.tool_choice == "required" else {"tool": {"name": request.tool_choice}}

    def _tool(self, tool: ToolSpec) -> dict[str, Any]:
        described = {"description": tool.description} if tool.description else {}
        return {"toolSpec": {"name": tool.name, **described, "inputSchema": {"json": tool.parameters}}}

    def _provider_tool(self, tool: ProviderTool) -> dict[str, Any]:
        if not self._is_nova:
            raise self._lacks(tool.name)
        if tool.allowed_domains:
            raise self._lacks("allowed_domains for web_search")
        return {"systemTool": {"name": _NOVA_TOOLS[tool.name]}}

    def _turns(self, messages: list[Message]) -> bytes:
        turns = super()._turns(messages)
        if b'{"document":' not in turns:
            return turns
        # Each document needs a name of its own. Its place gives it one that stays the same from turn to turn.
        first, *rest = turns.split(b'{"document":{"name":"')
        return first + b"".join(b'{"document":{"name":"%d %b' % pair for pair in enumerate(rest, 1))

    def _message(self, message: Message) -> bytes:
        """The message's blocks."""
        if message.role == "assistant":
            return encode(self._assistant(message))[1:-1]
        blocks: list[dict[str, Any]] = [{"text": message.text}] if message.text.strip() else []
        if not blocks and not all(map(is_image, message.files)):
            blocks = [{"text": "(attached)"}]  # a document may not come alone
        blocks += map(_file, message.files)
        if message.role == "user":
            return encode(blocks)[1:-1]
        result = {"toolUseId": safe_id(message.call_id, _ID), "content": blocks or [{"text": NO_OUTPUT}]}
        has_status = message.is_error and (self._is_claude or self._is_nova)  # other models refuse the field
        return encode({"toolResult": {**result, "status": "error"} if has_status else result})

    def _assistant(self, message: Message) -> list[dict[str, Any]]:
        blocks: list[dict[str, Any]] = []
        for piece in pieces(message, self._tag):
            if call := piece.call:
                names = {"toolUseId": safe_id(call.id, _ID), "name": safe_name(call.name, self.name_rules)}
                blocks.append({"toolUse": {**names, "input": call.arguments}})
            elif piece.is_own:
                blocks.append(piece.private)
            elif piece.text and piece.text.strip():
                blocks.append({"text": piece.text})
        while blocks and "reasoningContent" in blocks[-1]:
            blocks.pop()  # a message may not end in reasoning, as it would once a routing call is hidden
        return blocks


def _in_prose(message: Message) -> Message:
    if message.role == "tool":
        return Message("user", f"The tool {message.tool} gave: {message.text or NO_OUTPUT}", files=message.files)
    if not message.tool_calls and not message.reasoning:
        return message
    calls = [f"(I called the tool {call.name} with {as_text(call.arguments)})" for call in message.tool_calls]
    return Message("assistant", "\n".join(filter(None, [message.text, *calls])))


def _file(file: File) -> dict[str, Any]:
    if file.url and not file.url.startswith("s3://"):
        return {"text": f"(A file that cannot be shown here: {file.url})"}
    source = {"s3Location": {"uri": file.url}} if file.url else {"bytes": base64(file)}
    form = file.media_type.rpartition("/")[2]
    if is_image(file):
        return {"image": {"format": form, "source": source}}
    name = " ".join(re.findall(r"[A-Za-z0-9()-]+", file.name or ""))[:100].strip() or "document"
    return {"document": {"name": name, "format": form, "source": source}}
