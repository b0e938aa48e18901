"""Starts and shares the child processes that serve models.

A server starts on first use and lasts as long as the program. A start that nobody waits for any more is stopped,
and a server that has died is replaced on the next call.
"""

import asyncio
import atexit
import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import IO

from retinue.core.errors import ConfigError, ModelError, RetinueError
from retinue.models.local.progress import Progress

_EXIT_SECONDS = 5
_LOG_TAIL_BYTES = 4096


@dataclass(frozen=True)
class Settings:
    """`default` means that the file is Retinue's own model, to be fetched if it is absent."""

    path: str
    default: bool
    context: int
    threads: int | None


class Server:
    """One child process, watched by one thread."""

    def __init__(self, settings: Settings) -> None:
        self.key = secrets.token_urlsafe(24)
        self.address: Future[str] = Future()
        self.ended: Future[RetinueError] = Future()
        for shared in (self.address, self.ended):
            shared.set_running_or_notify_cancel()  # One waiter's cancellation must not reach the others.
        self.waiters = 0
        self._settings = settings
        reader, writer = os.pipe()
        self._lifeline = os.fdopen(writer, "wb", buffering=0)
        # The key travels by pipe, since a command line is public.
        self._lifeline.write(json.dumps({**asdict(settings), "key": self.key}).encode() + b"\n")
        threading.Thread(target=self._supervise, args=[reader], name="retinue-local", daemon=True).start()

    @property
    def stopped(self) -> bool:
        return self._lifeline.closed

    def stop(self) -> None:
        self._lifeline.close()

    def _supervise(self, stdin: int) -> None:
        try:
            error = self._run(stdin)
        except (OSError, ValueError) as cause:
            error = ModelError(f"Could not start the local model's process: {cause}")
        self.stop()
        os.close(stdin)
        if not self.address.done():
            self.address.set_exception(error)
        self.ended.set_result(error)

    def _run(self, stdin: int) -> RetinueError:
        """Run the child until it exits, and say why it did."""
        command = [sys.executable, "-P", "-m", "retinue.models.local.child"]
        environment = {
            "HF_HUB_DISABLE_XET": "1",  # Plain HTTP keeps every partial file in our scratch folder.
            "GOMP_SPINCOUNT": "3000",  # At the default, 300,000, one other busy process nearly doubles a call's time.
            **os.environ,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path))),
        }
        progress = Progress()
        error: RetinueError | None = None
        with tempfile.TemporaryFile() as log:
            # In its own session, the child misses a Ctrl-C that the program may choose to survive.
            with subprocess.Popen(
                command, stdin=stdin, stdout=subprocess.PIPE, stderr=log, env=environment, start_new_session=True
            ) as child:
                for line in child.stdout or ():
                    report = json.loads(line) if line.startswith(b'{"') else {}
                    match report:
                        case {"say": text}:
                            progress.say(text)
                        case {"step": step, "done": done, "total": total}:
                            progress.advance(step, done, total)
                        case {"address": address}:
                            self.address.set_result(address)
                        case {"error": text, "kind": kind}:
                            error = ModelError(text, kind=kind)
                        case {"error": text}:
                            error = ConfigError(text)
            progress.end_line()
            return error or self._explain_exit(child.returncode, log)

    def _explain_exit(self, code: int, log: IO[bytes]) -> RetinueError:
        if code == -9:
            return ModelError(
                "The local model's process was killed, most likely for lack of memory. "
                "Free some, or lower Local(context=)."
            )
        if code == -4:
            return ConfigError("This processor lacks instructions that llama.cpp needs (AVX2). Use another model.")
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        lines = log.read().decode(errors="replace").replace(self.key, "***").splitlines()
        # llama.cpp logs the cause first and its consequences after; a traceback ends with the cause.
        cause = next((line.partition(" E ")[2] for line in lines if " E " in line), lines[-1] if lines else "")
        cause = "".join(filter(str.isprintable, cause)).strip().rstrip(".") or f"exit code {code}"
        if self.address.done():
            return ModelError(f"The local model's process stopped: {cause}. The next call starts it again.")
        advice = "Delete it to fetch it again." if self._settings.default else "Check that it is a whole GGUF model."
        if not os.path.exists(self._settings.path):
            return ModelError(f"Could not prepare the local model: {cause}.")
        return ConfigError(f"llama.cpp could not load {self._settings.path}: {cause}. {advice}")


_servers: dict[Settings, Server] = {}
_lock = threading.Lock()


async def running_server(settings: Settings) -> Server:
    with _lock:
        server = _servers.get(settings)
        if server is None or server.stopped:
            server = _servers[settings] = Server(settings)
        server.waiters += 1
    try:
        await asyncio.wrap_future(server.address)
    finally:
        with _lock:
            server.waiters -= 1
            if not server.waiters and not server.address.done():
                server.stop()
    return server


@atexit.register
def _stop_all() -> None:
    for server in list(_servers.values()):
        server.stop()
        with suppress(TimeoutError):
            server.ended.result(_EXIT_SECONDS)


def _forget_all() -> None:
    """A forked copy of the program must not keep its parent's servers alive."""
    global _lock
    _lock = threading.Lock()
    while _servers:
        _servers.popitem()[1].stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
