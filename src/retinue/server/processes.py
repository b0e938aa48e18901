"""Runs a server as several processes that accept from one socket, and replaces any that dies."""

import contextlib
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable

from retinue.core.errors import ConfigError

Ready = Callable[[], None]

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_RESTART_SECONDS = 1


class Supervisor:
    """`serve` runs in each child. It calls its argument once it takes requests, and returns its exit code.

    The children are forked before the user's code is imported, so they share none of its connections or threads.
    """

    def __init__(self, serve: Callable[[Ready], int], listener: socket.socket, say: Callable[[str], None]) -> None:
        if not hasattr(os, "fork"):
            raise ConfigError("--workers needs Linux or macOS. Run several servers on one database instead.")
        self._serve, self._listener, self._say = serve, listener, say
        self._children: set[int] = set()
        self._stopping = False
        # Nothing is written to it. Its reading end closes in each child when the supervisor dies, however it dies.
        self._lifeline = os.pipe()

    def run(self, count: int, greeting: str) -> int:
        for number in _STOP_SIGNALS:
            signal.signal(number, self._stop)
        with tempfile.TemporaryDirectory(prefix="retinue-metrics-") as folder:
            os.environ.setdefault("PROMETHEUS_MULTIPROC_DIR", folder)
            # One at a time, so that a fault in the settings is reported once, and one process migrates the database.
            if all(self._start_child() for _ in range(count)):
                self._say(greeting)
            elif not self._stopping:
                self._stop()
            return self._supervise()

    def _stop(self, *_: object) -> None:
        self._stopping = True
        self._listener.close()
        for pid in self._children:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    def _supervise(self) -> int:
        worst = 0
        while self._children:
            pid, status = os.wait()
            self._children.discard(pid)
            code = os.waitstatus_to_exitcode(status)
            if self._stopping:
                worst = max(worst, 0 if code == -signal.SIGTERM else 1 if code < 0 else code)
            else:
                self._say(f"The server's process {pid} ended with status {code}. Starting another.")
                time.sleep(_RESTART_SECONDS)
                self._start_child()
        return worst

    def _start_child(self) -> bool:
        """Whether it came up."""
        if self._stopping:
            return False
        heard, told = os.pipe()
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)  # until each side knows which it is
        if pid := os.fork():
            self._children.add(pid)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            os.close(told)
            with open(heard, "rb", buffering=0) as news:
                return news.read(1) != b""
        code = 1
        try:
            os.close(heard)
            code = self._be_child(told)
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)  # the stack above is the supervisor's, and must not be unwound here

    def _be_child(self, told: int) -> int:
        os.setpgid(0, 0)  # or Ctrl-C would reach it twice, from the terminal and from the supervisor
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        os.close(self._lifeline[1])

        def stop_with_supervisor() -> None:
            os.read(self._lifeline[0], 1)
            os.kill(os.getpid(), signal.SIGTERM)

        def ready() -> None:
            os.write(told, b"!")
            os.close(told)

        threading.Thread(target=stop_with_supervisor, name="retinue-lifeline", daemon=True).start()
        return self._serve(ready)
