"""Requests to the Chat Completions API, with the departures of the providers that copy it."""

import re
from functools import cached_property
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from retinue.core.errors import ConfigError
from retinue.core.files import File
from retinue.core.messages import Message, ModelRequest, ProviderTool, ToolSpec
from retinue.models.base import Deltas
from retinue.models.codecs.base import CONTINUE, NO_OUTPUT, Codec, encode, file_url, is_image, safe_id
from retinue.models.codecs.chat_reply import ChatDecoder, Maker
from retinue.models.codecs.names import safe_name
from retinue.models.codecs.parameters import portable
from retinue.models.codecs.schemas import prompted, strict_schema
from retinue.models.codecs.think_tags import Habit
from retinue.models.settings import Settings

_files_of = attrgetter("files")
_ACKNOWLEDGED = b'{"role":"assistant","content":"OK."}'
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # for another model's call


class ChatCodec(Codec):
    dialect = "chat"

    @classmethod
    def check(cls, owner: str, provider: str, settings: Settings) -> None:
        if isinstance(settings.reasoning, int) and provider != "openrouter":
            raise ConfigError(f"{owner}: this API takes reasoning as an effort, such as 'low', not a number of tokens.")

    def path(self, base: str, streaming: bool) -> str:
        return f"{base.removesuffix('/chat/completions')}/chat/completions"

    def decoder(self, deltas: Deltas | None) -> ChatDecoder:
        return ChatDecoder(self._tag, deltas, self._maker, self._habit)

    @cached_property
    def _habit(self) -> Habit:
        return Habit()

    @cached_property
    def _maker(self) -> Maker:
        if self._provider == "gemini" or "gemini" in self._name:
            return "google"
        return "closed" if self._tag == "openai/chat" or re.search(r"gpt-\d|claude", self._name) else "open"

    def encode(self, request: ModelRequest, streaming: bool) -> bytes:
        instructions = request.instructions
        if request.output_schema is not None and self._host.schemas != "always":
            instructions = prompted(request)
        parts = [b'{"role":"system","content":%b}' % encode(instructions)] if instructions else []
        parts += self._conversation(request.messages)
        tools = self._tools_field(self._encoded_tools(request.tools), request)
        parts[0] = b'%b%b"messages":[%b' % (self._head(request, streaming), tools, parts[0])
        parts[-1] += b"]}"
        return b",".join(parts)  # a long conversation is copied once

    def _fields(self, request: ModelRequest, streaming: bool) -> dict[str, Any]:
        settings, provider = self._settings, self._provider
        choice: Any = request.tool_choice
        forced = bool(request.tools) and choice not in (None, "auto", "none")
        if choice not in (None, "auto", "none", "required"):
            choice = {"type": "function", "function": {"name": choice}}
        return {
            "model": self._name,
            "stream": streaming or None,
            "stream_options": {"include_usage": True} if streaming and provider != "mistral" else None,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            self._length_field(): settings.max_tokens,
            "stop": settings.stops,
            "random_seed" if provider == "mistral" else "seed": settings.seed,
            **self._reasoning(forced),
            "tool_choice": choice if request.tools else None,
            "parallel_tool_calls": settings.parallel_tool_calls if request.tools else None,
            "response_format": self._response_format(request),
            "cache_control": {"type": "ephemeral"} if provider == "openrouter" and "claude" in self._name else None,
            **(self._web_search() if request.provider_tools else {}),
        }

    def _web_search(self) -> dict[str, Any]:
        return {"plugins": [{"id": "web"}]} if self._provider == "openrouter" else {"web_search_options": {}}

    def _provider_tool(self, tool: ProviderTool) -> None:
        if tool.name != "web_search" or self._provider not in ("openai", "openrouter"):
            raise self._lacks(tool.name)
        if tool.allowed_domains:
            raise self._lacks("allowed_domains for web_search")

    def _length_field(self) -> str:
        """OpenAI's newer models refuse the old name, and some servers that copy its API ignore the new one."""
        is_openai = self._provider == "openai" and ("@" not in self._tag or re.match(r"gpt-\d|o\d", self._name))
        return "max_completion_tokens" if is_openai or self._provider in ("azure", "groq") else "max_tokens"

    def _reasoning(self, forced: bool) -> dict[str, Any]:
        # DeepSeek thinks unless told not to, and refuses a forced call while it does.
        reasoning = "none" if forced and self._provider == "deepseek" else self._settings.reasoning
        if reasoning is None:
            return {}
        if reasoning == "none" and "gemini-2.5-pro" in self._name:  # which cannot stop thinking
            reasoning = "low"
        if self._provider == "openrouter":
            return {"reasoning": {"max_tokens" if isinstance(reasoning, int) else "effort": reasoning}}
        if self._provider == "deepseek":
            if reasoning == "none":
                return {"thinking": {"type": "disabled"}}
            return {"thinking": {"type": "enabled"}, "reasoning_effort": reasoning}
        return {"reasoning_effort": reasoning}

    def _response_format(self, request: ModelRequest) -> dict[str, Any] | None:
        schema, support = request.output_schema, self._host.schemas
        if schema is None or (request.tools and support != "always"):
            return None
        if support == "json":
            return {"type": "json_object"}
        strict = strict_schema(schema)
        described = {"name": "output", "schema": strict or portable(schema), "strict": strict is not None}
        return {"type": "json_schema", "json_schema": described}

    def _tool(self, tool: ToolSpec) -> dict[str, Any]:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        return {"type": "function", "function": function}

    def _conversation(self, messages: list[Message]) -> list[bytes]:
        if not messages or messages[-1].role == "assistant":
            messages = [*messages, CONTINUE]  # some servers would go on with the last message instead of answering
        if self._host.alternates:
            messages = _alternating(messages, self._forgotten_tag)
        encoded = self._encoded_messages(messages)
        if self._provider == "mistral" or any(map(_files_of, messages)):
            encoded = self._bridged(messages, encoded)
        return encoded

    def _bridged(self, messages: list[Message], encoded: list[bytes]) -> list[bytes]:
        """A tool's result cannot hold files, so they follow the results as a user's message."""
        parts: list[bytes] = []
        files: list[dict[str, Any]] = []
        for message, part, following in zip(messages, encoded, [*messages[1:], None], strict=True):
            parts.append(part)
            if message.role != "tool":
                continue
            if message.files:
                files += self._content(f"Files from the tool call {self._id(message.call_id)}:", message.files)
            role = following.role if following else None
            if role != "tool":
                if self._provider == "mistral" and (files or role == "user"):
                    parts.append(_ACKNOWLEDGED)  # Mistral refuses a user's message straight after a result
                if files:
                    parts.append(encode({"role": "user", "content": files}))
                    files = []
        return parts

    def _message(self, message: Message) -> bytes:
        fields: dict[str, Any]
        if message.role == "assistant":
            fields = self._assistant(message)
        elif message.role == "tool":
            fields = {"role": "tool", "tool_call_id": self._id(message.call_id), "content": message.text or NO_OUTPUT}
        else:
            content = self._content(message.text, message.files) if message.files else message.text
            fields = {"role": "user", "content": content}
        return encode(fields)

    def _assistant(self, message: Message) -> dict[str, Any]:
        fields: dict[str, Any] = {"role": "assistant", "content": message.text or NO_OUTPUT}
        if message.tool_calls:
            fields["content"] = message.text or None
            fields["tool_calls"] = [
                {
                    "id": self._id(call.id),
                    "type": "function",
                    # Never the malformed text: servers parse past arguments, and refuse the request.
                    "function": {
                        "name": safe_name(call.name, self.name_rules),
                        "arguments": encode(call.arguments).decode(),
                    },
                }
                for call in message.tool_calls
            ]
        if self._provider == "deepseek":
            fields["reasoning_content"] = ""  # required in thinking mode, even of another model's message
        for item in message.reasoning:
            if item.provider == self._tag and item.data:
                _restore(fields, item.text, item.data)
        at_google = self._provider == "gemini" or (self._url.hostname or "").endswith(".googleapis.com")
        if at_google and self._maker == "google" and message.tool_calls:
            fields["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
        return fields

    def _id(self, call_id: str) -> str:
        if self._provider == "mistral":
            return safe_id(call_id, "[a-zA-Z0-9]{9}", 9)
        if self._provider in ("openai", "azure"):
            return call_id if 0 < len(call_id) <= 40 else safe_id(call_id)
        return call_id

    def _content(self, text: str, files: tuple[File, ...]) -> list[dict[str, Any]]:
        parts: list[dict[str, Any]] = [{"type": "text", "text": text}] if text else []
        for file in files:
            if is_image(file):
                parts.append({"type": "image_url", "image_url": {"url": file_url(file)}})
            elif self._provider == "mistral":
                parts.append({"type": "document_url", "document_url": file_url(file)})
            elif file.url and self._provider != "openrouter":
                parts.append({"type": "text", "text": f"(A document that cannot be shown here: {file.url})"})
            else:
                document = {"filename": file.name or "document.pdf", "file_data": file_url(file)}
                parts.append({"type": "file", "file": document})
        return parts


def _restore(fields: dict[str, Any], text: str, data: dict[str, Any]) -> None:
    """Put reasoning back in the form that it came in."""
    form = data.get("form")
    if "details" in data:
        fields["reasoning_details"] = data["details"]
    elif "call" in data:
        calls = [call for call in fields.get("tool_calls", ()) if "extra_content" not in call]
        if call := next((call for call in calls if call["function"]["name"] == data["call"]), None):
            call["extra_content"] = data["extra_content"]
    elif "extra_content" in data:
        fields["extra_content"] = data["extra_content"]
    elif form == "chunk":
        said = [{"type": "text", "text": fields["content"]}] if fields["content"] else []
        fields["content"] = [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}, *said]
    elif form == "inline":
        if "tool_calls" in fields:  # such models want their thoughts back only in the middle of their work
            fields["content"] = f"<think>{text}</think>{fields['content'] or ''}"
    elif form:
        fields[form] = text


def _alternating(messages: list[Message], forgotten_tag: str) -> list[Message]:
    result: list[Message] = []
    for message in messages:
        if result and result[-1].role == message.role != "tool":
            last = result.pop()
            text = "\n\n".join(filter(None, (last.text, message.text)))
            reasoning = () if forgotten_tag in message._wire else message.reasoning
            message = replace(message, text=text, files=last.files + message.files, reasoning=reasoning)
        result.append(message)
    return result
