"""A ready-made team that changes a workspace. `manager` and `delegator` are members, and give a `Report`."""

import os
import shutil
from pathlib import Path

from retinue.core.errors import ConfigError, suggestion
from retinue.member import Member
from retinue.models.base import Model
from retinue.software.agents import teams
from retinue.software.agents.teams import Report

__all__ = ["Report", "copy", "delegator", "manager", "team"]

_MEMBER_MODEL = "RETINUE_MEMBER_MODEL"
_KINDS = ("manager", "delegator")


def team(kind: str = "manager", *, member_model: str | Model | None = None, rounds: int = 3) -> Member[Report]:
    """The manager or the delegator. `rounds` bounds the delegator's attempts.

    The specialists run on `member_model`, else on $RETINUE_MEMBER_MODEL, else on their leader's model.
    """
    if kind not in _KINDS:
        raise ConfigError(f"There is no software team named {kind!r}.{suggestion(kind, _KINDS)}")
    if type(rounds) is not int or rounds < 1:
        raise ConfigError(f"rounds must be a whole number, 1 or more, not {rounds!r}.")
    leader = teams.TEAM
    if model := member_model or os.environ.get(_MEMBER_MODEL):
        leader = leader.replace(members=[member.replace(model=model) for member in leader.members])
    return teams.managed(leader) if kind == "manager" else teams.delegated(leader, rounds)


def copy(folder: str | os.PathLike[str]) -> list[Path]:
    """Put the team's files in a folder, to be changed at will. Nothing is overwritten."""
    workflows = Path(teams.__file__)
    copies = {file: Path(folder, file.name) for file in (*sorted(workflows.parent.glob("*.md")), workflows)}
    if taken := [str(target) for target in copies.values() if os.path.lexists(target)]:
        raise ConfigError(f"Nothing was copied, as {taken[0]} exists. Name another folder.")
    try:
        os.makedirs(folder, exist_ok=True)
        return [shutil.copyfile(file, target) for file, target in copies.items()]
    except OSError as error:
        raise ConfigError(f"Cannot copy the team to {os.fspath(folder)}: {error.strerror}.") from error


manager = team("manager")
delegator = team("delegator")
