"""The options that `@tool` and `Tool.from_schema` share."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, TypedDict

from retinue.core.context import Context
from retinue.core.durations import Duration, as_seconds
from retinue.core.errors import ConfigError, suggestion
from retinue.core.limits import is_number

Approval = Callable[[Context, dict[str, Any]], bool | Awaitable[bool]]


class CallOptions(TypedDict, total=False):
    """How a tool's calls are run. Each is also a field of `Tool`."""

    requires_approval: bool | Callable[..., bool | Awaitable[bool]]
    approvers: Collection[str]
    idempotent: bool
    read_only: bool
    sequential: bool
    timeout: float | None
    expires: Duration | None
    previous_names: Collection[str]


class ToolOptions(CallOptions, total=False):
    name: str
    description: str


def check_option_names(owner: str, options: Mapping[str, Any]) -> None:
    for option in options.keys() - ToolOptions.__annotations__.keys():
        raise ConfigError(f"{owner} has no option {option!r}.{suggestion(option, ToolOptions.__annotations__)}")
    if not (isinstance(options.get("name") or "", str) and isinstance(options.get("description") or "", str)):
        raise ConfigError(f"{owner}'s name= and description= take text.")


def tool_fields(
    name: str, options: Mapping[str, Any], parameters: Collection[str], absent: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The options, checked, as fields of `Tool`. `absent` is what a predicate gets for an argument that is left out."""
    fields = {key: value for key, value in options.items() if key in CallOptions.__annotations__}
    if (timeout := fields.get("timeout")) is not None and not (is_number(timeout, whole=False) and timeout > 0):
        raise ConfigError(f"The tool {name!r} has timeout={timeout!r}. Give a number of seconds above 0.")
    fields["approvers"] = as_approvers(
        f"The tool {name!r}", fields.get("approvers"), fields.get("requires_approval", True)
    )
    rule = fields.get("requires_approval", bool(fields["approvers"]))
    fields["requires_approval"] = _predicate(name, rule, parameters, absent or {}) if callable(rule) else bool(rule)
    if fields.get("expires") is not None:
        fields["expires"] = as_seconds(fields["expires"], f"The tool {name!r}: expires=")
        if not fields["requires_approval"]:
            raise ConfigError(
                f"The tool {name!r} has expires=, which is for approvals. Give it requires_approval=True."
            )
    fields["previous_names"] = as_previous_names(f"The tool {name!r}", fields.get("previous_names"))
    return fields


def as_previous_names(owner: str, names: Any) -> tuple[str, ...]:
    is_list = isinstance(names, Collection) and not isinstance(names, str | Mapping)
    if names is not None and not (is_list and all(isinstance(name, str) and name for name in names)):
        raise ConfigError(f'{owner} has previous_names={names!r:.80}. Give a list of names, such as ["old_name"].')
    return tuple(names or ())


def as_approvers(owner: str, roles: Any, requires_approval: object) -> tuple[str, ...]:
    is_list = isinstance(roles, Collection) and not isinstance(roles, str | Mapping)
    if roles is not None and not (is_list and all(isinstance(role, str) and role for role in roles)):
        raise ConfigError(f'{owner} has approvers={roles!r:.80}. Give a list of roles, such as ["manager"].')
    if roles and not requires_approval:
        raise ConfigError(f"{owner} has approvers, but its requires_approval is off. Turn that on, or drop them.")
    return tuple(dict.fromkeys(roles or ()))


def _predicate(name: str, predicate: Callable[..., Any], names: Collection[str], absent: Mapping[str, Any]) -> Approval:
    parameters = inspect.signature(predicate).parameters.values()
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
    wanted = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    required = [p.name for p in parameters if p.name in wanted and p.default is p.empty]
    known = [*names, "ctx", "arguments", "args"]
    for key in required:
        if key not in known:
            raise ConfigError(
                f"The approval predicate of {name!r} takes {key!r}, which the tool does not have."
                f"{suggestion(key, known[:-1])}"
            )
    defaults = {key: absent[key] for key in required if key in absent}

    def decide(ctx: Context, arguments: dict[str, Any]) -> Any:
        # A model's undeclared argument named `ctx` or `arguments` must not stand in for the real one.
        own = {"ctx": ctx, "arguments": arguments, "args": arguments}
        offered = {**defaults, **arguments, **{key: value for key, value in own.items() if key not in names}}
        return predicate(**{**(arguments if takes_all else {}), **{k: offered[k] for k in wanted if k in offered}})

    return decide
