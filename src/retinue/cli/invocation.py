"""What a command was given, and the command line that carries on from it."""

import contextlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from retinue.cli.options import DB_VARIABLE, DEFAULT_DB, keep_out_of_git, read_dependencies

if TYPE_CHECKING:
    from retinue.core.callers import Caller
    from retinue.engine.runner import Runner
    from retinue.member import Member


def _current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.curdir


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """The options as they were typed. `target` must load the same member in another process.

    Make it before the target is loaded: paths are from `folder`, and the user's code may change the current one.
    """

    target: str
    db: str = DEFAULT_DB
    tenant: str | None = None
    by: "Caller | None" = None  # who answers
    model: str | None = None
    deps: Sequence[str] | None = None
    workspace: Path | None = None
    json: bool = False
    folder: str = field(default_factory=_current_folder)

    @cached_property
    def dependencies(self) -> dict[str, object]:
        return read_dependencies(self.deps, self.workspace and Path(self.folder, self.workspace))

    def runner(self, member: "Member[Any]", **options: Any) -> "Runner[Any]":
        from retinue.engine.runner import Runner

        with contextlib.nullcontext() if _current_folder() == self.folder else contextlib.chdir(self.folder):
            return Runner(member, db=self.db, model=self.model, **options)

    def keep_db_out_of_git(self) -> None:
        """Call it before the work begins, which may be long, or be killed."""
        if self.db == DEFAULT_DB:
            keep_out_of_git(Path(self.folder, DEFAULT_DB))

    def command(self, verb: str, *arguments: str) -> str:
        """A line for a shell in `folder`. It holds no secret; `caveats` says what was left out."""
        words = [*_program(), verb, self.target, *arguments, *self._place()]
        if self.model:
            words += ["--model", self.model]
        if self.workspace:
            words += ["--workspace", str(self.workspace)]
        for item in self.deps or ():
            words += ["--dep", item.partition("=")[0]]
        if self.json:
            words.append("--json")
        return shlex.join(words)

    def signal_command(self, run_id: str, name: str) -> str:
        return shlex.join([*_program(), "signal", *self._place(), "--", run_id, name, "null"])

    def _place(self) -> list[str]:
        words: list[str] = []
        if self.db != (os.environ.get(DB_VARIABLE) or DEFAULT_DB):
            words += ["--db", _without_password(self.db)]
        if self.tenant:
            words += ["--tenant", self.tenant]
        return words

    def caveats(self) -> list[str]:
        notes = []
        if hidden := [item.partition("=")[0] for item in self.deps or () if "=" in item]:
            notes.append(
                f"The value of --dep {', '.join(hidden)} is left out. A terminal asks for it;"
                " elsewhere add =VALUE, or set a variable of that name."
            )
        if self.db != os.environ.get(DB_VARIABLE) and _without_password(self.db) != self.db:
            notes.append("The database's password is left out. Set PGPASSWORD.")
        return notes


def _program() -> list[str]:
    script = sys.argv[0]
    if Path(script).stem != "retinue":
        return [sys.executable, "-m", "retinue"]
    on_path = shutil.which("retinue")
    return ["retinue" if on_path and os.path.realpath(on_path) == os.path.realpath(script) else script]


def _without_password(db: str) -> str:
    if "://" not in db:
        return db
    address, _, query = re.sub(r"^(\w+://[^:/@]*):[^/]*@", r"\1@", db).partition("?")
    kept = "&".join(pair for pair in query.split("&") if not pair.partition("=")[0].endswith("password"))
    return f"{address}?{kept}" if kept else address
