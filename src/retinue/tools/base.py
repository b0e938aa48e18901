"""What the engine needs from a tool."""

import inspect
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

from retinue.core.context import Context
from retinue.core.errors import ConfigError
from retinue.core.messages import ToolSpec
from retinue.core.objects import Unstorable
from retinue.core.values import to_json
from retinue.tools.arguments import schema_parser
from retinue.tools.options import Approval as Approval
from retinue.tools.options import CallOptions, check_option_names, tool_fields

MAX_NAME = 64


@dataclass(frozen=True, kw_only=True, eq=False)
class Tool:
    """A function that a model can call. `@tool` and `Tool.from_schema` make one. Its fields are not public."""

    spec: ToolSpec
    # Checks the model's arguments and returns what `invoke` takes. Raises ToolError to have them corrected.
    parse: Callable[[dict[str, Any]], dict[str, Any]] = field(default=dict, repr=False)
    # A coroutine function runs on the event loop, and any other in a thread. It returns a JSON-able value, a File,
    # or a list of texts and Files.
    invoke: Callable[[Context, dict[str, Any]], Any] = field(repr=False)
    requires_approval: bool | Approval = False  # a predicate gets the parsed arguments
    approvers: tuple[str, ...] = ()
    expires: float | None = None  # seconds after which an approval that nobody gives is denied
    previous_names: tuple[str, ...] = ()
    idempotent: bool = False
    read_only: bool = False
    sequential: bool = False
    timeout: float | None = None
    # It has no effect of its own and only calls `ctx`, so it is resumed and is never in doubt.
    delegates: bool = field(default=False, repr=False)
    # The member that a call of it runs. `invoke` then only gives that member's input.
    member: Any = field(default=None, repr=False)
    function: Callable[..., Any] | None = field(default=None, repr=False)
    # Set on a method that has no object yet. Given the object, or None, and its class, it makes the usable tool.
    bind: Callable[[Any, Any], "Tool | None"] | None = field(default=None, repr=False)

    @classmethod
    def from_schema(
        cls,
        *,
        name: str,
        description: str = "",
        parameters: Mapping[str, Any],
        function: Callable[[Context, dict[str, Any]], Any],
        **options: Unpack[CallOptions],
    ) -> "Tool":
        """Make a tool from the JSON Schema of an object. The other options are those of `@tool`.

        `function(ctx, arguments)` is sync or async. It is called only with arguments that fit the schema; the model is
        told to correct any others.
        """
        check_option_names("Tool.from_schema", {"name": name, "description": description, **options})
        if not name:
            raise ConfigError("Tool.from_schema needs a name.")
        name = safe_name(name)
        _check_function(name, function)
        schema = _object_schema(name, parameters)
        parse = schema_parser(name, schema)
        absent = {
            key: form.get("default") if type(form) is dict else None for key, form in schema["properties"].items()
        }
        return cls(
            spec=ToolSpec(name, description or "", schema),
            parse=parse,
            invoke=function,
            **tool_fields(name, options, absent, absent),
        )

    def __get__(self, instance: object, owner: type | None = None) -> "Tool":
        return (self.bind and self.bind(instance, owner)) or self

    @property
    def name(self) -> str:
        """The name by which a model calls it."""
        return self.spec.name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the decorated function directly, as in a unit test."""
        if self.function is None:
            raise TypeError(f"The tool {self.name!r} can only be called by a model.")
        return self.function(*args, **kwargs)


def _check_function(name: str, function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        raise ConfigError(f"The function of the tool {name!r} must take (ctx, arguments).") from None
    except ValueError:  # written in C, with no signature to check
        return
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f"The tool {name!r} yields, but must return its result. Report progress with ctx.emit.")


def _object_schema(name: str, parameters: object) -> dict[str, Any]:
    if not isinstance(parameters, Mapping) or parameters.get("type", "object") != "object":
        raise ConfigError(
            f"The parameters of the tool {name!r} must be the JSON Schema of an object, such as "
            '{"type": "object", "properties": {"query": {"type": "string"}}}.'
        )
    try:
        return {"type": "object", "properties": {}, **to_json(parameters)}
    except Unstorable as error:
        raise ConfigError(f"The parameters of the tool {name!r} are not JSON: {error}.") from None


def safe_name(text: str) -> str:
    """A tool name that every provider accepts. Text that cannot be spelled in one is stood for by a checksum."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_")
    if text.isascii() and 0 < len(name) <= MAX_NAME:
        return name
    checksum = f"{zlib.crc32(text.encode(errors='surrogatepass')):08x}"
    return f"{name[: MAX_NAME - 9] or 'tool'}_{checksum}"
