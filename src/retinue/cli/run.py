"""`retinue run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retinue.cli import options
from retinue.core.errors import ConfigError

if TYPE_CHECKING:
    from retinue.engine.member import Member


def run(
    target: options.Target,
    task: options.Task = None,
    model: options.ModelName = None,
    db: options.Db = options.DEFAULT_DB,
    session: options.Session = None,
    user: options.User = None,
    metadata: options.Metadata = None,
    dep: options.Dep = None,
    workspace: options.Workspace = None,
    attach: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="An image or a PDF to send with the task. Repeatable.")
    ] = None,
    json: options.JsonEvents = False,
    traceback: options.Traceback = False,
) -> None:
    """Run an agent or a team on one task.

    Progress goes to stderr and the answer to stdout.
    """
    from retinue.cli.drive import Invocation, drive
    from retinue.cli.target import load_target
    from retinue.core.files import File

    labels = options.read_pairs(metadata, "--metadata")
    files = [File.from_path(path) for path in attach or ()]
    member = load_target(target)
    input = as_input(member, options.read_task(task))
    if files and not isinstance(input, str):
        raise ConfigError(f"{member.name} takes typed input, so nothing can be attached to it.")
    invocation = Invocation(target=target, db=db, model=model, deps=dep, workspace=workspace, json=json)
    drive(member, [input, *files] if files else input, invocation, session_id=session, user_id=user, metadata=labels)


def as_input(member: "Member[Any]", text: str) -> object:
    """Text, or for a member with an `input_type`, the value that it spells in JSON."""
    from retinue.core.jsonio import loads
    from retinue.core.values import explain, validate

    if member.input_type in (None, str):
        return text
    try:
        data = loads(text)
    except ValueError:
        data = text
    try:
        return validate(data, member.input_type)
    except ValueError as error:
        name = getattr(member.input_type, "__name__", member.input_type)
        raise ConfigError(f"{member.name} takes {name} as JSON. {explain(error)}") from None
