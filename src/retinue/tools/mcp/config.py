"""Reads the `mcpServers` JSON of Claude, Cursor, VS Code and their kin into MCPServer's arguments."""

import difflib
import io
import json
import logging
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from retinue.core.errors import ConfigError
from retinue.textfiles.decoding import read_text

_OPTIONS = ("command", "args", "env", "cwd", "url", "headers", "oauth", "timeout", "max_result_bytes")
_POLICIES = ("include", "exclude", "prefix", "requires_approval", "approvers", "trusted", "per_user")
_FEATURES = ("resources", "prompts", "instructions", "elicitation")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_ALIASES = {
    "serverUrl": "url",
    "httpUrl": "url",
    "includeTools": "include",
    "tools": "include",
    "excludeTools": "exclude",
    "disabledTools": "exclude",
    "requiresApproval": "requires_approval",
    "perUser": "per_user",
    "maxResultBytes": "max_result_bytes",
}
_OTHER_KEYS = ("type", "transport", "transportType", "disabled", "enabled", "envFile", "trust", "auth")
_TRANSPORTS = ("stdio", "local", "http", "streamablehttp", "sse", "remote")
_LONGEST_SECONDS = 3600  # apps that count in seconds stop here, so a greater timeout is in milliseconds

_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([^{}:]+)(?::-([^{}]*))?\}")


def read_entries(source: str | os.PathLike[str] | Mapping[str, Any]) -> tuple[Mapping[str, Any], Path]:
    """The servers' entries by name, and the folder that `${workspaceFolder}` stands for."""
    if isinstance(source, Mapping):
        return _entries(source), Path.cwd()
    if not isinstance(source, str | os.PathLike) or os.fspath(source).lstrip().startswith("{"):
        raise ConfigError("load_mcp_servers takes the path of a JSON file, or a dict.")
    path = Path(os.path.expanduser(source)).absolute()
    folder = path.parent.parent if path.parent.name in (".vscode", ".cursor", ".gemini", ".roo") else path.parent
    import jsonc  # type: ignore[import-untyped]

    text = read_text(path)
    try:
        return _entries(jsonc.loads(text, object_pairs_hook=_without_repeats)), folder
    except json.JSONDecodeError as error:
        problem = f"{_place(error, text)} is not valid JSON ({error.msg})."
    except ConfigError as error:
        problem = str(error)
    raise ConfigError(f"{path}: {problem}")  # outside the handler: the JSON error holds the file's text


def _place(error: json.JSONDecodeError, text: str) -> str:
    """The error counts lines in a copy that has no comments, so find the same words in the file."""
    words = re.split(r"(?<=.)[,/]|\n", error.doc[error.pos : error.pos + 40])[0]
    position = text.find(words, error.pos) if words else len(text)
    found = json.JSONDecodeError(error.msg, text, error.pos if position < 0 else position)
    return f"line {found.lineno}, column {found.colno}"


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ConfigError(f"{key!r} is given twice, with different values. Remove or rename one.")
        found[key] = value
    return found


def _entries(document: object) -> Mapping[str, Any]:
    if isinstance(document, Mapping):
        if isinstance(document.get("mcp"), Mapping) and "servers" in document["mcp"]:
            document = document["mcp"]
        for key in ("mcpServers", "servers", "mcp_servers"):
            if key in document:
                if isinstance(document[key], Mapping):
                    return dict(document[key])
                raise ConfigError(f"{key!r} must map each server's name to its settings.")
        places = {"command", "url", "serverUrl", "httpUrl"}
        if all(isinstance(entry, Mapping) and places & entry.keys() for entry in document.values()):
            return document
    raise ConfigError('No MCP servers are listed. Expected {"mcpServers": {"name": {"command": ...}}}.')


def is_enabled(entry: object) -> bool:
    return not isinstance(entry, Mapping) or (_flag(entry, "enabled", True) and not _flag(entry, "disabled", False))


def _flag(entry: Mapping[str, Any], key: str, default: bool) -> bool:
    value = entry.get(key)
    if value is None:
        return default
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise ConfigError(f"{key} must be true or false.")
    return str(value).lower() in ("true", "1")


def read_options(entry: object, folder: Path) -> dict[str, Any]:
    """One entry as MCPServer's keyword arguments."""
    if not isinstance(entry, Mapping):
        raise ConfigError('Its settings must be a mapping, such as {"command": "npx", "args": [...]}.')
    _check_keys(entry)
    options = with_own_keys(entry)
    options = {key: expand_variables(value, folder) for key, value in options.items() if key in _OPTIONS + _POLICIES}
    # Other apps use these names for lists and text, which are theirs to read.
    options |= {key: _FLAGS[word] for key in _FEATURES if (word := str(entry.get(key)).lower()) in _FLAGS}
    for key in options.keys() & {"oauth", "per_user"}:
        options[key] = _FLAGS.get(str(options[key]).lower(), options[key])
    if str(options.get("max_result_bytes")).isdecimal():
        options["max_result_bytes"] = int(options["max_result_bytes"])
    if isinstance(oauth := options.get("oauth"), Mapping) and "clientId" in oauth and "issuer" not in oauth:
        logging.getLogger("retinue.mcp").warning("An MCP server's oauth is not used: its clientId needs an issuer.")
        del options["oauth"]
    if entry.get("envFile") and isinstance(env := options.get("env", {}), Mapping):
        options["env"] = {**_read_env_file(folder / expand_variables(str(entry["envFile"]), folder)), **env}
    if isinstance(command := options.get("command"), str) and not options.get("args"):
        options["command"] = command = _split(command)
    if isinstance(command, list) and command and not options.get("args"):
        options["command"], *options["args"] = command
    if isinstance(cwd := options.get("cwd"), str) and cwd:
        options["cwd"] = folder / os.path.expanduser(cwd)
    if re.fullmatch(r"\d+(\.\d+)?", timeout := str(options.get("timeout"))):
        options["timeout"] = float(timeout) / (1000 if float(timeout) > _LONGEST_SECONDS else 1)
    if options.get("url") and not options.get("command"):
        options.pop("env", None)  # Cursor allows it beside a url, where it does nothing
    return options


def with_own_keys(entry: Mapping[str, Any]) -> dict[str, Any]:
    """With MCPServer's names in place of other apps'."""
    return {_ALIASES.get(key) or str(key): value for key, value in entry.items() if value is not None}


def _check_keys(entry: Mapping[str, Any]) -> None:
    # Other apps' settings are ignored, but a misspelt `requires_approval` must not be.
    known = [*_OPTIONS, *_POLICIES, *_ALIASES, *_OTHER_KEYS]
    for key in entry:
        if key not in known and (close := difflib.get_close_matches(str(key).lower(), known, n=1, cutoff=0.8)):
            raise ConfigError(f"{key!r} is not a setting. Did you mean {close[0]!r}?")
    transport = entry.get("type") or entry.get("transport") or entry.get("transportType") or "stdio"
    if re.sub(r"[-_]", "", str(transport).lower()) not in _TRANSPORTS:
        raise ConfigError("Its type must be 'stdio', 'http' or 'sse'.")


def _split(command: str) -> list[str]:
    """Cursor takes a whole command line as the command."""
    if os.path.exists(os.path.expanduser(command)) or "\\" in command:
        return [command]
    try:
        return shlex.split(command) or [command]
    except ValueError:
        raise ConfigError("Its command has a quote that is not closed.") from None


def expand_variables(value: Any, folder: Path) -> Any:
    if isinstance(value, str):
        return _VARIABLE.sub(lambda found: _variable(*found.groups(), folder=folder), value)
    if isinstance(value, Mapping):
        return {key: expand_variables(item, folder) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [expand_variables(item, folder) for item in value]
    return value


def _variable(*reference: Any, folder: Path) -> str:
    source, name, default = reference
    if source == "input":
        raise ConfigError(f"Only VS Code can prompt for ${{input:{name}}}. Write ${{env:NAME}}, and set NAME.")
    built_in = {
        "workspaceFolder": str(folder),
        "workspaceFolderBasename": folder.name,
        "userHome": os.path.expanduser("~"),
        "pathSeparator": os.sep,
        "/": os.sep,
    }
    if source is None and name in built_in:
        return built_in[name]
    if default is not None:
        return os.environ.get(name) or str(default)
    if name not in os.environ:
        raise ConfigError(f"The environment variable {name} is not set. Set it, or write ${{{name}:-default}}.")
    return os.environ[name]


def _read_env_file(path: Path) -> dict[str, str]:
    import dotenv.parser

    text = read_text(path)
    # dotenv would skip such a line, and the server would start without its key.
    for line in dotenv.parser.parse_stream(io.StringIO(text, newline=None)):
        if line.error or (line.key and line.value is None and not line.key.isidentifier()):
            blank = line.original.string.removesuffix(line.original.string.lstrip()).count("\n")
            raise ConfigError(f"{path}: line {line.original.line + blank} is not NAME=value, or a quote is not closed.")
    values = dotenv.dotenv_values(stream=io.StringIO(text, newline=None))
    return {name: value for name, value in values.items() if value is not None}
