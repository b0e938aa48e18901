"""The `tools` of an agent file, and the other products' keys that add to them or take from them."""

import re
from collections.abc import Mapping
from typing import Any

from retinue.core.errors import suggestion
from retinue.members.files import foreign, python, servers
from retinue.textfiles.settings import Faults, Setting, each, folded
from retinue.tools import workspace
from retinue.tools.ask import ask_user
from retinue.tools.base import Tool
from retinue.tools.function import as_tool
from retinue.tools.provider_tools import CodeExecution, WebSearch
from retinue.tools.toolset import Toolset

_BUILT_IN = {name: getattr(workspace, name) for name in workspace.__all__ if name.islower()} | {"ask_user": ask_user}
_AT_PROVIDER = {tool.name: tool for tool in (WebSearch(), CodeExecution())}
_MCP_FILE = re.compile(r"(.+\.jsonc?)(?:\s*:\s*(.+))?")


def all_tools(settings: Mapping[str, Setting], faults: Faults) -> list[Tool | Toolset]:
    """What a file's keys allow, less what they deny."""
    listing = settings.get("tools") or settings.get("allowed-tools")
    tools: list[Tool | Toolset] = []
    denied: list[str] = []
    with faults.caught():
        tools += tools_of(listing) if listing else []
    with faults.caught():
        tools += servers.of_openhands(settings["mcp_tools"]) if "mcp_tools" in settings else []
    with faults.caught():
        if disallowed := settings.get("disallowedTools"):
            denied += each(lambda item: _denied(item, tools), disallowed.items())
    with faults.caught():
        denied += foreign.guarded_tools(settings["hooks"]) if "hooks" in settings else []
    if denied and "tool_search" in settings:
        faults.add(settings["tool_search"].error("tools under tool_search cannot be denied. List only those allowed."))
    withheld = {folded(foreign.own_name(name)) for name in denied}
    tools = [tool for tool in tools if folded(getattr(tool, "name", "")) not in withheld]
    with faults.caught():
        remote = [item for item in listing.items() if _is_remote(item)] if listing else None
        denied = [name for name in denied if name.startswith("mcp__")]
        tools += servers.of_claude_code(settings.get("mcpServers"), remote, denied)
    return tools


def _is_remote(item: Setting) -> bool:
    return item.is_text and item.text().startswith("mcp__")


def _denied(item: Setting, tools: list[Tool | Toolset]) -> str:
    name = foreign.unscoped(item.text())
    names = [*_BUILT_IN, *_AT_PROVIDER, *(tool.name for tool in tools if isinstance(tool, Tool))]
    if name.startswith("mcp__") and any(isinstance(tool, Toolset) and tool not in _BUILT_IN.values() for tool in tools):
        raise item.error("to keep back a tool of a server that is under `tools`, give that server an `exclude`.")
    if name == "*" or not (foreign.is_claude_tool(name) or folded(foreign.own_name(name)) in map(folded, names)):
        raise item.error(f"{name!r} is not a tool.{suggestion(name, [*foreign.TOOLS, *names])}")
    if name != item.text() and name in foreign.TOOLS:
        item.warn(f"a tool cannot be denied in part, so all of {name} is left out.")
    return name


def tools_of(setting: Setting) -> list[Tool | Toolset]:
    """The tools in a list. A Claude Code tool that has no counterpart is left out."""
    items = setting.items()
    from_claude = any(item.is_text and foreign.is_claude_tool(item.text()) for item in items)
    missing = [item for item in items if from_claude and _has_no_counterpart(item)]
    if names := [item.text() for item in missing if not _is_remote(item)]:
        setting.warn(f"there is no tool here for {', '.join(names)}, so the agent goes without.")
    found = each(_tools, [item for item in items if item not in missing])
    return list({id(tool): tool for tools in found for tool in tools}.values())


def _has_no_counterpart(item: Setting) -> bool:
    if not item.is_text or _built_in(item.text()):
        return False
    # Claude Code gains tools often, and their names are always capitalised.
    return foreign.is_claude_tool(item.text()) or re.fullmatch(r"[A-Z][A-Za-z]+", item.text()) is not None


def _built_in(word: str) -> list[Any]:
    return [tool for name, tool in _BUILT_IN.items() if folded(name) == folded(foreign.own_name(word))]


def _tools(item: Setting) -> list[Any]:
    if python.is_reference(item):
        found = python.referent(item)
        with item.blamed():
            return [_as_tool(one, item) for one in (found if isinstance(found, list | tuple) else [found])]
    if item.is_text and item.text().lower() in _AT_PROVIDER:
        return [_AT_PROVIDER[item.text().lower()]]
    if item.is_mapping:
        return [server for found in each(_servers, item.entries().values()) for server in found]
    if listed := _MCP_FILE.fullmatch(item.text()):
        from retinue.tools.mcp import load_mcp_servers

        with item.blamed():
            return list(load_mcp_servers(item.file(listed[1]), only=[listed[2]] if listed[2] else None).values())
    if (found := _built_in(item.text())) or folded(item.text()) == "none":
        return found
    hint = suggestion(item.text().lower(), [*_BUILT_IN, *_AT_PROVIDER])
    if re.fullmatch(r"[\w.:/]+(\s+[\w.:/]+)+", item.text()):
        hint = " Put commas between tools."
    raise item.error(f"{item.text()!r} is not a built-in tool.{hint} One of your own is written file.py:function.")


def _as_tool(found: object, item: Setting) -> Tool | Toolset:
    if isinstance(found, Tool | Toolset):
        return found
    if not callable(found) or isinstance(found, type):
        raise item.error(f"a tool must be a function, and this is a {type(found).__name__}.")
    return as_tool(found)


def _servers(entry: Setting) -> list[Any]:
    if entry.is_text and _MCP_FILE.fullmatch(entry.key):
        return _tools(entry.part(f"{entry.key}:{entry.text()}"))
    if entry.key == "web_search" and entry.is_mapping and "allowed_domains" in entry.entries():
        with entry.blamed():
            return [WebSearch(**entry.options({"allowed_domains": lambda given: [d.text() for d in given.items()]}))]
    if entry.is_flag:
        raise entry.error("tools are not switched on and off. List those that it may use: `tools: read_file, search`.")
    return [servers.described(entry.key, entry)]
