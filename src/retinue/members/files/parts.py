"""The keys of an agent file that each name a ready-made toolset or member. To add a kind, add a row to `PARTS`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from retinue.member import Member
from retinue.members.files import retrieval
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


def _api(item: Setting) -> Toolset:
    """A document's path, or a mapping of `document` and the other options."""
    from retinue.tools.mcp.config import expand_variables
    from retinue.tools.openapi import OpenAPI

    def names(setting: Setting) -> list[str]:
        return [name.text() for name in setting.items()]

    readers: dict[str, Callable[[Setting], Any]] = {
        "document": lambda setting: setting.beside(setting.text()),
        "base_url": lambda setting: expand_variables(setting.text(), item.path.parent),
        "headers": lambda setting: expand_variables(setting.plain(), item.path.parent),
        "include": names,
        "exclude": names,
        "prefix": Setting.text,
        "requires_approval": lambda setting: setting.flag() if setting.is_flag else names(setting),
        "approvers": names,
        "timeout": Setting.number,
        "max_result_bytes": Setting.whole_number,
    }
    options = item.options(readers) if item.is_mapping else {"document": item.beside(item.text())}
    if "document" not in options:
        raise item.error("openapi needs `document:`, the path of an OpenAPI document.")
    with item.blamed():
        return OpenAPI(**options)


def _remote_agent(item: Setting) -> Member[Any]:
    from retinue.members.remote.agent import RemoteAgent
    from retinue.tools.mcp.config import expand_variables

    readers: dict[str, Callable[[Setting], Any]] = {
        "name": Setting.text,
        "url": lambda setting: expand_variables(setting.text(), item.path.parent),
        "description": Setting.text,
        "headers": lambda setting: expand_variables(setting.plain(), item.path.parent),
        "read_only": Setting.flag,
        "timeout": Setting.number,
        "max_result_bytes": Setting.whole_number,
    }
    options = item.options(readers) if item.is_mapping else {}
    if not {"name", "url"} <= options.keys():
        raise item.error("a remote agent needs `name:` and `url:`.")
    with item.blamed():
        return RemoteAgent(**options)


# A function gets the key's value. Toolsets that it gives join the agent's tools, and members join its members.
PARTS: dict[str, Callable[[Setting], Sequence[Toolset | Member[Any]]]] = {
    "knowledge": retrieval.knowledge,
    "memory": retrieval.memory,
    "openapi": lambda setting: each(_api, setting.items()),
    "remote_agents": lambda setting: each(_remote_agent, setting.items()),
    "skills": _skills,
    "tool_search": retrieval.tool_search,
}
