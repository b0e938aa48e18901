"""Runs one command, keeps the two ends of its output, and leaves nothing running."""

import asyncio
import os
import re
import signal
import subprocess
import threading
from contextlib import closing, suppress
from pathlib import Path

from retinue.tools.workspace.text import MAX_OUTPUT

_HEAD = MAX_OUTPUT // 3
_TAIL = MAX_OUTPUT - _HEAD  # test runners and compilers sum up at the end
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x00")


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
    output, transport, guard = _Output(), None, None
    # Not asyncio's subprocesses: cancelled while it starts one, asyncio kills the shell and leaves its children.
    process = subprocess.Popen(
        words,
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        exited = _exit_of(process)
        guard = _guard(process.pid)
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: output, process.stdout)
        await _wait(exited, timeout)
        code = process.returncode
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        if guard:
            with guard:
                guard.kill()
        if transport:
            with closing(transport):
                await _wait(output.closed, 2)  # outside a sandbox, a daemon may leave the group and keep the pipe open
    return output.text(), code


def _guard(group: int) -> subprocess.Popen[bytes]:
    """Ends the group if this program dies, which closes the guard's input. No signal for the program reaches either."""
    return subprocess.Popen(
        ["/bin/sh", "-c", f"read line; kill -s KILL -- -{group}"],
        env={},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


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
