"""The keys, models and tool names of Claude Code's agent files and OpenHands' micro-agents.

What has no counterpart here is left out with a warning. An agent may so get less than its file lists, but never more.
"""

import os
import re
from collections.abc import Iterator

from retinue.textfiles.settings import Setting, folded

# These label a file, or say when another product would load it.
_LABELS = (
    *("color", "argument-hint", "version", "author", "license", "category", "tags", "metadata"),
    *("type", "agent", "triggers", "inputs", "task_type"),
)
_UNSUPPORTED = {
    "background": "",
    "effort": "Set it on a model object, and name that with `model: file.py:name`.",
    "initialPrompt": "",
    "isolation": "The agent works in the workspace itself.",
    "hooks": "The tools that a PreToolUse hook would guard are left out.",
}
TOOL_KEYS = ("allowed-tools", "disallowedTools", "mcpServers", "mcp_tools")
KEYS = (*_LABELS, *_UNSUPPORTED, *TOOL_KEYS, "permissionMode")

_IN_A_MODEL = "Set it on a model object, and name that with `model: file.py:name`."
_ADVICE = {
    "mode": "Remove this line.",
    "permission": "List what the agent may use under `tools`. `read_only: true` forbids all changes.",
    **dict.fromkeys(("temperature", "topp", "maxtokens"), _IN_A_MODEL),
    **dict.fromkeys(("instructions", "prompt", "systemprompt"), "Put the instructions below the second line of ---."),
    **dict.fromkeys(("steps", "maxsteps"), "To bound an agent, write `limits: {model_calls: 20}`."),
    "handoffs": "List the agents as `members` of a file with `pattern: handoff`.",
}
_PATTERNS = ("handoff", "groupchat", "pipeline", "parallel", "loop")
_MODES = ("default", "manual", "acceptEdits", "auto", "dontAsk", "bypassPermissions", "delegate", "plan")
_MODELS = {
    "haiku": "claude-haiku-5-5",
    "sonnet": "claude-sonnet-5-6",
    "opus": "claude-opus-5-6",
    "opusplan": "claude-opus-5-6",
    "fable": "claude-fable-5-2",
}
TOOLS = {
    "Read": "read_file",
    "Write": "write_file",
    "Edit": "edit_file",
    "MultiEdit": "edit_file",
    "Bash": "shell",
    "Grep": "search",
    "Glob": "list_files",
    "LS": "list_files",
    "AskUserQuestion": "ask_user",
}
_OTHER_TOOLS = re.compile(
    r"\*|(Web|Task|Team|Todo|Notebook|Cron|Enter|Exit|Kill)[A-Z]\w*|\w+McpResources?(Tool)?"
    r"|Agent|Task|Skill|SendMessage|SlashCommand|BashOutput|LSP|Monitor|PowerShell|ToolSearch"
)


def advice_on(key: str) -> str:
    """For a key that is refused. The nearest key by spelling would mislead: `mode` is not a slip for `model`."""
    return _ADVICE.get(folded(key), "")


def check_unused(setting: Setting) -> None:
    """Some of these keys could also be a slip for one of ours, which must not pass in silence."""
    if setting.key == "inputs" and not all(item.is_mapping and "name" in item.entries() for item in setting.items()):
        raise setting.error("'inputs' is not a key of the front matter. Did you mean 'input'?")
    if setting.key == "type" and folded(setting.text()) in _PATTERNS:
        raise setting.error(f"write `pattern: {setting.text()}`.")
    if setting.key in _UNSUPPORTED:
        setting.warn(f"{setting.key} has no effect here. {_UNSUPPORTED[setting.key]}".rstrip())


def is_read_only(permission_mode: Setting) -> bool:
    mode = permission_mode.choice(_MODES)
    if mode in ("default", "manual"):
        permission_mode.warn("file changes and sandboxed commands run without asking here.")
    return mode == "plan"


def is_claude_model(text: str) -> bool:
    return text.lower().removesuffix("[1m]") in _MODELS or re.fullmatch(r"claude-[\w.-]+(\[1m])?", text) is not None


def claude_model(setting: Setting) -> str:
    """What `sonnet` or `claude-sonnet-4-5` stands for: "provider:model", or "inherit"."""
    name = setting.text().lower().removesuffix("[1m]")
    variable = f"RETINUE_MODEL_{name.upper()}"
    if name in _MODELS and os.environ.get(variable):
        return os.environ[variable]
    if os.environ.get("ANTHROPIC_API_KEY"):
        return f"anthropic:{_MODELS.get(name, name)}"
    other = f" {variable} can name another." if name in _MODELS else ""
    setting.warn(f"{name} needs ANTHROPIC_API_KEY, so this agent runs on its leader's or the run's model.{other}")
    return "inherit"


def own_name(tool: str) -> str:
    """The built-in tool that does the same job, or else the name itself."""
    return next((ours for theirs, ours in TOOLS.items() if folded(theirs) == folded(tool)), tool)


def unscoped(tool: str) -> str:
    """`Bash(git diff:*)` is a part of `Bash`."""
    return re.sub(r"\s*\(.*\)$", "", tool)


def is_claude_tool(tool: str) -> bool:
    name = unscoped(tool)
    return name in TOOLS or name.startswith("mcp__") or _OTHER_TOOLS.fullmatch(name) is not None


def guarded_tools(hooks: Setting) -> Iterator[str]:
    """The tools whose calls these hooks could refuse."""
    for event, rules in hooks.entries().items():
        for rule in rules.items() if event in ("PreToolUse", "PermissionRequest") else ():
            matcher = rule.entries().get("matcher")
            pattern = "" if matcher is None or matcher.text() == "*" else matcher.text().replace(",", "|")
            try:
                guard = re.compile("|".join(unscoped(part.strip()) for part in pattern.split("|")))
            except re.error:
                guard = re.compile("")
            yield from (name for name in TOOLS if guard.search(name))
            if "mcp" in pattern or guard.search("mcp__server__tool"):
                yield "mcp__*"
