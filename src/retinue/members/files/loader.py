"""Builds the member that an agent file describes."""

import dataclasses
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from retinue.core.errors import ConfigError
from retinue.core.limits import Limits
from retinue.member import Member
from retinue.members.agent import Agent
from retinue.members.files import fields, foreign, options, python, toolbox
from retinue.members.files.parts import PARTS
from retinue.members.flows import Loop, Parallel, Pipeline
from retinue.members.group_chat import GroupChat
from retinue.members.handoff import Handoff
from retinue.members.team import Team
from retinue.textfiles import front_matter
from retinue.textfiles.settings import Faults, Setting, each

logger = logging.getLogger("retinue.files")

_SHARED = ("name", "description", "model", "pattern", "members", "read_only", "on_error", "limits")
_AGENT = (
    "tools",
    "input",
    "output",
    "tool_choice",
    "history",
    "corrections",
    "partial_output",
    "max_turns",
    *foreign.TOOL_KEYS,
)
_PATTERNS: dict[str, tuple[Callable[..., Member[Any]], tuple[str, ...]]] = {
    "agent": (Agent, _AGENT),
    "team": (Team, (*_AGENT, "verbatim")),
    "handoff": (Handoff, ("routes", "on_answer", "max_turns")),
    "group_chat": (GroupChat, ("speaker", "until", "max_turns")),
    "pipeline": (Pipeline, ()),
    "parallel": (Parallel, ()),
    "loop": (Loop, ("until", "max_rounds")),
}
_OWN_KEYS = (*_SHARED, *(key for _, keys in _PATTERNS.values() for key in keys if key not in foreign.KEYS), *PARTS)
_KEYS = tuple(dict.fromkeys((*_OWN_KEYS, *foreign.KEYS)))


class Loader:
    def __init__(self) -> None:
        self._loaded: dict[Path, Member[Any]] = {}
        self._open: list[Path] = []

    def load(self, path: Path) -> Member[Any]:
        real = path.resolve()
        if real not in self._loaded:
            self._open.append(real)
            try:
                self._loaded[real] = self._build(path)
            finally:
                self._open.pop()
        return self._loaded[real]

    def _build(self, path: Path) -> Member[Any]:
        faults = Faults()
        with faults.caught():
            front, body = front_matter.read(path, faults)
            entries = front.entries(_KEYS, faults=faults, advice=foreign.advice_on)
            settings = {key: setting for key, setting in entries.items() if not setting.is_empty}
            member = self._assemble(front, settings, body, faults)
        faults.check()
        assert member is not None
        return member

    def _assemble(self, front: Setting, settings: dict[str, Setting], body: str, faults: Faults) -> Member[Any] | None:
        """Goes on past each fault, to find the rest. What depends on a faulty setting is not checked."""
        name, pattern, members = front.path.stem, None, None
        with faults.caught():
            name = settings["name"].text() if "name" in settings else name
        added = {key: _part(setting, faults) for key, setting in settings.items() if key in PARTS}
        toolsets = [part for parts in added.values() for part in parts if not isinstance(part, Member)]
        others = [part for parts in added.values() for part in parts if isinstance(part, Member)]
        listed = settings["members"].items() if "members" in settings else []
        with faults.caught():
            members = [*each(self._member, listed), *others]
        with faults.caught():
            pattern = _pattern(settings.get("pattern"), bool(listed or others))
        if pattern:
            needs_an_agent = [key for key, parts in added.items() if any(part in toolsets for part in parts)]
            settings = _fitting(settings, pattern, needs_an_agent, faults)
        arguments = _arguments(settings, name, members, faults)
        known_faults = len(faults.messages)
        tools = [*toolbox.all_tools(settings, faults), *toolsets]
        if len(faults.messages) > known_faults:
            arguments.pop("tool_choice", None)
        if pattern is None or members is None:
            return None
        build, keys = _PATTERNS[pattern]
        if pattern != "agent":
            arguments["members"] = members
        if "tools" in keys:
            arguments |= {"tools": tools, "instructions": body}
            with faults.caught():
                _turns_as_limit(arguments, settings)
        elif body:
            logger.warning("%s: a %s has no instructions of its own, so no model sees its text.", front.path, pattern)
        return _construct(partial(build, name=name), arguments, front, settings, faults)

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


def _part(setting: Setting, faults: Faults) -> list[Any]:
    with faults.caught(), setting.blamed():
        return list(PARTS[setting.key](setting))
    return []


def _pattern(setting: Setting | None, has_members: bool) -> str:
    if setting is None:
        return "team" if has_members else "agent"
    pattern = setting.choice(_PATTERNS, "a pattern")
    if pattern == "agent" and has_members:
        raise setting.error("an agent has no members. Remove this line to make it a team.")
    if pattern != "agent" and not has_members:
        raise setting.error(f"a {pattern} needs members. List their files, as in `members: writer.md, editor.md`.")
    return pattern


def _fitting(settings: dict[str, Setting], pattern: str, toolsets: list[str], faults: Faults) -> dict[str, Setting]:
    """The settings that this pattern takes. `toolsets` are the keys that only an agent or a team can use."""
    fitting = {}
    for key, setting in settings.items():
        takers = [name for name, (_, keys) in _PATTERNS.items() if ("tools" if key in toolsets else key) in keys]
        if not takers or pattern in takers:
            fitting[key] = setting
        else:
            problem = f"{key} is a key of the pattern {' or '.join(takers)}, and this file's pattern is {pattern}."
            faults.add(setting.error(problem))
    return fitting


def _arguments(
    settings: dict[str, Setting], name: str, members: list[Member[Any]] | None, faults: Faults
) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for key, setting in settings.items():
        with faults.caught():
            if key in ("name", "pattern", "members", "tools", *PARTS):
                continue
            if key in ("input", "output"):
                arguments[f"{key}_type"] = fields.type_of(setting, name)
            elif key in foreign.KEYS:
                foreign.check_unused(setting)
            elif members is not None or key not in options.NAMING_MEMBERS:
                arguments[key] = options.argument(setting, [member.name for member in members or ()])
    with faults.caught():
        if "permissionMode" in settings and foreign.is_read_only(settings["permissionMode"]):
            arguments["read_only"] = True
    return arguments


def _turns_as_limit(arguments: dict[str, Any], settings: dict[str, Setting]) -> None:
    """An agent's turn is a model call."""
    if (turns := arguments.pop("max_turns", None)) is None:
        return
    limits = arguments.get("limits", Limits())
    if limits.model_calls not in (Limits().model_calls, turns):
        raise settings["max_turns"].error("max_turns and the limit on model_calls differ. Keep one of the two.")
    with settings["max_turns"].blamed():
        arguments["limits"] = dataclasses.replace(limits, model_calls=turns)


def _construct(
    build: Callable[..., Member[Any]],
    arguments: dict[str, Any],
    front: Setting,
    settings: dict[str, Setting],
    faults: Faults,
) -> Member[Any] | None:
    """A constructor stops at its first objection, so it is asked again without the argument that it names."""
    while True:
        try:
            return build(**arguments)
        except ConfigError as error:
            key = next((key for key in settings if key in str(error) and key not in ("name", "members")), "")
            faults.add(settings.get(key, front).error(str(error)))
            if key not in arguments:
                return None
            del arguments[key]
