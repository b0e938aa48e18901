"""What every codec does.

A request is joined from pieces of JSON that are encoded once and kept on their Message or ToolSpec. That is fast, and
it keeps the start of a prompt the same from turn to turn, byte for byte, which providers' caches need.
"""

import json
import os
import re
from abc import ABC, abstractmethod
from binascii import b2a_base64
from collections.abc import Mapping
from typing import Any, ClassVar, Self
from urllib.parse import SplitResult, urlsplit

import msgspec

from retinue.core.errors import ConfigError, ModelError
from retinue.core.files import File
from retinue.core.jsonio import loads
from retinue.core.messages import (
    Citation,
    FinishReason,
    Message,
    ModelRequest,
    ModelResponse,
    ProviderTool,
    ToolCall,
    ToolSpec,
)
from retinue.models.base import Deltas
from retinue.models.codecs.names import CLAUDE_NAMES, GEMINI_NAMES, USUAL_NAMES
from retinue.models.codecs.parameters import portable
from retinue.models.efforts import accepted_effort, efforts_after_refusal
from retinue.models.hosts import HOSTS, UNLISTED
from retinue.models.settings import Settings

# Stand-ins, where an API refuses an empty text or insists on whose turn it is.
NO_OUTPUT = "(no output)"
CONTINUE = Message("user", "Continue.")

_LONG = 8  # messages

_encode = msgspec.json.Encoder().encode


class Decoder(ABC):
    """Builds one reply, from a stream's events or from a whole body. Raises Fault for an error that it reads."""

    finished = False  # the provider has said that the reply is complete
    closed = False  # and that nothing follows
    binary = False  # the stream is AWS's event stream, and not server-sent events

    def __init__(self, tag: str, deltas: Deltas | None) -> None:
        self._tag = tag
        self._deltas = deltas
        self._texts: list[str] = []
        self._finish_reason: FinishReason = "stop"
        self._model = ""  # as the provider names it

    @abstractmethod
    def event(self, data: bytes) -> None:
        """Raises ValueError, having changed nothing, if `data` cannot be read."""

    @abstractmethod
    def whole(self, data: bytes) -> None: ...

    @abstractmethod
    def response(self) -> ModelResponse: ...

    def continuation(self, first_body: bytes) -> bytes | None:
        """If the provider paused its turn, get ready to read the rest, and give the body that asks for it.

        The next `response` then has all of the turn, but only the usage of its latest request.
        """
        return None

    def close(self) -> None:
        """The stream said [DONE]."""
        self.closed = True

    def _say(self, text: str) -> None:
        self._texts.append(text)
        if self._deltas is not None:
            self._deltas.text(text)

    def _think(self, text: str) -> None:
        if text and self._deltas is not None:
            self._deltas.reasoning(text)


class Codec(ABC):
    dialect: ClassVar[str]
    unsupported: ClassVar[tuple[str, ...]] = ()
    name_rules = USUAL_NAMES

    def __init__(self, name: str, provider: str, url: SplitResult, settings: Settings) -> None:
        self._name = name
        self._provider = provider
        self._url = url
        if isinstance(settings.reasoning, str):
            settings = msgspec.structs.replace(settings, reasoning=accepted_effort(name, settings.reasoning))
        self._settings = settings
        if self.name_rules is USUAL_NAMES and ("claude" in name or "gemini" in name):  # a gateway passes names on
            self.name_rules = CLAUDE_NAMES if "claude" in name else GEMINI_NAMES
        self._host = HOSTS.get(provider, UNLISTED)
        self._extra = {} if callable(settings.extra_body) else settings.extra_body or {}
        self._last_tools: tuple[tuple[ToolSpec, ...], list[bytes]] = (), []
        self._plain_heads: dict[bool, bytes] = {}
        # Private data goes back only where its tag matches. Another address is another provider, whatever its API.
        self._tag = f"{provider}/{self.dialect}"
        in_cloud = provider in ("bedrock", "vertex")  # whose regions all read the same signatures
        if self._host.url_variables and not in_cloud and url.netloc != urlsplit(self._host.url).netloc:
            self._tag += f"@{url.netloc.rpartition('@')[2]}"
        if provider == "openrouter":
            self._tag += f"/{name.partition('/')[0]}"
        if provider == "bedrock":  # one maker's models cannot read another's reasoning
            self._tag += "/claude" if "claude" in name else f"/{name}"
        self._list_tag = f"{self._tag} list"
        self._forgotten_tag = f"{self._tag} forgotten"

    @classmethod
    def check(cls, owner: str, provider: str, settings: Settings) -> None:
        for option in cls.unsupported:
            if getattr(settings, option) is not None:
                raise ConfigError(f"{owner}: this API has no {option}. Leave it out.")

    def with_options(self, **options: Any) -> Self:
        return type(self)(self._name, self._provider, self._url, msgspec.structs.replace(self._settings, **options))

    def after_refusal(self, complaint: str) -> list[Self]:
        """Codecs with other reasoning options to try in turn, if those are what the provider complains of."""
        if not isinstance(effort := self._settings.reasoning, str):
            return []
        return [self.with_options(reasoning=other) for other in efforts_after_refusal(effort, complaint)]

    def headers(self, key: str) -> dict[str, str]:
        if not key:
            return {}
        is_azure_key = self._provider == "azure" and not callable(self._settings.api_key)
        return {"api-key": key} if is_azure_key else {"Authorization": f"Bearer {key}"}

    @abstractmethod
    def path(self, base: str, streaming: bool) -> str: ...

    @abstractmethod
    def encode(self, request: ModelRequest, streaming: bool) -> bytes: ...

    @abstractmethod
    def decoder(self, deltas: Deltas | None) -> Decoder: ...

    @abstractmethod
    def _fields(self, request: ModelRequest, streaming: bool) -> dict[str, Any]:
        """The body but for its instructions, messages and tools. A field that is None is left out."""

    @abstractmethod
    def _tool(self, tool: ToolSpec) -> dict[str, Any]: ...

    @abstractmethod
    def _message(self, message: Message) -> bytes: ...

    def forget_reasoning(self, messages: list[Message]) -> bool:
        """Leave out these messages' reasoning from now on. Returns whether that changes anything."""
        before = self._encoded_messages(messages)
        for message in messages:
            if message.reasoning:
                message._wire[self._tag] = self._message(msgspec.structs.replace(message, reasoning=()))
                message._wire[self._forgotten_tag] = True
            message._wire.pop(self._list_tag, None)
        return before != self._encoded_messages(messages)

    def _encoded_messages(self, messages: list[Message]) -> list[bytes]:
        """A long conversation's first message remembers the last request, so only what is new since is looked at."""
        if len(messages) < _LONG:
            return self._each_encoded(messages)
        memory, rest = messages[0]._wire, messages[1:]
        seen, encoded = memory.get(self._list_tag) or ([], [])
        if not seen or rest[: len(seen)] != seen:
            seen, encoded = [], self._each_encoded(messages[:1])
        encoded = encoded + self._each_encoded(rest[len(seen) :])
        memory[self._list_tag] = rest, encoded
        return encoded[:]

    def _each_encoded(self, messages: list[Message]) -> list[bytes]:
        tag = self._tag
        return [message._wire.get(tag) or message._wire.setdefault(tag, self._message(message)) for message in messages]

    def _is_plain(self, request: ModelRequest) -> bool:
        """Whether the request's fields are those of any other plain request."""
        chosen = request.tool_choice is not None or self._settings.parallel_tool_calls is not None
        return not chosen and request.output_schema is None and not request.provider_tools

    def _head(self, request: ModelRequest, streaming: bool) -> bytes:
        """The opening of the body, ready for more fields."""
        plain = self._is_plain(request)
        if plain and (head := self._plain_heads.get(streaming)):
            return head
        fields = self._body_fields(request, streaming)
        head = encode(fields)[:-1] + (b"," if fields else b"")
        if plain:
            self._plain_heads[streaming] = head
        return head

    def _body_fields(self, request: ModelRequest, streaming: bool) -> dict[str, Any]:
        fields = overlaid(self._fields(request, streaming), self._extra)
        fields.pop("tools", None)
        return fields

    def _encoded_tools(self, tools: tuple[ToolSpec, ...]) -> list[bytes]:
        key, (last, encoded) = self.dialect, self._last_tools
        if tools is not last:
            encoded = [tool._wire.get(key) or tool._wire.setdefault(key, self._encoded_tool(tool)) for tool in tools]
            self._last_tools = tuple(tools), encoded
        return encoded[:]

    def _encoded_tool(self, tool: ToolSpec) -> bytes:
        return encode(self._tool(ToolSpec(tool.name, tool.description, portable(tool.parameters))))

    def _provider_tool(self, tool: ProviderTool) -> dict[str, Any] | None:
        """The tool's entry in the list of tools, or None if this API asks for it in another field."""
        raise self._lacks(tool.name)

    def _lacks(self, feature: str) -> ModelError:
        message = (
            f"{self._provider}:{self._name} has no {feature} through this API. Leave it out, or use another model."
        )
        return ModelError(message, kind="bad_request")

    def _tools_field(self, tools: list[bytes], request: ModelRequest) -> bytes:
        """The tools that the provider runs, and those in extra_body, come after the agent's."""
        if request.provider_tools:
            tools = [*tools, *map(encode, filter(None, map(self._provider_tool, request.provider_tools)))]
        if extra := self._extra.get("tools"):
            tools = [*tools, *map(encode, extra)]
        return b'"tools":[%b],' % b",".join(tools) if tools else b""


def encode(value: object) -> bytes:
    """JSON in valid Unicode. Providers refuse a lone surrogate even when escaped, and then every later turn too."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, separators=(",", ":"))
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def joined(pieces: list[str]) -> str:
    """Some servers split a surrogate pair between two deltas."""
    text = "".join(pieces)
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def tool_call(name: str, arguments: Any, call_id: str | None) -> ToolCall:
    call_id = call_id or f"call_{os.urandom(12).hex()}"
    value = arguments
    if isinstance(arguments, str):
        try:
            value = loads(arguments) if arguments.strip() else None
        except (ValueError, RecursionError):
            return ToolCall(name, {}, call_id, arguments)
    if value is None or isinstance(value, dict):
        return ToolCall(name, value or {}, call_id)
    return ToolCall(name, {}, call_id, arguments if isinstance(arguments, str) else encode(arguments).decode())


def annotated(note: dict[str, Any]) -> Citation:
    """A citation in OpenAI's form, which is the same in both of its APIs."""
    start, end = (note.get(name, note.get("index")) for name in ("start_index", "end_index"))
    return Citation(
        url=str(note.get("url") or ""),
        title=str(note.get("title") or note.get("filename") or ""),
        quote=str(note.get("content") or ""),
        start=start if isinstance(start, int) else 0,
        end=end if isinstance(end, int) else 0,
    )


def safe_id(call_id: str, pattern: str = r"[\w-]{1,40}", length: int = 24) -> str:
    """An id that this API accepts, and always the same one, for an id that another API may have made."""
    if re.fullmatch(pattern, call_id, re.ASCII):
        return call_id
    from hashlib import sha256

    return sha256(call_id.encode(errors="replace")).hexdigest()[:length]


def base64(file: File) -> str:
    return b2a_base64(file.data or b"", newline=False).decode()


def file_url(file: File) -> str:
    return file.url or f"data:{file.media_type};base64,{base64(file)}"


def is_image(file: File) -> bool:
    return file.media_type.startswith("image/")


def overlaid(fields: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Objects are merged, other values replaced, and None removes a field."""
    result = {name: value for name, value in fields.items() if value is not None}
    for name, value in extra.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict) and isinstance(result.get(name), dict) and "type" not in value:
            result[name] = overlaid(result[name], value)
        else:
            result[name] = value
    return result
