import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command_line.terminal import Terminal


class Folder:
    """A user's folder, with teams.py in it."""

    def __init__(self, path, exits):
        self.path = path
        self.exits = exits
        kept = {name: value for name, value in os.environ.items() if name in ("HOME", "LANG", "TMPDIR")}
        self.env = {**kept, "PATH": f"{Path(sys.executable).parent}:{os.defpath}", "TERM": "xterm-256color"}
        shutil.copy(Path(__file__).with_name("teams.py"), path)

    def sh(self, line, *, code=0, stdin="", **env):
        options = {"cwd": self.path, "env": self.env | env, "capture_output": True, "encoding": "utf-8"}
        done = subprocess.run(["bash", "-c", f"{line}; exit $?"], input=stdin, timeout=90, **options)
        assert done.returncode == code, done.stderr
        return done

    def terminal(self, line, **size):
        return self.exits.enter_context(contextlib.closing(Terminal(line, self.path, self.env, **size)))

    def effects(self):
        ledger = self.path / "ledger"
        return ledger.read_text().splitlines() if ledger.exists() else []


@pytest.fixture
def folder(tmp_path):
    with contextlib.ExitStack() as exits:
        yield Folder(tmp_path, exits)
