"""Members written as Markdown files with YAML front matter."""

from retinue.members.files.loader import load

__all__ = ["load"]
