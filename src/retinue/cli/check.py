"""`retinue check`."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from retinue.cli import options

if TYPE_CHECKING:
    from retinue.member import Member


def check(target: options.Target, model: options.ModelName = None, traceback: options.Traceback = False) -> None:
    """Validate an agent or a team, and draw its tree.

    No model is called and no MCP server is started, so it needs no key.
    """
    from retinue.cli.output import emit, say
    from retinue.cli.target import load_target
    from retinue.view.text import counted

    member = load_target(target)
    default = model or os.environ.get("RETINUE_MODEL")
    members = list(_walk(member, default))
    for name in dict.fromkeys(inherited for _, inherited in members if isinstance(inherited, str)):
        _check_model(name)
    emit("\n".join(_draw(member, "", "")))
    say(("OK", "bold green"), f": {counted(len({id(one) for one, _ in members}), 'member')}.")
    if any(inherited is None and one.kind in ("agent", "team") for one, inherited in members):
        say("To run it, give --model or set RETINUE_MODEL.")


def _check_model(name: str) -> None:
    from retinue.models.resolve import resolve_model

    resolve_model(name)


def _walk(member: "Member[Any]", inherited: object) -> Iterator[tuple["Member[Any]", object]]:
    """Each member with the model that it would run on."""
    model = member.model or inherited
    yield member, model
    for child in member.members:
        yield from _walk(child, model)


def _draw(member: "Member[Any]", branch: str, trunk: str) -> Iterator[str]:
    from retinue.view.text import one_line

    model = getattr(member.model, "name", member.model)
    facts = [member.kind.replace("_", " "), one_line(model or ""), "read-only" * member.read_only]
    description = f": {one_line(member.description, 100)}" if member.description else ""
    yield f"{branch}{one_line(member.name)} ({', '.join(filter(None, facts))}){description}"
    tools = [getattr(tool, "name", type(tool).__name__) for tool in getattr(member, "tools", ())]
    for label, names in (
        ("tools", tools),
        ("input", _fields(member.input_type)),
        ("output", _fields(member.output_type)),
    ):
        if names:
            yield f"{trunk}{'│' if member.members else ' '}   {label}: {one_line(', '.join(names), 1000)}"
    for position, child in enumerate(member.members, 1):
        last = position == len(member.members)
        yield from _draw(child, trunk + ("└── " if last else "├── "), trunk + ("    " if last else "│   "))


def _fields(kind: Any) -> list[str]:
    if fields := getattr(kind, "model_fields", None):
        return [field.alias or name for name, field in fields.items()]
    if fields := getattr(kind, "__dataclass_fields__", None):
        return list(fields)
    return [] if kind in (None, str) else [kind.__name__ if isinstance(kind, type) else str(kind)]
