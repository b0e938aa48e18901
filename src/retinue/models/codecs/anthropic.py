"""Requests to Anthropic's Messages API."""

import re
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar

from msgspec.structs import replace

from retinue.core.errors import ConfigError
from retinue.core.files import File
from retinue.core.messages import Message, ModelRequest, ProviderTool, ToolSpec
from retinue.models.base import Deltas
from retinue.models.codecs.anthropic_reply import AnthropicDecoder
from retinue.models.codecs.base import CONTINUE, NO_OUTPUT, Codec, Decoder, base64, encode, is_image, safe_id
from retinue.models.codecs.layout import pieces
from retinue.models.codecs.names import CLAUDE_NAMES, safe_name
from retinue.models.codecs.schemas import is_recursive, prompted, strict_schema
from retinue.models.efforts import BUDGETS, effort_for
from retinue.models.settings import Settings

_ID = r"[\w-]{1,64}"
CACHE_MARKER = b'"cache_control":{"type":"ephemeral"}'


class AnthropicCodec(Codec):
    dialect = "anthropic"
    unsupported: ClassVar[tuple[str, ...]] = ("seed",)
    name_rules = CLAUDE_NAMES
    _opening = b'{"type":"text","text":"%b"}' % CONTINUE.text.encode()
    _thinking_blocks: tuple[bytes, ...] = b'{"type":"thinking"', b'{"type":"redacted_thinking"'

    @classmethod
    def check(cls, owner: str, provider: str, settings: Settings) -> None:
        super().check(owner, provider, settings)
        budget = settings.reasoning
        if isinstance(budget, int) and not 1024 <= budget < (settings.max_tokens or budget + 1):
            raise ConfigError(f"{owner}: reasoning, in tokens, must be at least 1024 and less than max_tokens.")

    def headers(self, key: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}

    def path(self, base: str, streaming: bool) -> str:
        return f"{base.removesuffix('/messages').removesuffix('/v1')}/v1/messages"

    def decoder(self, deltas: Deltas | None) -> Decoder:
        return AnthropicDecoder(self._tag, deltas)

    def encode(self, request: ModelRequest, streaming: bool) -> bytes:
        instructions = request.instructions
        if request.output_schema is not None and self._format(request) is None:
            instructions = prompted(request)
        # One marker caches the tools and instructions for every conversation. The top-level one follows the last
        # message by itself, so no earlier byte has to change.
        tools, system = self._encoded_tools(request.tools), b""
        if instructions.strip():
            system = b'"system":[{"type":"text","text":%b,%b}],' % (encode(instructions), CACHE_MARKER)
        elif tools:
            tools[-1] = b"%b,%b}" % (tools[-1][:-1], CACHE_MARKER)
        head = self._head(request, streaming)
        return b'%b%b%b"messages":[%b]}' % (
            head,
            self._tools_field(tools, request),
            system,
            self._turns(request.messages),
        )

    @cached_property
    def _version(self) -> tuple[int, int]:
        """Claude's version, from its name. An unknown name is taken for the last with a thinking budget."""
        found = re.search(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d)(?!\d))?", self._name)
        return (int(found[1]), int(found[2] or 0)) if found else (5, 0) if "claude-mythos" in self._name else (4, 5)

    def _is_plain(self, request: ModelRequest) -> bool:
        return self._settings.reasoning is None and super()._is_plain(request)

    def _fields(self, request: ModelRequest, streaming: bool) -> dict[str, Any]:
        settings = self._settings
        thinking, effort = self._thinking(request)
        room = max(16_000, thinking.get("budget_tokens", 0) + 8000) if self._version >= (3, 7) else 4096
        output = {"effort": effort, "format": self._format(request)}
        return {
            "model": self._name,
            "stream": streaming or None,
            "max_tokens": settings.max_tokens or (32_000 if effort else room),
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "stop_sequences": settings.stops,
            "thinking": thinking or None,
            "output_config": {name: value for name, value in output.items() if value} or None,
            "tool_choice": self._tool_choice(request),
            "cache_control": {"type": "ephemeral"},
        }

    def _thinking(self, request: ModelRequest) -> tuple[dict[str, Any], str | None]:
        reasoning = self._settings.reasoning
        if reasoning is None:
            return {}, None
        if reasoning == "none":
            return {"type": "disabled"}, None
        if isinstance(reasoning, int) and self._version >= (4, 7):  # which refuses a budget
            reasoning = effort_for(reasoning)
        if isinstance(reasoning, str) and self._version >= (4, 6):
            return {"type": "adaptive", "display": "summarized"}, "low" if reasoning == "minimal" else reasoning
        # With a budget, the API refuses a forced call, and a turn that began without thinking.
        if request.tool_choice not in (None, "auto", "none") or self._began_without_thinking(request.messages):
            return {}, None
        if isinstance(reasoning, str):
            reasoning = max(1024, min(BUDGETS[reasoning], (self._settings.max_tokens or 1 << 20) // 2))
        return {"type": "enabled", "budget_tokens": reasoning}, None

    def _began_without_thinking(self, messages: list[Message]) -> bool:
        first, following = None, None
        for message in reversed(messages):
            if message.role == "assistant":
                if following != "tool" and first is None:
                    break
                first = message
            elif message.role == "user" and following == "assistant":
                break
            following = message.role
        return first is not None and not self._encoded_messages([first])[0].startswith(self._thinking_blocks)

    def _format(self, request: ModelRequest) -> dict[str, Any] | None:
        schema = request.output_schema
        if schema is None or self._version < (4, 5) or self._host.schemas != "always" or is_recursive(schema):
            return None
        if any(tool.name == "web_search" for tool in request.provider_tools):
            return None  # the API cannot give citations in a reply that is held to a schema
        strict = strict_schema(schema, all_required=False)
        return {"type": "json_schema", "schema": strict} if strict else None

    def _tool_choice(self, request: ModelRequest) -> dict[str, Any] | None:
        choice, one_at_a_time = request.tool_choice, self._settings.parallel_tool_calls is False
        if not (request.tools or request.provider_tools) or (choice is None and not one_at_a_time):
            return None
        if choice == "none":
            return {"type": "none"}
        kind = {None: "auto", "auto": "auto", "required": "any"}.get(choice)
        fields = {"type": kind} if kind else {"type": "tool", "name": choice}
        return {**fields, "disable_parallel_tool_use": True} if one_at_a_time else fields

    def _tool(self, tool: ToolSpec) -> dict[str, Any]:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}

    def _provider_tool(self, tool: ProviderTool) -> dict[str, Any]:
        if tool.name == "code_execution":
            return {"type": "code_execution_20250825", "name": tool.name}
        domains = {"allowed_domains": tool.allowed_domains} if tool.allowed_domains else {}
        return {"type": "web_search_20250305", "name": tool.name, **domains}

    def _turns(self, messages: list[Message]) -> bytes:
        """Turns alternate, and the user has the first and the last."""
        messages = _with_unique_ids(messages)
        encoded = zip(messages, self._encoded_messages(messages), strict=True)
        said = [(message.role == "assistant", blocks) for message, blocks in encoded if blocks]
        if not said or said[0][0]:
            said.insert(0, (False, self._opening))
        if said[-1][0]:
            said.append((False, self._opening))
        return b",".join(
            b'{"role":"%b","content":[%b]}' % (b"assistant" if own else b"user", b",".join([b for _, b in turn]))
            for own, turn in groupby(said, lambda pair: pair[0])
        )

    def _message(self, message: Message) -> bytes:
        """The message's blocks."""
        if message.role == "assistant":
            return encode(self._assistant(message))[1:-1]
        blocks = [{"type": "text", "text": message.text}] if message.text.strip() else []
        blocks += map(_file, message.files)
        if message.role == "user":
            return encode(blocks)[1:-1]
        content = blocks if message.files else message.text if blocks else NO_OUTPUT
        result = {"type": "tool_result", "tool_use_id": safe_id(message.call_id, _ID), "content": content}
        return encode({**result, "is_error": True} if message.is_error else result)

    def _assistant(self, message: Message) -> list[dict[str, Any]]:
        blocks: list[dict[str, Any]] = []
        for piece in pieces(message, self._tag):
            if call := piece.call:
                names = {"id": safe_id(call.id, _ID), "name": safe_name(call.name)}
                blocks.append({"type": "tool_use", **names, "input": call.arguments})
            elif piece.is_own:
                blocks.append({"type": piece.private.get("type"), **piece.private})
            elif piece.text and piece.text.strip():
                blocks.append({"type": "text", "text": piece.text, **piece.private})
        while blocks and blocks[-1]["type"] in ("thinking", "redacted_thinking"):
            blocks.pop()  # a message may not end in thinking, as it would once a routing call is hidden
        return blocks


def _with_unique_ids(messages: list[Message]) -> list[Message]:
    """Some providers number each reply's calls from 0. Anthropic wants an id to be unique in the conversation."""
    ids = [call.id for message in messages for call in message.tool_calls]
    if len(set(ids)) == len(ids):
        return messages
    uses: dict[str, int] = {}

    def current(call_id: str) -> str:
        return f"{call_id}_again{uses[call_id]}" if uses.get(call_id) else call_id

    result = []
    for message in messages:
        for call in message.tool_calls:
            uses[call.id] = uses.get(call.id, -1) + 1
        if uses.get(message.call_id) or any(uses[call.id] for call in message.tool_calls):
            calls = tuple(replace(call, id=current(call.id)) for call in message.tool_calls)
            message = replace(message, tool_calls=calls, call_id=current(message.call_id))
        result.append(message)
    return result


def _file(file: File) -> dict[str, Any]:
    source = {"type": "base64", "media_type": file.media_type, "data": base64(file)}
    return {
        "type": "image" if is_image(file) else "document",
        "source": {"type": "url", "url": file.url} if file.url else source,
    }
