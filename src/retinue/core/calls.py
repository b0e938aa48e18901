"""Mends a tool call whose meaning is plain, before it is stored, so that the history holds the mended call."""

from msgspec.structs import replace

from retinue.core.jsonio import loads
from retinue.core.messages import ToolCall
from retinue.core.sizes import is_deeper

_TOO_DEEP = "The arguments are nested more than "


def mended(call: ToolCall, max_depth: int) -> ToolCall:
    """Arguments that are nested too deeply to be stored and read again are dropped, and `malformed` says so."""
    if "<|" in call.name:  # as in search<|channel|>commentary, where a server has left gpt-oss's markup in
        call = replace(call, name=call.name.partition("<|")[0].strip().removeprefix("functions.") or call.name)
    try:
        if call.malformed is not None and (arguments := _decoded(call.malformed)) is not None:
            call = replace(call, arguments=arguments, malformed=None)
        if not is_deeper(call.arguments, max_depth):
            return call
    except RecursionError:
        pass
    return replace(call, arguments={}, malformed=f"{_TOO_DEEP}{max_depth} levels deep, the limit of argument_depth.")


def _decoded(text: str) -> dict[str, object] | None:
    """The object in JSON text that was encoded more than once."""
    value = text
    try:
        while isinstance(value, str):
            value = loads(value)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def explain_malformed(text: str) -> str:
    """What to tell the model about a call whose `malformed` is this text."""
    problem = text if text.startswith(_TOO_DEEP) else "The arguments were not a JSON object."
    return f"{problem} Send the call again."
