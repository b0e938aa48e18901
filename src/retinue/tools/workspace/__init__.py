"""Tools that read, change and run things in one folder, which is the dependency "workspace"."""

from retinue.tools.workspace.changes import diff
from retinue.tools.workspace.commands import shell
from retinue.tools.workspace.editing import edit_file, write_file
from retinue.tools.workspace.options import Workspace
from retinue.tools.workspace.reading import list_files, read_file, search

__all__ = ["Workspace", "diff", "edit_file", "list_files", "read_file", "search", "shell", "write_file"]
