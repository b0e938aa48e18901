"""How log records are shown: plainly, unless the user's code has set up logging, or as JSON lines."""

import json
import logging
import sys
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from retinue.cli.exits import wants_tracebacks

if TYPE_CHECKING:
    from retinue.engine.runner import Runner

LogFormat = Annotated[
    Literal["text", "json"],
    typer.Option("--log-format", help="json writes one object on each line, with the run and the tenant."),
]

_IDS = ("run_id", "tenant", "user_id", "session_id")


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from retinue.view.text import harmless

        # Retinue warns of failures that it has dealt with, and their message gives the cause.
        brief = record.name.partition(".")[0] == "retinue" and record.levelno < logging.ERROR
        try:
            text = record.getMessage() if brief and not wants_tracebacks() else self.format(record)
            sys.stderr.write(f"{harmless(text)}\n")
            sys.stderr.flush()
        except Exception:  # logging must never break its caller
            self.handleError(record)


def show_logs_plainly() -> None:
    logging.lastResort = _Stderr(logging.WARNING)


def start_logging(format: str) -> Callable[[str], None]:
    """Sets up a server's or a worker's log. Returns the function with which it reports to its operator."""
    if format == "text":
        from retinue.cli.output import say

        return say
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("retinue").setLevel(logging.INFO)
    return logging.getLogger("retinue.server").info


def log_runs(runners: "Iterable[Runner[Any]]", format: str) -> None:
    """In a JSON log, each start and stop of a run gets a line. It holds nothing that was said in the run."""
    from retinue.core import events

    log = logging.getLogger("retinue.runs")

    async def write(event: events.Event) -> None:
        if event.parent_run_id or not isinstance(event, (events.RunStartedEvent, *events.RUN_ENDINGS)):
            return
        fields: dict[str, Any] = {name: getattr(event, name) for name in _IDS} | {"member": event.path[0]}
        if isinstance(event, events.RUN_ENDINGS):
            fields["usage"] = event.usage.to_dict()
        if isinstance(event, events.RunFailedEvent):
            fields |= {"error": event.error.type, "path": event.error.path}
        log.log(logging.ERROR if "error" in fields else logging.INFO, event.type, extra=fields)

    if format == "json":
        for runner in runners:
            runner.subscribe("retinue.log", write)


class _JsonLines(logging.Formatter):
    """One object on each line, with whatever the record was given as `extra`."""

    _STANDARD = frozenset({*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"})

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_current_run(),
            **{name: value for name, value in vars(record).items() if name not in self._STANDARD},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps({name: value for name, value in line.items() if value is not None}, default=str)


def _current_run() -> dict[str, Any]:
    """The ids of the run whose code is logging, if any is."""
    from retinue.core.context import current_step

    step = current_step.get()
    return {name: getattr(step.execution.row, name) for name in _IDS} if step else {}
