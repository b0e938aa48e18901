"""Arguments and options that commands share, and how their text is read."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from retinue.cli.exits import TRACEBACK
from retinue.core.errors import ConfigError

DEFAULT_DB = ".retinue/runs.db"
DB_VARIABLE = "RETINUE_DB"
TENANT_HINT = " Tenants have some: add --tenant NAME or --all-tenants."

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _want_tracebacks(wanted: bool) -> bool:
    if wanted:
        os.environ[TRACEBACK] = "1"
    return wanted


Target = Annotated[str, typer.Argument(metavar="TARGET", help="file.py:name, module:name or an agent file.")]
Targets = Annotated[
    list[str], typer.Argument(metavar="TARGET...", help="One or more of file.py:name, module:name or an agent file.")
]
Task = Annotated[str | None, typer.Argument(metavar="TASK", help="What to do. If it is - or left out, stdin is read.")]
RunId = Annotated[str, typer.Argument(metavar="RUN_ID", help="A run's id, as `retinue runs` lists it.")]
Db = Annotated[
    str,
    typer.Option("--db", metavar="PATH|URL", envvar=DB_VARIABLE, help="A SQLite file or a postgresql:// URL."),
]
ModelName = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="MODEL", help="provider:model or local, for members with none. Default: $RETINUE_MODEL."
    ),
]
Dep = Annotated[
    list[str] | None,
    typer.Option(
        "--dep",
        metavar="NAME[=VALUE]",
        help="A dependency, never stored or shown. With no value, it is $NAME, or else asked for. Repeatable.",
    ),
]
Metadata = Annotated[list[str] | None, typer.Option("--metadata", metavar="KEY=VALUE", help="A label. Repeatable.")]
Workspace = Annotated[
    Path | None,
    typer.Option(
        "--workspace",
        metavar="FOLDER",
        exists=True,
        file_okay=False,
        help="Where file and shell tools work. Default: the current folder.",
    ),
]
Session = Annotated[str | None, typer.Option("--session", metavar="ID", help="The session to begin or continue.")]
User = Annotated[str | None, typer.Option("--user", metavar="ID", help="The user to whom the run belongs.")]
Tenant = Annotated[
    str | None, typer.Option("--tenant", metavar="NAME", help="The tenant to act in. Default: what has no tenant.")
]
AllTenants = Annotated[bool, typer.Option("--all-tenants", help="Cover every tenant, and what has none.")]
Roles = Annotated[list[str] | None, typer.Option("--role", metavar="ROLE", help="A role of that person's. Repeatable.")]
JsonEvents = Annotated[bool, typer.Option("--json", help="Print events as JSON lines, in place of the answer.")]
Traceback = Annotated[bool, typer.Option("--traceback", callback=_want_tracebacks, help="Show an error's traceback.")]


def read_pairs(items: Sequence[str] | None, flag: str) -> dict[str, str] | None:
    """KEY=VALUE options as a dict, or None if there were none."""
    pairs: dict[str, str] = {}
    for item in items or ():
        key, equals, value = item.partition("=")
        if not key or not equals:
            raise ConfigError(f"{flag} takes KEY=VALUE, not {item!r}.")
        if pairs.setdefault(key, value) != value:
            raise ConfigError(f"{flag} gives {key!r} two values. Keep one.")
    return pairs or None


def one_tenant_or_all(tenant: str | None, all_tenants: bool) -> None:
    if tenant is not None and all_tenants:
        raise ConfigError("Give --tenant or --all-tenants, not both.")


def read_age(text: str) -> float | None:
    """The seconds in an age such as 30d, or None if it is not one."""
    age = re.fullmatch(r"([0-9]{1,8}(?:\.[0-9]+)?)([smhdw])", text)
    return float(age[1]) * _SECONDS[age[2]] if age else None


def read_dependencies(items: Sequence[str] | None, workspace: Path | None = None) -> dict[str, object]:
    """What --dep and --workspace give. No error repeats an item, which may be a secret."""
    found: dict[str, object] = {}
    for position, item in enumerate(items or (), 1):
        name, equals, value = item.partition("=")
        if not name or not (equals or name.isidentifier()):
            raise ConfigError(f"--dep takes NAME=VALUE or NAME, and number {position} is neither.")
        found[name] = value if equals else _unspoken(name)
    if workspace is not None:
        found["workspace"] = workspace.resolve()
    return found


def _unspoken(name: str) -> str:
    if name in os.environ:
        return os.environ[name]
    if not at_terminal():
        raise ConfigError(f"--dep {name} has no value. Write --dep {name}=VALUE, or set the variable {name}.")
    import getpass

    return getpass.getpass(f"Value of {name} (hidden): ", sys.stderr)


def read_task(task: str | None) -> str:
    if (task in (None, "-") and sys.stdin is None) or (task is None and sys.stdin.isatty()):
        raise ConfigError("There is no task. Give it in quotes as the last argument, or on stdin.")
    if task is None or task == "-":
        try:
            task = sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise ConfigError("The task on stdin is not UTF-8 text.") from None
    if not task.strip():
        raise ConfigError("The task is empty. Give it in quotes as the last argument, or on stdin.")
    return task


def existing_db(db: str) -> str:
    """`db`, for a command that has no reason to create one."""
    from retinue.stores.open import open_store

    open_store(db)  # refuses a mistyped URL without quoting it, as it may hold a password
    if "://" not in db and not os.path.exists(os.path.expanduser(db)):
        raise ConfigError(f"There is no database at {db}. Go to the folder where the runs were made, or give --db.")
    return db


def keep_out_of_git(db: Path) -> None:
    """The default database holds whole conversations, and lands in the user's project, where `git add .` finds it."""
    with contextlib.suppress(OSError):
        db.parent.mkdir(exist_ok=True)
        with db.with_name(".gitignore").open("x") as file:
            file.write(f"/{db.name}*\n/.gitignore\n")


@contextlib.contextmanager
def kept_out_of_git() -> Iterator[None]:
    try:
        yield
    finally:
        if os.path.exists(DEFAULT_DB):
            keep_out_of_git(Path(DEFAULT_DB))


def at_terminal() -> bool:
    """Whether there is a person to ask."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))
