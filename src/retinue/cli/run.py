"""`retinue run`."""

from pathlib import Path
from typing import Annotated

import typer

from retinue.cli import options


def run(
    target: options.Target,
    task: options.Task = None,
    model: options.ModelName = None,
    db: options.Db = options.DEFAULT_DB,
    session: options.Session = None,
    user: options.User = None,
    tenant: options.Tenant = None,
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
    invocation = Invocation(target=target, db=db, tenant=tenant, model=model, deps=dep, workspace=workspace, json=json)
    member = load_target(target)
    input = options.read_task(task)
    drive(member, [input, *files] if files else input, invocation, session_id=session, user_id=user, metadata=labels)
