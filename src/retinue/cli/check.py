"""`retinue check`."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retinue.cli import exits, options

if TYPE_CHECKING:
    from retinue.cli.invocation import Invocation
    from retinue.member import Member


def check(
    target: options.Target,
    model: options.ModelName = None,
    db: Annotated[
        str | None, typer.Option(metavar="PATH_OR_URL", help="Also list the open runs there that it could not resume.")
    ] = None,
    others: Annotated[
        list[str] | None, typer.Option("--except", metavar="NAME", help="Leave out this other root member's runs.")
    ] = None,
    dep: options.Dep = None,
    traceback: options.Traceback = False,
) -> None:
    """Validate an agent or a team, and draw its tree.

    No model and no tool is called, so it needs no key. Without --db, no MCP server is started either.
    """
    from retinue.cli.invocation import Invocation
    from retinue.cli.output import emit, say
    from retinue.cli.target import load_target
    from retinue.view.text import counted

    invocation = Invocation(target=target, db=options.existing_db(db), deps=dep) if db else None
    member = load_target(target)
    default = model or os.environ.get("RETINUE_MODEL")
    members = list(_walk(member, default))
    for name in dict.fromkeys(inherited for _, inherited in members if isinstance(inherited, str)):
        _check_model(name)
    emit("\n".join(_draw(member, "", "")))
    say(("OK", "bold green"), f": {counted(len({id(one) for one, _ in members}), 'member')}.")
    if any(inherited is None and one.kind in ("agent", "team") for one, inherited in members):
        say("To run it, give --model or set RETINUE_MODEL.")
    if invocation:
        _check_open_runs(invocation, member, others or [])


def _check_open_runs(invocation: "Invocation", member: "Member[Any]", others: list[str]) -> None:
    from retinue.cli.output import emit, say, stdout_kept_clean
    from retinue.view.text import counted, one_line

    with stdout_kept_clean(), invocation.runner(member) as runner:
        broken = [
            run for run in runner.check_open_runs(dependencies=invocation.dependencies) if run.member not in others
        ]
    for run in broken:
        tenant = f", tenant {run.tenant}" if run.tenant else ""
        emit(one_line(f"{run.run_id} ({run.status}{tenant}): {run.reason}", 2000))
    say(f"{counted(len(broken), 'open run')} could not be resumed." if broken else "Every open run can be resumed.")
    if any(run.status != "failed" for run in broken):
        raise typer.Exit(exits.FAILED)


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
