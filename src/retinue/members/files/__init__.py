"""Members written as Markdown files with YAML front matter."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retinue.core.errors import ConfigError

if TYPE_CHECKING:
    from retinue.member import Member

__all__ = ["load"]


def load(path: str | os.PathLike[str]) -> "Member[Any]":
    """The member that a Markdown agent file describes. A mistake in it is a ConfigError with the file and the line."""
    from retinue.members.files.loader import Loader  # YAML and pydantic would slow a Python target's start

    file = Path(os.path.expanduser(path))
    if file.is_dir():
        inside = ", ".join(sorted(other.name for other in file.glob("*.md"))) or "it has none"
        raise ConfigError(f"{file} is a folder. Name one of its agent files ({inside}).")
    if file.suffix.lower() in (".yaml", ".yml", ".json", ".toml", ".py"):
        raise ConfigError(f"{file} is not an agent file, which is Markdown with its settings between two lines of ---.")
    return Loader().load(file)
