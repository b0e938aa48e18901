"""The Skills toolset: a catalogue in the instructions, `read_skill`, and triggers."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from retinue.core.context import Context
from retinue.core.errors import ConfigError, ToolError, suggestion
from retinue.core.files import File, viewable_type
from retinue.core.hooks import Hooks
from retinue.core.limits import is_number
from retinue.core.messages import ModelRequest
from retinue.tools.base import Tool
from retinue.tools.function import tool
from retinue.tools.skills.finding import Skill, find_skills
from retinue.tools.toolset import Toolset
from retinue.tools.workspace import disk
from retinue.tools.workspace.commands import show_skills_to_shell
from retinue.tools.workspace.text import decode, lines_of, page_of, shown

_CATALOGUE = "You have these skills. When one fits the task, call read_skill with its name first, and follow it."


class Skills(Toolset):
    """The Agent Skills and OpenHands micro-agents in these folders. Put it in an agent's `tools`.

    The agent is told each skill's name and description, and reads the rest with `read_skill`. A micro-agent joins the
    instructions once the user has said one of its triggers. The folders are searched once, when this object is made.
    `max_bytes` bounds each file.
    """

    def __init__(self, *folders: str | os.PathLike[str], max_skills: int = 500, max_bytes: int = 2**20) -> None:
        if not folders or not all(isinstance(folder, str | os.PathLike) and os.fspath(folder) for folder in folders):
            raise ConfigError('Skills takes the paths of one or more folders, as in Skills("skills", "~/more").')
        if not (is_number(max_skills, least=1) and is_number(max_bytes, least=1)):
            raise ConfigError("Skills: max_skills and max_bytes take whole numbers above 0.")
        places = [Path(os.path.expanduser(folder)) for folder in folders]
        self._skills = find_skills(places, max_skills=max_skills, max_bytes=max_bytes)
        self._max_bytes = max_bytes
        skills = self._skills.values()
        listed = [f"- {one.name}: {one.description}" for one in skills if one.description and not one.is_always_on]
        always = [one.body for one in skills if one.is_always_on and one.body]
        self._instructions = "\n\n".join(always + ["\n".join([_CATALOGUE, *listed])] * bool(listed))
        self._tools = [self._reader()] if listed or any(one.files for one in skills) else []
        self._with_scripts = [str(one.folder) for one in skills if _has_scripts(one)]
        self._triggered = [one for one in skills if one.triggers]
        self.hooks = [Hooks(before_model=self._add_triggered)] if self._triggered else []

    def __repr__(self) -> str:
        return f"<Skills: {', '.join(self._skills)}>"

    async def tools(self, ctx: Context) -> Sequence[Tool]:
        if self._with_scripts:
            show_skills_to_shell(ctx, self._with_scripts)
        return self._tools

    async def instructions(self, ctx: Context) -> str:
        return self._instructions

    def _add_triggered(self, ctx: Context, request: ModelRequest) -> None:
        said = "\n".join(message.text for message in request.messages if message.role == "user").casefold()
        found = [
            f"The skill {skill.name} applies to this conversation:\n\n{_whole(skill)}"
            for skill in self._triggered
            if any(_is_said(trigger, said) for trigger in skill.triggers)
        ]
        request.instructions = "\n\n".join(filter(None, [request.instructions, *found]))

    def _reader(self) -> Tool:
        @tool(read_only=True, idempotent=True)
        def read_skill(name: str, file: str | None = None, start_line: int = 1) -> str | File:
            """Read a skill's instructions, or one of the files that they name."""
            if (skill := self._skills.get(name.strip())) is None:
                known = [one.name for one in self._skills.values() if one.description]
                raise ToolError(f"There is no skill named {name!r}.{suggestion(name, known)}")
            content = _read_file(skill, file, self._max_bytes) if file else _whole(skill)
            if isinstance(content, File):
                return content
            lines = lines_of(content) or ["[It is empty.]"]
            if start_line > len(lines):
                raise ToolError(f"It has {len(lines):,} lines.")
            return page_of(lines, max(start_line, 1))

        return read_skill


def _is_said(trigger: str, text: str) -> bool:
    """It must begin a word: "git" is in "GitHub", but not in "digit". Scripts without spaces match anywhere."""
    start = "(?<![a-z0-9])" if trigger[0].isascii() else ""
    return trigger in text and re.search(start + re.escape(trigger), text) is not None


def _has_scripts(skill: Skill) -> bool:
    return any(not file.lower().endswith(".md") for file in skill.files)


def _whole(skill: Skill) -> str:
    if not skill.files:
        return skill.body
    place = f" If you have a shell, its commands find them in {skill.folder}." * _has_scripts(skill)
    return f"{skill.body}\n\n[Its files, for read_skill: {', '.join(map(shown, skill.files))}.{place}]"


def _read_file(skill: Skill, file: str, max_bytes: int) -> str | File:
    if skill.folder is None:
        raise ToolError(f"{skill.name} has no files. Leave `file` out.")
    try:
        real = Path(os.path.realpath(skill.folder / file.replace("\\", "/")))
    except (ValueError, OSError):
        raise ToolError(f"{file!r} is not a valid path.") from None
    if not real.is_relative_to(skill.folder):
        raise ToolError(f"{file} is outside the skill's folder. Give a path relative to that folder.")
    path = real.relative_to(skill.folder)
    if any(part.startswith(".") for part in path.parts):
        raise ToolError(f"{file} is a hidden file, which is no part of the skill.")
    with disk.explained(file):
        try:
            data, size = disk.read(skill.folder, path.as_posix() or ".", max_bytes)
        except FileNotFoundError:
            raise ToolError(f"{skill.name} has no file {file}.{suggestion(file, skill.files)}") from None
    if size > max_bytes:
        raise ToolError(f"{file} has {size:,} bytes, and the most that can be read is {max_bytes:,}.")
    if media_type := viewable_type(data):
        return File(media_type=media_type, data=data, name=path.name)
    text = decode(data)
    return text.plain if text else f"[{file} is a binary file of {size:,} bytes, and is not shown.]"
