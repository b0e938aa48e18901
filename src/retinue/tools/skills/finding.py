"""Finds the skills in folders, and reads their front matter."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from retinue.core.errors import ConfigError
from retinue.textfiles import front_matter
from retinue.textfiles.settings import Faults, Setting, folded

logger = logging.getLogger("retinue.skills")

MAX_NAME = 64
MAX_DESCRIPTION = 1024
MAX_LISTED = 200
MAX_FOLDERS = 10_000
_NOT_SEARCHED = (".git", ".venv", "node_modules", "__pycache__")


@dataclass(frozen=True, kw_only=True)
class Skill:
    name: str
    description: str  # empty if the model is not to be told of the skill
    body: str
    source: Path
    folder: Path | None  # a real path. A micro-agent is one file, and has none.
    files: tuple[str, ...]
    triggers: tuple[str, ...]  # in lower case

    @property
    def is_always_on(self) -> bool:
        return self.folder is None and not self.triggers


def find_skills(places: Sequence[Path], *, max_skills: int, max_bytes: int) -> dict[str, Skill]:
    """By name. One that cannot be read is left out with a warning, and so is a later one with the same name."""
    skills: dict[str, Skill] = {}
    for place in places:
        if not place.exists():
            raise ConfigError(f"Skills: there is no folder {str(place)!r}.")
        found = [skill for file in _candidates(place) if (skill := _read_or_warn(file, place, max_bytes))]
        if not found:
            logger.warning("%s holds no skill. A skill is a folder with a SKILL.md in it.", place)
        for skill in found:
            if (first := skills.setdefault(skill.name, skill)).source != skill.source:
                logger.warning("%s is left out, as %s is also named %r.", skill.source, first.source, skill.name)
    if len(skills) > max_skills:
        raise ConfigError(
            f"Skills: found {len(skills):,} skills. Name fewer folders, or raise max_skills={max_skills}."
        )
    return skills


def _is_manifest(name: str) -> bool:
    return name.lower() == "skill.md"


def _candidates(place: Path) -> Iterator[Path]:
    """Each SKILL.md, and the Markdown files that are in no skill's folder."""
    if place.is_file():
        yield place
    for count, (folder, folders, files) in enumerate(os.walk(place, followlinks=True)):
        if count == MAX_FOLDERS:
            raise ConfigError(f"Skills: {place} has over {MAX_FOLDERS:,} folders. Name the one that holds the skills.")
        manifests = sorted(filter(_is_manifest, files))[:1]
        # Installers link skills' folders into place. No other link is followed.
        if manifests or (count and os.path.islink(folder)):
            folders.clear()
            yield from (Path(folder, name) for name in manifests)
        else:
            folders[:] = sorted(name for name in folders if name not in _NOT_SEARCHED)
            pages = (name for name in sorted(files) if name.lower().endswith(".md") and name.lower() != "readme.md")
            yield from (Path(folder, name) for name in pages)


def _read_or_warn(file: Path, place: Path, max_bytes: int) -> Skill | None:
    faults, skill = Faults(), None
    with faults.caught():
        if file != place and not Path(os.path.realpath(file)).is_relative_to(file.parent.resolve()):
            raise ConfigError(f"{file} is a link that leads out of its folder.")
        if not file.is_file() or file.stat().st_size > max_bytes:
            raise ConfigError(f"{file} is not a file of at most max_bytes={max_bytes:,}.")
        skill = _read(file, faults, is_named=file == place)
    if faults.messages:
        logger.warning("A skill is left out. %s", " ".join(faults.messages))
        return None
    return skill


def _read(file: Path, faults: Faults, *, is_named: bool) -> Skill | None:
    front, body = front_matter.read(file, faults)
    settings = {folded(key): setting for key, setting in front.entries().items() if not setting.is_empty}
    folder = file.parent.resolve() if _is_manifest(file.name) else None
    if not (folder or is_named or _is_micro_agent(file, settings)):
        return None
    name = settings["name"].text() if "name" in settings else file.absolute().parent.name if folder else file.stem
    if not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise settings.get("name", front).error(f"a name is one line of at most {MAX_NAME} characters.")
    description = " ".join(settings["description"].text().split()) if "description" in settings else ""
    if len(description) > MAX_DESCRIPTION:
        settings["description"].warn(f"only the first {MAX_DESCRIPTION:,} characters of the description are used.")
    triggers = [item.text() for item in settings["triggers"].items()] if "triggers" in settings else []
    by_command = "disablemodelinvocation" in settings and settings["disablemodelinvocation"].flag()
    if by_command or "inputs" in settings or _type(settings) == "task":
        triggers.append(f"/{name}")
    if folder and not description and not triggers:
        raise front.error("it has no description, by which the model would know when to use it.")
    if "mcptools" in settings:
        settings["mcptools"].warn("a skill brings no tools, so mcp_tools has no effect. Give them to the agent.")
    return Skill(
        name=name,
        description="" if by_command else description[:MAX_DESCRIPTION],
        body=body,
        source=file.resolve(),
        folder=folder,
        files=tuple(islice(_files(folder), MAX_LISTED)) if folder else (),
        triggers=tuple(trigger.casefold() for trigger in triggers if trigger),
    )


def _type(settings: dict[str, Setting]) -> str:
    return settings["type"].text().lower() if "type" in settings and settings["type"].is_text else ""


def _is_micro_agent(file: Path, settings: dict[str, Setting]) -> bool:
    """Other Markdown, such as a changelog, must not end up in every request."""
    in_their_folder = not {"microagents", ".openhands"}.isdisjoint(file.absolute().parts)
    return in_their_folder or "triggers" in settings or _type(settings) in ("repo", "knowledge", "task")


def _files(root: Path) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_SEARCHED)
        paths = (Path(folder, name).relative_to(root).as_posix() for name in sorted(files) if not name.startswith("."))
        yield from (path for path in paths if not _is_manifest(path))
