"""A tool's result that is known beforehand, so that the tool need not run."""

from typing import Any

from msgspec import Struct

from retinue.core.events import ToolStatus
from retinue.core.failures import Failure
from retinue.core.files import File


class RecordedCall(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a call of `tool` gave, or with `step` what a function that `ctx.step` ran gave.

    One with `arguments` answers one call with just those. One without answers every call of its tool.
    """

    tool: str
    arguments: dict[str, Any] | None = None
    result: Any = None
    member: str | None = None  # who made it. Among calls that are otherwise alike, each member gets its own first.
    status: ToolStatus = "ok"
    files: tuple[File, ...] = ()
    approved: bool = False  # a person approved it, so nobody is asked again
    changed_arguments: dict[str, Any] | None = None  # by that person
    raised: Failure | None = None
    step: str | None = None  # the hash of a step's arguments, which are not stored
    shape: Any = None  # the classes in a step's result, or the attributes of what it raised
    writes: list[list[Any]] = []  # to `ctx.state` and `ctx.scratch`
