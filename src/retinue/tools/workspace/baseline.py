"""A copy of a workspace as a run found it, kept in the user's cache. Git is never run.

A baseline is a folder. `files.zip` holds an index and the text files. Beside it are the earlier contents of files that
the file tools changed, and a receipt for each change, by which a resumed call knows that its work is done.
"""

import json
import os
import shutil
import stat
import tempfile
import time
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

from retinue.core.errors import ConfigError
from retinue.tools.baselines import baselines_folder
from retinue.tools.workspace import disk
from retinue.tools.workspace.options import Workspace
from retinue.tools.workspace.text import decode
from retinue.tools.workspace.walk import Walk

VERSION = 1
MAX_FILES = 100_000
MAX_FILE_BYTES = 2**20
MAX_COPIED_BYTES = 256 * 2**20
KEPT_DAYS = 30
KEPT_BYTES = 2**30
KEPT_BASELINES = 1000
_CLOCK_TICK_NS = 2 * 10**9  # the coarsest file times in use


class Version(NamedTuple):
    """A file at one time. Equal digests mean equal contents. `data` is None if it is too big or was not kept."""

    mode: str
    digest: str
    data: bytes | None


class Change(NamedTuple):
    path: str
    old: Version | None
    new: Version | None


def _stamp(status: os.stat_result) -> list[int]:
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def _version(root: Path, path: str) -> Version | None:
    try:
        status = os.lstat(root / path)
        if stat.S_ISLNK(status.st_mode):
            target = os.fsencode(os.readlink(root / path))
            return Version("120000", disk.digest(target), target)
        mode = "100755" if status.st_mode & stat.S_IXUSR else "100644"
        if status.st_size > MAX_FILE_BYTES:
            return Version(mode, f"{status.st_size}:{status.st_mtime_ns}", None)
        data, _ = disk.read(root, path)
    except OSError:
        return None
    return Version(mode, disk.digest(data), data)


@dataclass(frozen=True)
class Baseline:
    workspace: Workspace
    name: str

    @property
    def _folder(self) -> Path:
        return baselines_folder() / self.name

    @classmethod
    def take(cls, workspace: Workspace) -> Self:
        try:
            baselines_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
            _prune()
            baseline = cls(workspace, os.path.basename(tempfile.mkdtemp(prefix=f"v{VERSION}-", dir=baselines_folder())))
            try:
                baseline._copy()
            except BaseException:
                baseline.drop()
                raise
        except OSError as error:
            raise ConfigError(
                f"Cannot keep a copy of the workspace in {baselines_folder()}: {error.strerror}. "
                "Set XDG_CACHE_HOME to a folder that can be written."
            ) from error
        return baseline

    def drop(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _copy(self) -> None:
        walk, files, room = Walk(self.workspace), {}, MAX_COPIED_BYTES
        index: dict[str, Any] = {"time": time.time_ns()}
        found = list(islice(walk.files(), MAX_FILES + 1))
        with zipfile.ZipFile(self._folder / "files.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for path, entry in found[:MAX_FILES]:
                with suppress(FileNotFoundError, PermissionError):
                    stamp = _stamp(entry.stat(follow_symlinks=False))
                    if (version := _version(self.workspace._root, path)) is None:
                        continue
                    files[path] = [stamp, version.mode, version.digest]
                    data, copied = version.data, version.digest in archive.NameToInfo
                    if data is not None and not copied and len(data) <= room and decode(data):
                        archive.writestr(version.digest, data)
                        room -= len(data)
            index |= {"files": files, "ignores": walk.ignores, "complete": len(found) <= MAX_FILES}
            archive.writestr("index", json.dumps(index))

    def changes(self) -> tuple[list[Change], bool]:
        """What differs now, and whether every file could be compared. Raises OSError if the baseline is gone."""
        os.utime(self._folder)
        with zipfile.ZipFile(self._folder / "files.zip") as archive:
            index = json.loads(archive.read("index"))
            files, root = index["files"], self.workspace._root
            # The old ignore rules, so that a change cannot be hidden by adding it to .gitignore.
            now = dict(Walk(self.workspace, index["ignores"]).files()) if index["complete"] else {}
            unwatched = {path: old for path, old in self._originals().items() if path not in files and path not in now}
            changes = []
            for path in sorted({*files, *now, *unwatched}):
                old = unwatched.get(path)
                if path in files:
                    stamp, mode, digest = files[path]
                    with suppress(OSError):
                        if stamp[0] < index["time"] - _CLOCK_TICK_NS and stamp == _stamp(os.lstat(root / path)):
                            continue
                    old = Version(mode, digest, archive.read(digest) if digest in archive.NameToInfo else None)
                gone = index["complete"] and path not in now and path not in unwatched
                new = None if gone else _version(root, path)
                if (old and old[:2]) != (new and new[:2]):
                    changes.append(Change(path, old, new))
        return changes, index["complete"]

    def keep_original(self, path: str) -> None:
        """Call before changing a file, which the copy lacks if git ignores it."""
        name = "original-" + disk.digest(os.fsencode(path))
        if not (self._folder / name).exists():
            old = _version(self.workspace._root, path)
            self._save(name, [path, old and [*old[:2], None if old.data is None else old.data.hex()]])

    def _originals(self) -> dict[str, Version | None]:
        saved = [json.loads(file.read_bytes()) for file in self._folder.glob("original-*")]
        return {
            path: old and Version(old[0], old[1], None if old[2] is None else bytes.fromhex(old[2]))
            for path, old in saved
        }

    def keep_receipt(self, key: str, digest: str, result: str) -> None:
        self._save("receipt-" + disk.digest(key.encode()), [digest, result])

    def receipt(self, key: str, digest: str) -> str | None:
        """The result of the call with this key, if it set out to give a file the digest that it now has."""
        try:
            intended, result = json.loads((self._folder / f"receipt-{disk.digest(key.encode())}").read_bytes())
        except FileNotFoundError:
            return None
        return str(result) if intended == digest else None

    def _save(self, name: str, value: object) -> None:
        # Pruned under a paused run: `diff` says so, and edits go on, guarded by what the agent last read.
        with suppress(FileNotFoundError):
            disk.write(self._folder, name, json.dumps(value).encode(), key=name)


def _prune() -> None:
    """Drop the baselines that were used longest ago. One that was used in the last hour may be a live run's."""
    baselines = []
    for folder in baselines_folder().iterdir():
        with suppress(OSError):
            size = sum(file.stat().st_size for file in folder.iterdir())
            baselines.append((time.time() - folder.stat().st_mtime, size, folder))
    total = 0
    for count, (age, size, folder) in enumerate(sorted(baselines)):
        total += size
        if age > KEPT_DAYS * 86400 or (age > 3600 and (total > KEPT_BYTES or count >= KEPT_BASELINES)):
            shutil.rmtree(folder, ignore_errors=True)
