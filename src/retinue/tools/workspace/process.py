"""Runs one command, keeps the two ends of its output, and leaves nothing running."""

import asyncio
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from retinue.tools.workspace.text import MAX_OUTPUT

_HEAD = MAX_OUTPUT // 3
_TAIL = MAX_OUTPUT - _HEAD  # test runners and compilers sum up at the end
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x00")


class _Output(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.exited, self.closed = asyncio.Event(), asyncio.Event()
        self._kept, self._dropped = bytearray(), 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._kept += data
        if (excess := len(self._kept) - _HEAD - _TAIL) > 0:
            del self._kept[_HEAD : _HEAD + excess]
            self._dropped += excess

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    def text(self) -> str:
        gap = f"\n[clipped: {self._dropped:,} bytes]\n".encode() if self._dropped else b""
        return _COLOUR.sub("", (self._kept[:_HEAD] + gap + self._kept[_HEAD:]).decode(errors="replace"))


async def run(words: list[str], folder: Path, env: dict[str, str], timeout: float) -> tuple[str, int | None]:
    """The output and the exit code, which is None if time ran out."""
    transport, output = await asyncio.get_running_loop().subprocess_exec(
        _Output, *words, cwd=folder, env=env, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, start_new_session=True
    )
    try:
        await _wait(output.exited, timeout)
        code = transport.get_returncode()
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(transport.get_pid(), signal.SIGKILL)
        try:
            await _wait(output.closed, 2)  # outside a sandbox, a daemon may leave the group and keep the pipe open
        finally:
            transport.close()
    return output.text(), code


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
