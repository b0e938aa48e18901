"""A real pseudo-terminal, and an emulator that shows what a person would see on it."""

import re

import pexpect
import pyte


class Terminal:
    def __init__(self, line, folder, env, rows=24, columns=100):
        self.raw = ""
        self._screen = pyte.HistoryScreen(columns, rows, history=5000)
        self._feed = pyte.Stream(self._screen).feed
        self._process = pexpect.spawn(
            "bash", ["-c", f"exec {line}"], cwd=folder, env=env, dimensions=(rows, columns), encoding="utf-8"
        )

    @property
    def text(self):
        """The scrollback and the screen."""
        past = ["".join(row[x].data for x in range(self._screen.columns)) for row in self._screen.history.top]
        return "\n".join(line.rstrip() for line in past + self._screen.display).rstrip()

    @property
    def cursor_hidden(self):
        return self._screen.cursor.hidden

    def read(self):
        try:
            data = self._process.read_nonblocking(65536, timeout=60)
        except pexpect.EOF:
            return False
        self.raw += data
        self._feed(data)
        return True

    def wait_for(self, pattern):
        while not re.search(pattern, self.text):
            assert self.read(), f"it ended without showing {pattern!r}:\n{self.text}"

    def answer(self, prompt, keys):
        self.wait_for(f"{prompt}$")
        self.press(keys)

    def press(self, keys):
        self._process.send(keys)

    def exit_code(self):
        while self.read():
            pass
        return self._process.wait()

    def close(self):
        self._process.close(force=True)
