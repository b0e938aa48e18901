"""`retinue code`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from retinue.cli import exits, options
from retinue.cli.invocation import Invocation
from retinue.core.errors import ConfigError, suggestion

_TEAMS = ("manager", "delegator")
_MEMBER_MODEL = "RETINUE_MEMBER_MODEL"


class _WithMemberModel(Invocation):
    def command(self, verb: str, *arguments: str) -> str:
        """`resume` has no --member-model, so the choice travels in the environment."""
        return f"{_MEMBER_MODEL}={shlex.quote(os.environ[_MEMBER_MODEL])} {super().command(verb, *arguments)}"


def code(
    task: options.Task = None,
    workspace: options.Workspace = None,
    team: Annotated[
        str,
        typer.Option(
            metavar="manager|delegator", help="A manager that picks specialists, or the fixed study, code, verify."
        ),
    ] = "manager",
    model: options.ModelName = None,
    member_model: Annotated[
        str | None, typer.Option(metavar="MODEL", envvar=_MEMBER_MODEL, help="For the specialists. Default: --model.")
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.JsonEvents = False,
    copy: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Run nothing, and copy the team's agent files to a folder.")
    ] = None,
    traceback: options.Traceback = False,
) -> None:
    """Have the software team do a task in a folder.

    It ends with the diff and the verifier's verdict. The exit code is 1 if the work was rejected.
    """
    from retinue import software
    from retinue.cli.drive import drive
    from retinue.cli.output import say

    if team not in _TEAMS:
        raise ConfigError(f"There is no team named {team!r}.{suggestion(team, _TEAMS)}")
    if copy is not None:
        if task is not None:
            raise ConfigError("--copy runs nothing, so it takes no task.")
        say(f"Copied {len(software.copy(copy))} files. To use your copy:")
        say(f'  retinue run {shlex.quote(f"{copy}/teams.py:{team}")} "task"')
        return
    if member_model:
        os.environ[_MEMBER_MODEL] = member_model
    invocation = (_WithMemberModel if member_model else Invocation)(
        target=f"retinue.software:{team}", db=db, model=model, workspace=workspace, json=json
    )
    result = drive(software.team(team, member_model=member_model), options.read_task(task), invocation)
    exit_if_rejected(invocation.target, result.output)


def exit_if_rejected(target: str, output: object) -> None:
    """Work that the software team rejected is a failure, whichever command ended the run."""
    if target.startswith("retinue.software:") and getattr(output, "approved", None) is False:
        raise typer.Exit(exits.FAILED)
