"""Builds the member that an agent file describes."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from retinue.core.errors import ConfigError
from retinue.engine.member import Member
from retinue.members.agent import Agent
from retinue.members.files import fields, foreign, options, python, toolbox
from retinue.members.flows import Loop, Parallel, Pipeline
from retinue.members.group_chat import GroupChat
from retinue.members.handoff import Handoff
from retinue.members.team import Team
from retinue.textfiles import front_matter
from retinue.textfiles.settings import Setting

logger = logging.getLogger("retinue.files")

_SHARED = ("name", "description", "model", "pattern", "members", "read_only", "on_error", "limits")
_AGENT = ("tools", "input", "output", "tool_choice", "history", "corrections")
_PATTERNS: dict[str, tuple[Callable[..., Member[Any]], tuple[str, ...]]] = {
    "agent": (Agent, _AGENT),
    "team": (Team, (*_AGENT, "verbatim")),
    "handoff": (Handoff, ("routes", "on_answer", "max_turns")),
    "group_chat": (GroupChat, ("speaker", "until", "max_turns")),
    "pipeline": (Pipeline, ()),
    "parallel": (Parallel, ()),
    "loop": (Loop, ("until", "max_rounds")),
}
_KEYS = tuple(dict.fromkeys((*_SHARED, *(key for _, keys in _PATTERNS.values() for key in keys))))


class Loader:
    def __init__(self) -> None:
        self._loaded: dict[Path, Member[Any]] = {}
        self._open: list[Path] = []

    def load(self, path: Path) -> Member[Any]:
        real = path.resolve()
        if real not in self._loaded:
            self._open.append(real)
            self._loaded[real] = self._build(path)
            self._open.pop()
        return self._loaded[real]

    def _build(self, path: Path) -> Member[Any]:
        front, body = front_matter.read(path)
        foreign.refuse_keys(front, _KEYS)
        settings = {key: setting for key, setting in front.entries(_KEYS).items() if not setting.is_empty}
        pattern = _pattern(settings)
        build, keys = _PATTERNS[pattern]
        for key, setting in settings.items():
            if key not in (*_SHARED, *keys):
                takers = " or ".join(name for name, (_, theirs) in _PATTERNS.items() if key in theirs)
                problem = f"{key} is a key of the pattern {takers}, and this file's pattern is {pattern}."
                raise setting.error(f"{problem} {foreign.advice_on(key)}".rstrip())
        name = settings.pop("name").text() if "name" in settings else path.stem
        members = [self._member(item) for item in settings.pop("members").items()] if "members" in settings else []
        arguments: dict[str, Any] = {} if pattern == "agent" else {"members": members}
        for key, setting in settings.items():
            if key == "tools":
                arguments[key] = toolbox.tools_of(setting)
            elif key in ("input", "output"):
                arguments[f"{key}_type"] = fields.type_of(setting, name)
            else:
                arguments[key] = options.argument(setting, [member.name for member in members])
        if body and "tools" in keys:
            arguments["instructions"] = body
        elif body:
            logger.warning("%s: a %s has no instructions of its own, so no model sees the file's text.", path, pattern)
        try:
            return build(name=name, **arguments)
        except ConfigError as error:
            culprit = next((setting for key, setting in settings.items() if key in str(error)), front)
            raise culprit.error(str(error)) from error

    def _member(self, item: Setting) -> Member[Any]:
        if python.is_reference(item):
            found = python.referent(item)
            if not isinstance(found, Member):
                raise item.error(f"a member must be an agent, team or workflow, and this is a {type(found).__name__}.")
            return found
        path = item.file(item.text(), ".md")
        if (real := path.resolve()) in self._open:
            circle = " > ".join(file.name for file in (*self._open[self._open.index(real) :], real))
            raise item.error(
                f"the members form a cycle: {circle}. Remove {item.text()} here. "
                "For agents that pass work back and forth, list them in a file with `pattern: handoff`."
            )
        return self.load(path)


def _pattern(settings: dict[str, Setting]) -> str:
    has_members = "members" in settings and bool(settings["members"].items())
    if (setting := settings.pop("pattern", None)) is None:
        return "team" if has_members else "agent"
    pattern = setting.choice(_PATTERNS, "a pattern")
    if pattern == "agent" and has_members:
        raise setting.error("an agent has no members. Remove this line to make it a team.")
    if pattern != "agent" and not has_members:
        raise setting.error(f"a {pattern} needs members. List their files, as in `members: writer.md, editor.md`.")
    return pattern
