"""The `tools` of an agent file."""

import re
from typing import Any

from retinue.core.errors import suggestion
from retinue.members.files import foreign, python
from retinue.textfiles.settings import Setting, folded
from retinue.tools import workspace
from retinue.tools.ask import ask_user
from retinue.tools.base import Tool
from retinue.tools.function import as_tool
from retinue.tools.toolset import Toolset

_BUILT_IN = {name: getattr(workspace, name) for name in workspace.__all__ if name.islower()} | {"ask_user": ask_user}
_MCP_FILE = re.compile(r"(.+\.jsonc?)(?:\s*:\s*(.+))?")


def tools_of(setting: Setting) -> list[Tool | Toolset]:
    tools: list[Tool | Toolset] = []
    foreign.refuse_tools(setting.items())
    for item in setting.items():
        with item.blamed():
            tools += [tool for tool in _tools(item) if tool not in tools]
    return tools


def _tools(item: Setting) -> list[Any]:
    if python.is_reference(item):
        found = python.referent(item)
        return [_as_tool(one, item) for one in (found if isinstance(found, list | tuple) else [found])]
    if item.is_mapping:
        return [server for name, entry in item.entries().items() for server in _servers(name, entry)]
    if listed := _MCP_FILE.fullmatch(item.text()):
        from retinue.tools.mcp import load_mcp_servers

        return list(load_mcp_servers(item.file(listed[1]), only=[listed[2]] if listed[2] else None).values())
    word = folded(item.text())
    if found := [tool for name, tool in _BUILT_IN.items() if folded(name) == word]:
        return found
    if word == "none":
        return []
    hint = suggestion(item.text().lower(), _BUILT_IN)
    if re.fullmatch(r"[\w.:/]+(\s+[\w.:/]+)+", item.text()):
        hint = " Put commas between tools."
    raise item.error(f"{item.text()!r} is not a built-in tool.{hint} One of your own is written file.py:function.")


def _as_tool(found: object, item: Setting) -> Tool | Toolset:
    if isinstance(found, Tool | Toolset):
        return found
    if not callable(found) or isinstance(found, type):
        raise item.error(f"a tool must be a function, and this is a {type(found).__name__}.")
    return as_tool(found)


def _servers(name: str, entry: Setting) -> list[Any]:
    from retinue.tools.mcp import MCPServer

    if entry.is_text and _MCP_FILE.fullmatch(name):
        return _tools(entry.part(f"{name}:{entry.text()}"))
    if entry.is_flag:
        raise entry.error("tools are not switched on and off. List those that it may use: `tools: read_file, search`.")
    if not entry.is_mapping:
        raise entry.error(f"{name} is taken for an MCP server, so it needs a command or a url indented beneath it.")
    config: dict[str, Any] = {}
    for key, value in entry.entries().items():
        key = key.lower() if key.istitle() or key.isupper() else key
        if key == "timeout":
            config[key] = value.number()
        elif folded(key) in ("trusted", "requiresapproval") and value.is_flag:
            config["trusted" if folded(key) == "trusted" else "requires_approval"] = value.flag()
        elif folded(key) in ("include", "exclude", "requiresapproval"):
            config["requires_approval" if "approval" in folded(key) else key] = [item.text() for item in value.items()]
        elif not value.is_empty:
            config[key] = value.plain()
    with entry.blamed():
        return [MCPServer._from_entry(name, _placed(config), entry.path.parent.absolute())]


def _placed(config: dict[str, Any]) -> dict[str, Any]:
    """A command starts in the agent file's folder, so its paths are relative to the file like all the others."""
    return {"cwd": ".", **config} if "command" in config else config
