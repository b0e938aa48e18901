"""What to write in place of the keys and tools of other products' agent files."""

from collections.abc import Collection

from retinue.textfiles.settings import Setting, folded

_IN_TOOLS = "List what the agent may use under `tools`; it gets nothing else."
_IN_A_MODEL = "Set it on a model object, and name that with `model: file.py:name`."
_KEYS = {
    **dict.fromkeys(("color", "mode", "argumenthint"), "Remove this line."),
    **dict.fromkeys(("allowedtools", "disallowedtools"), _IN_TOOLS),
    **dict.fromkeys(("permission", "permissionmode"), f"{_IN_TOOLS} `read_only: true` forbids all changes."),
    **dict.fromkeys(("temperature", "topp", "maxtokens"), _IN_A_MODEL),
    **dict.fromkeys(("instructions", "prompt", "systemprompt"), "Put the instructions below the second line of ---."),
    **dict.fromkeys(("maxturns", "steps", "maxsteps"), "To bound an agent, write `limits: {model_calls: 20}`."),
    "mcpservers": "List the servers under `tools`.",
    "handoffs": "List the agents as `members` of a file with `pattern: handoff`.",
}
_TOOLS = {
    "read": "read_file",
    "write": "write_file",
    "edit": "edit_file",
    "multiedit": "edit_file",
    "bash": "shell",
    "grep": "search",
    "glob": "list_files",
    "ls": "list_files",
    "askuserquestion": "ask_user",
}


def advice_on(key: str) -> str:
    return _KEYS.get(folded(key), "")


def refuse_keys(front: Setting, known: Collection[str]) -> None:
    """The nearest key by spelling would mislead: `mode` is not a slip for `model`."""
    for key, setting in front.entries().items():
        if (advice := advice_on(key)) and folded(key) not in map(folded, known):
            raise setting.error(f"{key!r} is not a key of the front matter. {advice}")


def refuse_tools(items: list[Setting]) -> None:
    """Names them all at once, so that the line is mended in one go."""
    names = {item.text(): item for item in items if item.is_text and folded(item.text()) in _TOOLS}
    if names:
        name, item = next(iter(names.items()))
        changes = ", ".join(f"{_TOOLS[folded(name)]} for {name}" for name in names)
        raise item.error(f"{name!r} is not a built-in tool. Write {changes}.")
