"""Requests to OpenAI's Responses API."""

from typing import Any, Self

from retinue.core.errors import ConfigError
from retinue.core.files import File
from retinue.core.messages import Message, ModelRequest, ProviderTool, ToolSpec
from retinue.models.base import Deltas
from retinue.models.codecs.base import CONTINUE, NO_OUTPUT, Codec, encode, file_url, is_image, safe_id
from retinue.models.codecs.layout import Piece, pieces
from retinue.models.codecs.names import safe_name
from retinue.models.codecs.parameters import portable
from retinue.models.codecs.responses_reply import ResponsesDecoder
from retinue.models.codecs.schemas import prompted, strict_schema
from retinue.models.settings import Settings

_ID = r"[\w-]{1,64}"
_WITHOUT_REASONING = "gpt-3", "gpt-4", "chatgpt-", "ft:gpt-3", "ft:gpt-4"


class ResponsesCodec(Codec):
    dialect = "responses"
    unsupported = "stop", "seed"
    _asks_for_summary = True

    @classmethod
    def check(cls, owner: str, provider: str, settings: Settings) -> None:
        super().check(owner, provider, settings)
        if isinstance(settings.reasoning, int):
            raise ConfigError(f"{owner}: this API takes reasoning as an effort, such as 'low', not a number of tokens.")

    def with_options(self, **options: Any) -> Self:
        codec = super().with_options(**options)
        codec._asks_for_summary = self._asks_for_summary
        return codec

    def after_refusal(self, complaint: str) -> list[Self]:
        if self._settings.reasoning is not None and self._asks_for_summary and "reasoning.summary" in complaint:
            codec = self.with_options()  # only a verified organisation may have summaries
            codec._asks_for_summary = False
            return [codec]
        return super().after_refusal(complaint)

    def path(self, base: str, streaming: bool) -> str:
        return f"{base.removesuffix('/responses')}/responses"

    def decoder(self, deltas: Deltas | None) -> ResponsesDecoder:
        return ResponsesDecoder(self._tag, deltas)

    def encode(self, request: ModelRequest, streaming: bool) -> bytes:
        instructions = request.instructions
        if request.output_schema is not None and self._host.schemas != "always":
            instructions = prompted(request)
        messages = request.messages
        if not messages or messages[-1].role == "assistant":
            messages = [*messages, CONTINUE]
        return b'%b%b%b"input":[%b]}' % (
            self._head(request, streaming),
            self._tools_field(self._encoded_tools(request.tools), request),
            b'"instructions":%b,' % encode(instructions) if instructions else b"",
            b",".join(filter(None, self._encoded_messages(messages))),
        )

    def _fields(self, request: ModelRequest, streaming: bool) -> dict[str, Any]:
        settings = self._settings
        choice: Any = request.tool_choice
        if choice not in (None, "auto", "none", "required"):
            choice = {"type": "function", "name": choice}
        reasoning = None
        if settings.reasoning is not None:
            summary = self._asks_for_summary and settings.reasoning != "none"
            reasoning = {"effort": settings.reasoning, **({"summary": "auto"} if summary else {})}
        include = [] if self._name.startswith(_WITHOUT_REASONING) else ["reasoning.encrypted_content"]
        if any(tool.name == "code_execution" for tool in request.provider_tools):
            include.append("code_interpreter_call.outputs")
        return {
            "model": self._name,
            "stream": streaming or None,
            "store": False,
            "include": include or None,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "max_output_tokens": settings.max_tokens,
            "reasoning": reasoning,
            "tool_choice": choice if request.tools or request.provider_tools else None,
            "parallel_tool_calls": settings.parallel_tool_calls if request.tools else None,
            "text": self._text_format(request),
        }

    def _text_format(self, request: ModelRequest) -> dict[str, Any] | None:
        schema, support = request.output_schema, self._host.schemas
        if schema is None or (request.tools and support != "always"):
            return None
        if support == "json":
            return {"format": {"type": "json_object"}}
        strict = strict_schema(schema)
        described = {"name": "output", "schema": strict or portable(schema), "strict": strict is not None}
        return {"format": {"type": "json_schema", **described}}

    def _tool(self, tool: ToolSpec) -> dict[str, Any]:
        # Left unsaid, strict is on, and the model must then fill in every optional argument.
        fields = {"name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": False}
        return {"type": "function", **fields}

    def _provider_tool(self, tool: ProviderTool) -> dict[str, Any]:
        if tool.name == "code_execution":
            return {"type": "code_interpreter", "container": {"type": "auto"}}
        filters = {"filters": {"allowed_domains": tool.allowed_domains}} if tool.allowed_domains else {}
        return {"type": "web_search", **filters}

    def _message(self, message: Message) -> bytes:
        if message.role == "assistant":
            return encode(self._items(pieces(message, self._tag)))[1:-1]
        content = _content(message.text, message.files) if message.files else message.text
        if message.role == "user":
            return encode({"role": "user", "content": content})
        call_id = safe_id(message.call_id, _ID)
        return encode({"type": "function_call_output", "call_id": call_id, "output": content or NO_OUTPUT})

    def _items(self, parts: list[Piece]) -> list[dict[str, Any]]:
        parts = [Piece({}, gone=True) if part.text == "" else part for part in parts]
        if any(part.gone or (part.call and "id" in part.private) for part in parts):
            # Text that a hook added has no id, so it may not be what follows the reasoning.
            parts.sort(key=lambda part: part.text is None or "id" in part.private)
        # The API refuses reasoning without the item that followed it, and that item's id without its reasoning.
        intact = all(
            self._can_return(part.private) and following is not None and not following.gone
            for part, following in zip(parts, [*parts[1:], None], strict=False)
            if part.is_own and part.private.get("type") == "reasoning"
        )
        items = []
        for part in parts:
            private = dict(part.private) if intact else {k: v for k, v in part.private.items() if k == "phase"}
            annotations = private.pop("annotations", [])
            if call := part.call:
                fields = {"call_id": safe_id(call.id, _ID), "name": safe_name(call.name, self.name_rules)}
                items.append(
                    {"type": "function_call", **fields, "arguments": encode(call.arguments).decode(), **private}
                )
            elif part.text and "id" in private:
                content = [{"type": "output_text", "text": part.text, "annotations": annotations}]
                items.append(
                    {"type": "message", "role": "assistant", "status": "completed", "content": content, **private}
                )
            elif part.text:
                items.append({"type": "message", "role": "assistant", "content": part.text, **private})
            elif part.is_own and intact:
                items.append(private)
        return items

    def _can_return(self, reasoning: dict[str, Any]) -> bool:
        """An item that is only an id refers to something that OpenAI was told not to store."""
        needs_content = self._provider in ("openai", "azure") and not self._extra.get("store")
        return not needs_content or bool(reasoning.get("encrypted_content") or reasoning.get("content"))


def _content(text: str, files: tuple[File, ...]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = [{"type": "input_text", "text": text}] if text else []
    for file in files:
        if is_image(file):
            parts.append({"type": "input_image", "image_url": file_url(file), "detail": "auto"})
        elif file.url:
            parts.append({"type": "input_file", "file_url": file.url})
        else:
            parts.append({"type": "input_file", "filename": file.name or "document.pdf", "file_data": file_url(file)})
    return parts
