"""The keys of an agent file that each name a ready-made toolset or member. To add a kind, add a row to `PARTS`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from retinue.engine.member import Member
from retinue.textfiles.settings import Setting, each
from retinue.tools.toolset import Toolset


def _skills(setting: Setting) -> list[Toolset]:
    from retinue.tools.skills import Skills

    folders = [folder for folder in each(_skill_folder, setting.items()) if folder]
    return [Skills(*folders)] if folders else []


def _skill_folder(item: Setting) -> Path | None:
    """A path, or as in Claude Code, the name of a skill of the file's project or plugin, or of the user's."""
    name = item.text().rpartition(":")[2]  # Claude Code writes plugin:skill
    homes = [folder.parent for folder in item.path.absolute().parents if folder.name == "agents"][:1]
    named = [home / "skills" / name for home in (item.path.parent, *homes, Path.home() / ".claude")]
    if found := next((path for path in (item.beside(item.text()), *named) if path.exists()), None):
        return found
    if not homes or "/" in name:
        raise item.error(f"there is no folder {str(item.beside(item.text()))!r}, and no skill of that name.")
    item.warn(f"the skill {name} is left out, as it is not in {homes[0] / 'skills'}.")
    return None


# A function gets the key's value. Toolsets that it gives join the agent's tools, and members join its members.
PARTS: dict[str, Callable[[Setting], Sequence[Toolset | Member[Any]]]] = {
    "skills": _skills,
}
