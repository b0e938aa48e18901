"""The MCP servers of an agent file: described in place, or named as Claude Code and OpenHands name them."""

from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from retinue.textfiles.settings import Setting, each, folded
from retinue.tools.toolset import Toolset


def described(name: str, entry: Setting) -> Toolset:
    with entry.blamed():
        return _server(name, _config(name, entry), entry.path.parent.absolute())


def _server(name: str, config: Mapping[str, Any], folder: Path) -> Toolset:
    from retinue.tools.mcp import MCPServer

    # A command starts in its file's folder, so its paths are relative to the file like all the others.
    return MCPServer._from_entry(name, {"cwd": ".", **config} if "command" in config else config, folder)


def _config(name: str, entry: Setting) -> dict[str, Any]:
    if not entry.is_mapping:
        raise entry.error(f"{name} is taken for an MCP server, so it needs a command or a url indented beneath it.")
    config: dict[str, Any] = {}
    for key, value in entry.entries().items():
        key = key.lower() if key.istitle() or key.isupper() else key
        if key == "timeout":
            config[key] = value.number()
        elif folded(key) in ("trusted", "requiresapproval") and value.is_flag:
            config["trusted" if folded(key) == "trusted" else "requires_approval"] = value.flag()
        elif folded(key) in ("include", "exclude", "requiresapproval", "approvers"):
            config["requires_approval" if "approval" in folded(key) else key] = [item.text() for item in value.items()]
        elif not value.is_empty:
            config[key] = value.plain()
    return config


def of_openhands(setting: Setting) -> list[Toolset]:
    """`mcp_tools` has a list of servers for each transport."""

    def server(item: Setting) -> Toolset:
        config: dict[str, Any] = {"url": item.text()} if item.is_text else _config(item.key, item)
        if key := config.pop("api_key", None):
            config["headers"] = {"Authorization": f"Bearer {key}"}
        with item.blamed():
            return _server(config.pop("name", item.key), config, item.path.parent.absolute())

    lists = setting.entries(("stdio_servers", "sse_servers", "shttp_servers")).values()
    return each(server, [item for servers in lists for item in servers.items()])


def of_claude_code(declared: Setting | None, listed: Sequence[Setting] | None, denied: Sequence[str]) -> list[Toolset]:
    """The servers under `mcpServers`, or if the file has `tools`, only the `mcp__server__tool` names `listed` there."""
    places = dict(_declared(declared)) if declared else {}
    wanted: dict[str, list[str]] = {name: ["*"] for name in places} if listed is None else {}
    for item in listed or ():
        name, tool = _parts(item.text())
        wanted.setdefault(name, []).append(tool)
        places.setdefault(name, item)
    for name in places.keys() - wanted.keys():
        places[name].warn(f"the MCP server {name} is left out, as `tools` does not list mcp__{name}.")

    def server(name: str) -> Toolset | None:
        exclude = [tool for pattern, tool in map(_parts, denied) if fnmatchcase(name, pattern)]
        with (place := places[name]).blamed():
            if "*" in exclude or (found := _find(name, place)) is None:
                return None
            config, folder = found
            return _server(name, _narrowed(config, wanted[name], exclude) | {"prefix": f"mcp__{name}__"}, folder)

    return [found for found in each(server, wanted) if found]


def _declared(setting: Setting) -> Iterator[tuple[str, Setting]]:
    for item in setting.items():
        yield from item.entries().items() if item.is_mapping else [(item.text(), item)]


def _parts(name: str) -> tuple[str, str]:
    server, _, tool = name.removeprefix("mcp__").partition("__")
    return server, tool or "*"


def _find(name: str, place: Setting) -> tuple[Mapping[str, Any], Path] | None:
    """A server's settings, from beneath its name or from the .mcp.json of the file's project or plugin."""
    if place.is_mapping:
        return _config(name, place), place.path.parent.absolute()
    home = next((folder.parent for folder in place.path.absolute().parents if folder.name == "agents"), None)
    file = home and (home.parent if home.name == ".claude" else home) / ".mcp.json"
    if file and file.is_file():
        from retinue.tools.mcp.config import is_enabled, read_entries

        entries, folder = read_entries(file)
        if isinstance(entry := entries.get(name), Mapping) and is_enabled(entry):
            return entry, folder
    place.warn(f"the MCP server {name} is left out, as neither this file nor a .mcp.json describes it.")
    return None


def _narrowed(config: Mapping[str, Any], include: list[str], exclude: list[str]) -> dict[str, Any]:
    """With the agent file's filters on top of the server's own."""
    from retinue.tools.mcp.config import with_own_keys

    config = with_own_keys(config)
    if "*" not in include:
        allowed = config.get("include", ["*"])
        config["include"] = [tool for tool in include if any(fnmatchcase(tool, pattern) for pattern in allowed)]
    return {**config, "exclude": [*config.get("exclude", ()), *exclude]}
