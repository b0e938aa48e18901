"""Where the workspace tools keep their baselines, and which runs each one belongs to.

A baseline is a copy of a workspace as a run found it, for `diff`. Each run that uses one leaves a claim in its folder,
and a fork shares its original's. The baseline is erased with its last claim. This module is apart from `workspace` so
that a delete imports none of those tools.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from retinue.core.context import Context


def baselines_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "retinue" / "baselines"


def is_claimed(name: str, ctx: Context) -> bool:
    return os.path.exists(_claim_file(name, ctx))


def claim(name: str, ctx: Context) -> None:
    owner = {"run": _digest(ctx.root_run_id), "session": _digest(ctx.session_id), "user": _digest(ctx.user_id)}
    with suppress(FileNotFoundError):  # the baseline has gone, which `diff` explains
        _claim_file(name, ctx).write_text(json.dumps(owner))


def erase_baselines(
    db: object,
    *,
    tenant: str | None = None,
    run_ids: Collection[str] = (),
    session_id: str | None = None,
    user_id: str | None = None,
) -> None:
    """Erase this machine's baselines of these root runs, this session and this user. Call it in a thread."""
    wanted = {("run", _digest(run_id)) for run_id in run_ids}
    wanted |= {(kind, _digest(id)) for kind, id in (("session", session_id), ("user", user_id)) if id is not None}
    for file in list(baselines_folder().glob(f"*/{_prefix(db, tenant)}*")):
        with suppress(FileNotFoundError, ValueError):  # another process is erasing or writing it
            if wanted.isdisjoint(json.loads(file.read_bytes()).items()):
                continue
            file.unlink()
            if not any(file.parent.glob("claim-*")):
                shutil.rmtree(file.parent, ignore_errors=True)


def _claim_file(name: str, ctx: Context) -> Path:
    return baselines_folder() / name / (_prefix(ctx.db, ctx.tenant) + _digest(ctx.root_run_id))


def _prefix(db: object, tenant: str | None) -> str:
    """The same id in another database or tenant is another run's."""
    if path := getattr(db, "path", None):
        place = os.path.realpath(path)
    elif type(db).__repr__ is object.__repr__:  # it is in this process's memory
        place = f"{os.getpid()} {id(db)}"
    else:
        place = repr(db)
    return f"claim-{_digest([place, tenant])}-"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
