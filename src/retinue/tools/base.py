"""What the engine needs from a tool."""

import re
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from retinue.core.context import Context
from retinue.core.messages import ToolSpec

MAX_NAME = 64

Approval = Callable[[Context, dict[str, Any]], bool | Awaitable[bool]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Tool:
    """A function that a model can call. `@tool` makes one; its fields, apart from `name`, are not public."""

    spec: ToolSpec
    # Checks the model's arguments and returns what `invoke` takes. Raises ToolError to have them corrected.
    parse: Callable[[dict[str, Any]], dict[str, Any]] = field(default=dict, repr=False)
    # A coroutine function runs on the event loop, and any other in a thread. It returns a JSON-able value, a File,
    # or a list of texts and Files.
    invoke: Callable[[Context, dict[str, Any]], Any] = field(repr=False)
    requires_approval: bool | Approval = False  # a predicate gets the parsed arguments
    idempotent: bool = False
    read_only: bool = False
    sequential: bool = False
    timeout: float | None = None
    # It has no effect of its own and only calls `ctx`, so it is resumed and is never in doubt.
    delegates: bool = field(default=False, repr=False)
    function: Callable[..., Any] | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return self.spec.name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the decorated function directly, as in a unit test."""
        if self.function is None:
            raise TypeError(f"The tool {self.name!r} can only be called by a model.")
        return self.function(*args, **kwargs)


def safe_name(text: str) -> str:
    """A tool name that every provider accepts. Text that cannot be spelled in one is stood for by a checksum."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_")
    if text.isascii() and 0 < len(name) <= MAX_NAME:
        return name
    checksum = f"{zlib.crc32(text.encode(errors='surrogatepass')):08x}"
    return f"{name[: MAX_NAME - 9] or 'tool'}_{checksum}"
