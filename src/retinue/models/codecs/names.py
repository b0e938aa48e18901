"""Tool and parameter names that a provider refuses: replaced in a request, and put back in its reply."""

import re
import zlib
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import replace

from retinue.core.messages import Message, ModelRequest, ModelResponse, ToolCall, ToolSpec
from retinue.models.codecs.parameters import portable


class NameRules(Struct, frozen=True, cache_hash=True):
    """The patterns that a tool's name, and the names of its top-level parameters, must fit."""

    tool: str
    parameter: str


USUAL_NAMES = NameRules(r"[\w-]{1,64}", r"(?s).*")
CLAUDE_NAMES = NameRules(r"[\w-]{1,64}", r"[\w.-]{1,64}")
GEMINI_NAMES = NameRules(r"[A-Za-z_][\w-]{0,63}", r"[A-Za-z_]\w{0,63}")


class _Alias(Struct, frozen=True):
    """A tool as it is sent, and the sent name of each parameter that has one."""

    tool: ToolSpec
    parameters: dict[str, str]


@lru_cache(maxsize=1024)
def safe_name(name: str, rules: NameRules = USUAL_NAMES) -> str:
    """A name that fits, always the same one. The checksum keeps `a.b` apart from `a/b` and from a real `a_b`."""
    if re.fullmatch(rules.tool, name, re.ASCII):
        return name
    return f"{_plain(name)[:57]}_{zlib.crc32(name.encode(errors='replace')) & 0xFFFFFF:06x}"


def with_sent_names(request: ModelRequest, rules: NameRules) -> ModelRequest:
    """The request as the provider should see it. It is the same object if every name fits."""
    if not (aliases := _aliases(request, rules)):
        return request
    choice = aliases.get(request.tool_choice or "")
    return replace(
        request,
        tools=tuple(aliases[tool.name].tool if tool.name in aliases else tool for tool in request.tools),
        tool_choice=choice.tool.name if choice else request.tool_choice,
        messages=[_sent_message(message, aliases, rules) for message in request.messages],
    )


def with_real_names(response: ModelResponse, request: ModelRequest, rules: NameRules) -> ModelResponse:
    real = {
        alias.tool.name: (name, {sent: parameter for parameter, sent in alias.parameters.items()})
        for name, alias in _aliases(request, rules).items()
    }
    calls = [_renamed(call, *real[call.name]) if call.name in real else call for call in response.tool_calls]
    return replace(response, tool_calls=calls)


def _aliases(request: ModelRequest, rules: NameRules) -> dict[str, _Alias]:
    found: dict[str, Any] = {}
    for tool in request.tools:
        if (alias := tool._wire.get(rules)) is None:
            alias = tool._wire[rules] = _alias(tool, rules) or False
        if alias:
            found[tool.name] = alias
    return found


def _alias(tool: ToolSpec, rules: NameRules) -> _Alias | None:
    schema = portable(tool.parameters)  # which brings the parameters of every branch to the top
    properties = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
    names: dict[str, str] = {}
    for name in properties:
        if not re.fullmatch(rules.parameter, name, re.ASCII):
            sent = stem = _plain(name)[:58]
            count = 1
            while sent in properties or sent in names.values():
                sent = f"{stem}_{(count := count + 1)}"
            names[name] = sent
    if not names and safe_name(tool.name, rules) == tool.name:
        return None
    if names:
        schema["properties"] = {
            names.get(name, name): _labelled(form, name) if name in names else form for name, form in properties.items()
        }
        schema = _with_moved_references(schema, names)
        if isinstance(schema.get("required"), list):
            schema["required"] = [names.get(name, name) for name in schema["required"]]
    return _Alias(ToolSpec(safe_name(tool.name, rules), tool.description, schema), names)


def _with_moved_references(node: Any, names: dict[str, str]) -> Any:
    """Some generators describe a repeated type once, and refer to that parameter from the others."""
    if isinstance(node, list):
        return [_with_moved_references(item, names) for item in node]
    if not isinstance(node, dict):
        return node
    result = {key: _with_moved_references(value, names) for key, value in node.items()}
    if isinstance(reference := node.get("$ref"), str) and (found := re.match(r"#/properties/([^/]+)(.*)", reference)):
        name = unquote(found[1]).replace("~1", "/").replace("~0", "~")
        result["$ref"] = f"#/properties/{names.get(name, found[1])}{found[2]}"
    return result


def _plain(name: str) -> str:
    plain = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "name"
    return f"_{plain}" if plain[0].isdigit() else plain


def _labelled(form: Any, name: str) -> dict[str, Any]:
    """The real name may be all that says what the parameter means, and descriptions may refer to it."""
    form = form if isinstance(form, dict) else {}
    return {**form, "description": f"{form.get('description') or ''} (Stands for {name})".lstrip()}


def _sent_message(message: Message, aliases: dict[str, _Alias], rules: NameRules) -> Message:
    if not message.tool_calls:  # a codec gives a result's tool its `safe_name` by itself
        return message
    used = [aliases.get(call.name) for call in message.tool_calls]
    if not any(used):
        return message
    # The copy is kept, as its encoding is kept on it.
    kept: tuple[object, Message] | None = message._wire.get(rules)
    if kept is None or kept[0] != used:
        calls = tuple(
            _renamed(call, alias.tool.name, alias.parameters) if alias else call
            for call, alias in zip(message.tool_calls, used, strict=True)
        )
        kept = message._wire[rules] = used, replace(message, tool_calls=calls)
    return kept[1]


def _renamed(call: ToolCall, name: str, parameters: dict[str, str]) -> ToolCall:
    return replace(call, name=name, arguments={parameters.get(key, key): v for key, v in call.arguments.items()})
