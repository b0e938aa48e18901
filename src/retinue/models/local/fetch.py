"""Gets the default model into the cache. This runs in the server's process.

All work is done in a scratch folder, under a lock that dies with its holder. Only a whole file is renamed into
place, and whoever holds the lock may delete the scratch folder.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from retinue.core.errors import ConfigError, ModelError

READY_REPO, READY_FILE = "ggml-org/SmolLM3-3B-GGUF", "SmolLM3-Q4_K_M.gguf"
WEIGHTS_REPO = "HuggingFaceTB/SmolLM3-3B"

_WEIGHTS_INDEX = "model.safetensors.index.json"
_CONVERTED_SHARE = 1 / 3  # of the size of the 16-bit weights

Report = Callable[..., None]


class Fetcher:
    """Makes the file `target` exist. `report` takes `say=` for a sentence, or `step=`, `done=` and `total=`."""

    def __init__(self, target: Path, report: Report) -> None:
        self._target = target
        self._report = report
        self._scratch = target.with_suffix(".partial")
        self._lock = FileLock(target.with_suffix(".lock"), thread_local=False)
        self._abandoned = False

    def fetch(self) -> None:
        if self._target.exists() and not self._scratch.exists():
            return
        try:
            self._target.parent.mkdir(parents=True, exist_ok=True)
            self._take_lock()
            self._discard_scratch()
            if not self._target.exists():
                self._scratch.mkdir()
                self._publish(self._build())
        except OSError as error:
            raise ConfigError(
                f"Cannot store the local model in {self._target.parent}: {error.strerror or error}. "
                "Set RETINUE_CACHE to another folder."
            ) from error
        finally:
            self._discard_scratch()
            self._lock.release()

    def abandon(self) -> None:
        """Clean up from another thread, just before the process exits."""
        self._abandoned = True
        self._discard_scratch()

    def _discard_scratch(self) -> None:
        if self._lock.is_locked:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _take_lock(self) -> None:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            self._report(say="Another process is fetching the local model. Waiting for it.")
            self._lock.acquire()

    def _build(self) -> Path:
        try:
            ready = _look_up(READY_REPO, [READY_FILE])
            self._announce(READY_REPO, ready, room=_size(ready))
            self._download(READY_REPO, ready)
        except _Refused as refusal:
            self._report(say=f"The hub does not offer {refusal}, so the publisher's weights will be converted.")
            return self._convert()
        return self._scratch / READY_FILE

    def _convert(self) -> Path:
        from retinue.models.local.convert import convert

        try:
            index = json.loads(_get(WEIGHTS_REPO, _WEIGHTS_INDEX, self._scratch, lambda count: None).read_bytes())
            shards = sorted(set(index["weight_map"].values()))
            files = _look_up(WEIGHTS_REPO, ["config.json", "tokenizer.json", *shards])
            self._announce(WEIGHTS_REPO, files, room=int(_size(files) * (1 + _CONVERTED_SHARE)))
            self._download(WEIGHTS_REPO, files)
        except _Refused as refusal:
            raise _failure(f"the hub does not offer {refusal}") from refusal
        converted = self._scratch / "converted.gguf"
        convert(self._scratch, converted, lambda done, total: self._report(step="Converting", done=done, total=total))
        return converted

    def _announce(self, repo: str, files: dict[str, Any], room: int) -> None:
        folder = self._target.parent
        if (free := shutil.disk_usage(folder).free) < room:
            raise ConfigError(
                f"The local model needs {_amount(room)} in {folder}, which has {_amount(free)} free. "
                "Make room, or set RETINUE_CACHE to another folder."
            )
        self._report(say=f"Downloading {repo} ({_amount(_size(files))}, Apache-2.0) to {folder}. This happens once.")

    def _download(self, repo: str, files: dict[str, Any]) -> None:
        done, total = 0, _size(files)

        def advance(count: int) -> None:
            nonlocal done
            done += count
            self._report(step="Downloading", done=done, total=total)

        for name, listing in files.items():
            path = _get(repo, name, self._scratch, advance)
            # The hub's tag for a large file is its SHA-256.
            if re.fullmatch("[0-9a-f]{64}", listing.etag or ""):
                with path.open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != listing.etag:
                        raise _failure(f"{name} arrived damaged")

    def _publish(self, whole: Path) -> None:
        with whole.open("rb+") as file:
            os.fsync(file.fileno())  # Or a power cut could keep the name and lose the contents.
        if not self._abandoned:  # Its sources may have vanished while it was being written.
            whole.replace(self._target)


class _Refused(Exception):
    """The hub answered, and will not give this file."""


def _look_up(repo: str, names: list[str]) -> dict[str, Any]:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        return {name: get_hf_file_metadata(hf_hub_url(repo, name)) for name in names}
    except Exception as error:
        raise _explain(repo, error) from error


def _get(repo: str, name: str, folder: Path, advance: Callable[[int], None]) -> Path:
    from huggingface_hub import hf_hub_download
    from tqdm import tqdm  # type: ignore[import-untyped]

    class Counter(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(disable=True)

        def update(self, n: int = 1) -> None:
            advance(n)

    try:
        return Path(hf_hub_download(repo, name, local_dir=folder, tqdm_class=Counter))
    except Exception as error:
        raise _explain(repo, error) from error


def _explain(repo: str, error: BaseException) -> Exception:
    """The hub's client raises its own errors, its HTTP library's and OSError, often one inside another."""
    cause: BaseException | None = error
    while cause is not None:
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status in (401, 403, 404):
            return _Refused(f"{repo} (HTTP {status})")
        if status is not None:
            return _failure(f"the hub answered HTTP {status} for {repo}")
        cause = cause.__cause__
    return _failure(f"{repo}: {str(error).strip().partition(chr(10))[0].rstrip('.') or type(error).__name__}")


def _failure(cause: str) -> ModelError:
    return ModelError(
        f'Could not download the local model: {cause}. Try again, or use a GGUF file that you have: "local:PATH".',
        kind="connection",
    )


def _size(files: dict[str, Any]) -> int:
    return sum(listing.size or 0 for listing in files.values())


def _amount(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"
