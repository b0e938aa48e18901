"""Where a run's progress goes: a live tree on a terminal or in a notebook, and plain lines anywhere else."""

import contextlib
import sys
import threading
import time
from typing import IO, Any, Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

from retinue.core import events as ev
from retinue.view.capture import Capture
from retinue.view.drawing import Drawing, verdict
from retinue.view.text import arguments_text, console_on, duration, harmless, one_line, path_text
from retinue.view.tree import Tree, answer_given, remark

_RECORD_HEIGHT = 60  # lines of the tree that stay in the scrollback


class Display:
    """Shows nothing. It is open inside `with`, and `notice` and `close` may come from any thread."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def show(self, event: ev.Event) -> None:
        pass

    def notice(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        pass


def open_display() -> Display:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel"):
        return _Notebook()
    if sys.stderr is None:
        return Display()
    console = console_on(sys.stderr)
    live = sys.stderr.isatty() and not console.is_dumb_terminal and console.encoding.startswith("utf")
    # A run inside a watched run's tool must not fight it for the screen.
    return _Terminal(console) if live and not isinstance(sys.stderr, Capture) else _Plain(sys.stderr)


class _Plain(Display):
    """One line for each thing that happened, for a log."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._tree = Tree()

    def show(self, event: ev.Event) -> None:
        if isinstance(event, ev.TRANSIENT):
            return
        self._tree.apply(event)
        if what := self._describe(event):
            self._file.write(f"[{path_text(event.path)}] {what}\n")
            self._file.flush()

    def close(self) -> None:
        if ending := verdict(self._tree).plain:
            print(ending, file=self._file, flush=True)

    def _describe(self, event: ev.Event) -> str:
        match event:
            case ev.RunStartedEvent():
                verb = "resumed" if event.resumed else "started"
                return verb if event.parent_run_id else f"{verb} run {one_line(event.run_id)}"
            case ev.RunCompletedEvent():
                took = duration(self._tree.runs[event.run_id].spent)
                return f"completed in {took}, {event.usage.total_tokens:,} tokens"
            case ev.RunFailedEvent():
                return f"failed: {one_line(event.error.message)}" if event.error.path == event.path else "failed"
            case ev.RunPausedEvent():
                return "paused"
            case ev.RunCancelledEvent():
                return event.reason
            case ev.ModelCallCompletedEvent(purpose="reply", response=response) if response.text.strip():
                return f"said: {one_line(response.text)}"
            case ev.ToolCallStartedEvent():
                return f"calls {one_line(event.tool)}({arguments_text(event.arguments)})"
            case ev.ToolCallCompletedEvent():
                verb = "returned" if event.status == "ok" else event.status
                return f"{one_line(event.tool)} {verb}: {one_line(event.result)}"
            case ev.StepStartedEvent():
                return f"calls {one_line(event.name)}"
            case ev.StepCompletedEvent():
                return f"{one_line(event.name)} returned: {one_line(event.result)}"
            case ev.InputAnsweredEvent():
                return f"answered: {answer_given(event)}"
        return remark(event)


class _Animated(Display):
    """Events only update the tree. A thread draws it at a steady rate, however fast they come."""

    def __init__(self) -> None:
        self._tree = Tree()
        self._lock = threading.RLock()
        self._notice = ""

    def show(self, event: ev.Event) -> None:
        with self._lock:
            self._tree.apply(event)

    def notice(self, text: str) -> None:
        self._notice = text

    def _frame(self, width: int, height: int, *, live: bool) -> list[Text]:
        with self._lock:
            lines = Drawing(width, time.time(), live=live).lines(self._tree, max(height, 1))
            ending = Text(harmless(self._notice), "yellow") if live else verdict(self._tree)
        return [*lines, ending] if ending else lines


class _Terminal(_Animated):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self._captures: list[Capture] = []
        self._open = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._open.callback(self._leave_record)
        if sys.stdout is not None and sys.stdout.isatty():
            self._capture(contextlib.redirect_stdout, sys.stdout)
        self._capture(contextlib.redirect_stderr, sys.stderr)
        live = Live(
            console=self._console,
            get_renderable=self._render,
            refresh_per_second=10,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._open.enter_context(live)
        return self

    def _capture(self, redirect: Any, stream: IO[str]) -> None:
        capture = Capture(stream, self._console)
        self._captures.append(capture)
        self._open.callback(capture.release)
        self._open.enter_context(redirect(capture))

    def _render(self) -> Text:
        width, height = self._console.size
        unfinished = [line for capture in self._captures if (line := capture.unfinished())]
        lines = self._frame(width, height - 3 - len(unfinished), live=True)
        return Text("\n", no_wrap=True, overflow="crop").join([*lines, *unfinished])

    def _leave_record(self) -> None:
        if lines := self._frame(self._console.width, _RECORD_HEIGHT, live=False):
            self._console.print(Text("\n").join(lines), soft_wrap=True)

    def close(self) -> None:
        self._open.close()


class _Notebook(_Animated):
    def __init__(self) -> None:
        super().__init__()
        self._closed = threading.Event()
        self._painter = threading.Thread(target=self._paint, name="retinue-view", daemon=True)

    def __enter__(self) -> Self:
        self._output = sys.modules["IPython.display"].display(Text(), display_id=True)
        self._painter.start()
        return self

    def _paint(self) -> None:
        while not self._closed.wait(0.2):
            self._update(live=True)

    def _update(self, *, live: bool) -> None:
        self._output.update(Text("\n").join(self._frame(100, _RECORD_HEIGHT, live=live)))

    def close(self) -> None:
        self._closed.set()
        self._painter.join()
        self._update(live=False)
