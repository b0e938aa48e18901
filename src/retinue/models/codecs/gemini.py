"""Requests to Google's Gemini API."""

import re
from itertools import groupby
from typing import Any
from urllib.parse import quote

from retinue.core.files import File
from retinue.core.messages import Message, ModelRequest, ProviderTool, ToolSpec
from retinue.models.base import Deltas
from retinue.models.codecs.base import CONTINUE, Codec, base64, encode
from retinue.models.codecs.gemini_reply import GeminiDecoder
from retinue.models.codecs.layout import pieces
from retinue.models.codecs.names import GEMINI_NAMES, safe_name
from retinue.models.codecs.schemas import prompted
from retinue.models.efforts import BUDGETS

# Google's documented signature for a call that its model did not make: "skip_thought_signature_validator" in base64.
_UNSIGNED = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
_LEVELS = {"none": "MINIMAL", "xhigh": "HIGH", "max": "HIGH"}
_LEAST_FOR_PRO = 128  # tokens: its thinking cannot be turned off
_BUDGET_RANGES = ("2.5-pro", (_LEAST_FOR_PRO, 32_768)), ("2.5-flash-lite", (512, 24_576)), ("2.5-flash", (1, 24_576))
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_OPENING = b'{"text":"%b"}' % CONTINUE.text.encode()


class GeminiCodec(Codec):
    dialect = "gemini"
    unsupported = ("parallel_tool_calls",)
    name_rules = GEMINI_NAMES

    def headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key} if key else {}

    def path(self, base: str, streaming: bool) -> str:
        version = "" if re.search(r"/v1(alpha|beta\d*)?(/|$)", base) else "/v1beta"
        name = self._name if self._name.startswith(("models/", "tunedModels/")) else f"models/{self._name}"
        return f"{base}{version}/{quote(name)}:{'streamGenerateContent?alt=sse' if streaming else 'generateContent'}"

    def decoder(self, deltas: Deltas | None) -> GeminiDecoder:
        return GeminiDecoder(self._tag, deltas)

    def encode(self, request: ModelRequest, streaming: bool) -> bytes:
        instructions = request.instructions
        if request.output_schema is not None and not self._enforces_schema(request):
            instructions = prompted(request)
        declared = b",".join(self._encoded_tools(request.tools))
        return b'%b%b%b"contents":[%b]}' % (
            self._head(request, streaming),
            self._tools_field([b'{"functionDeclarations":[%b]}' % declared] if declared else [], request),
            b'"systemInstruction":{"parts":[{"text":%b}]},' % encode(instructions) if instructions else b"",
            self._contents(request.messages),
        )

    @property
    def _is_before_gemini_3(self) -> bool:
        return re.search(r"gemini-[12]\.", self._name) is not None

    def _enforces_schema(self, request: ModelRequest) -> bool:
        forced = request.tool_choice not in (None, "auto", "none")
        has_tools = request.tools or request.provider_tools
        return request.output_schema is not None and not (has_tools and (forced or self._is_before_gemini_3))

    def _fields(self, request: ModelRequest, streaming: bool) -> dict[str, Any]:
        settings = self._settings
        config: dict[str, Any] = {
            "temperature": settings.temperature,
            "topP": settings.top_p,
            "maxOutputTokens": settings.max_tokens,
            "stopSequences": settings.stops,
            "seed": settings.seed,
            "thinkingConfig": self._thinking(),
        }
        if self._enforces_schema(request):
            config |= {"responseMimeType": "application/json", "responseJsonSchema": request.output_schema}
        calling = None
        if request.tools and (choice := request.tool_choice):
            calling = (
                {"mode": _MODES[choice]} if choice in _MODES else {"mode": "ANY", "allowedFunctionNames": [choice]}
            )
        tool_config: dict[str, Any] = {"functionCallingConfig": calling} if calling else {}
        if request.tools and request.provider_tools and self._provider == "gemini":
            tool_config["includeServerSideToolInvocations"] = True  # without which the two kinds cannot be mixed
        return {
            "generationConfig": {name: value for name, value in config.items() if value is not None} or None,
            "toolConfig": tool_config or None,
        }

    def _thinking(self) -> dict[str, Any] | None:
        if (reasoning := self._settings.reasoning) is None:
            return None
        shown = {"includeThoughts": reasoning != "none"}
        if isinstance(reasoning, int):
            least, most = next((span for model, span in _BUDGET_RANGES if model in self._name), (0, reasoning))
            return {**shown, "thinkingBudget": min(max(reasoning, least), most)}
        if self._is_before_gemini_3:
            budget = _LEAST_FOR_PRO if reasoning == "none" and "-pro" in self._name else BUDGETS[reasoning]
            return {**shown, "thinkingBudget": budget}
        return {**shown, "thinkingLevel": _LEVELS.get(reasoning, reasoning.upper())}

    def _tool(self, tool: ToolSpec) -> dict[str, Any]:
        return {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}

    def _provider_tool(self, tool: ProviderTool) -> dict[str, Any]:
        if tool.allowed_domains:
            raise self._lacks("allowed_domains for web_search")
        return {"googleSearch" if tool.name == "web_search" else "codeExecution": {}}

    def _contents(self, messages: list[Message]) -> bytes:
        """The results of one reply's calls make one turn, with nothing else in it. Their files follow."""
        said: list[tuple[str, bytes]] = []
        files: list[tuple[str, bytes]] = []
        for message, parts in zip(messages, self._encoded_messages(messages), strict=True):
            if files and message.role != "tool":
                said += files
                files = []
            if parts:
                said.append((message.role, parts))
            if message.files and message.role == "tool":
                label = {"text": f"Files from the tool call {message.call_id}:"}
                files.append(("user", encode([label, *map(_file, message.files)])[1:-1]))
        said += files
        if not said or said[0][0] == "assistant":
            said.insert(0, ("user", _OPENING))
        if said[-1][0] == "assistant":
            said.append(("user", _OPENING))
        return b",".join(
            b'{"role":"%b","parts":[%b]}'
            % (b"model" if role == "assistant" else b"user", b",".join([p for _, p in turn]))
            for role, turn in groupby(said, lambda pair: pair[0])
        )

    def _message(self, message: Message) -> bytes:
        """The message's parts."""
        if message.role == "assistant":
            return encode(self._assistant(message))[1:-1]
        if message.role == "user":
            return encode([*([{"text": message.text}] if message.text else []), *map(_file, message.files)])[1:-1]
        response = {"error" if message.is_error else "output": message.text}
        return encode(
            {
                "functionResponse": {
                    "id": message.call_id,
                    "name": safe_name(message.tool, GEMINI_NAMES),
                    "response": response,
                }
            }
        )

    def _assistant(self, message: Message) -> list[dict[str, Any]]:
        if not message.text and not message.tool_calls:
            return []
        parts: list[dict[str, Any]] = []
        signature = {"thoughtSignature": _UNSIGNED}  # the first call must have one
        for piece in pieces(message, self._tag):
            if call := piece.call:
                function = {"id": call.id, "name": safe_name(call.name, GEMINI_NAMES), "args": call.arguments}
                parts.append({"functionCall": function, **signature, **piece.private})
                signature = {}
            elif piece.is_own:
                parts.append(piece.private)
            elif piece.text or piece.private:
                parts.append({"text": piece.text, **piece.private})
        return parts


def _file(file: File) -> dict[str, Any]:
    if file.url:
        return {"fileData": {"mimeType": file.media_type, "fileUri": file.url}}
    return {"inlineData": {"mimeType": file.media_type, "data": base64(file)}}
