"""Runs one command, keeps the two ends of its output, and leaves nothing running."""

import asyncio
import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from retinue.tools.workspace.text import MAX_OUTPUT

_HEAD = MAX_OUTPUT // 3
_TAIL = MAX_OUTPUT - _HEAD  # test runners and compilers sum up at the end
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x00")
# The command itself names its group to the guard before it begins, so there is no moment at which it runs unguarded.
_GUARD = ("/bin/sh", "-c", 'read group && { read end; kill -s KILL -- "-$group"; }')
_GUARDED = ("/bin/sh", "-c", 'echo $$ >&0; exec "$@" </dev/null', "sh")


class _Output(asyncio.Protocol):
    def __init__(self) -> None:
        self.closed = asyncio.Event()
        self._kept, self._dropped = bytearray(), 0

    def data_received(self, data: bytes) -> None:
        self._kept += data
        if (excess := len(self._kept) - _HEAD - _TAIL) > 0:
            del self._kept[_HEAD : _HEAD + excess]
            self._dropped += excess

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def text(self) -> str:
        gap = f"\n[clipped: {self._dropped:,} bytes]\n".encode() if self._dropped else b""
        return _COLOUR.sub("", (self._kept[:_HEAD] + gap + self._kept[_HEAD:]).decode(errors="replace"))


async def run(words: list[str], folder: Path, env: dict[str, str], timeout: float) -> tuple[str, int | None]:
    """The output and the exit code, which is None if time ran out."""
    output = _Output()
    async with AsyncExitStack() as afterwards:
        with _group(words, folder, env) as process:
            exited = _exit_of(process)
            transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: output, process.stdout)
            afterwards.callback(transport.close)
            # Outside a sandbox, a daemon may leave the group and keep the pipe open.
            afterwards.push_async_callback(_wait, output.closed, 2)
            await _wait(exited, timeout)
            code = process.returncode
    return output.text(), code


@contextmanager
def _group(words: list[str], folder: Path, env: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    """A command whose process group ends with this block, or with this program, whose death closes the guard's input.

    Not asyncio's subprocesses: cancelled while it starts one, asyncio kills the shell and leaves its children.
    """
    apart: dict[str, Any] = {"stderr": subprocess.STDOUT, "start_new_session": True}
    with subprocess.Popen(_GUARD, env={}, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, **apart) as guard:
        try:
            process = subprocess.Popen(
                [*_GUARDED, *words], cwd=folder, env=env, stdin=guard.stdin, stdout=subprocess.PIPE, **apart
            )
            try:
                yield process
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        finally:
            guard.kill()


def _exit_of(process: subprocess.Popen[bytes]) -> asyncio.Event:
    loop, exited = asyncio.get_running_loop(), asyncio.Event()

    def reap() -> None:
        process.wait()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(exited.set)

    threading.Thread(target=reap, name="retinue-command", daemon=True).start()
    return exited


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
