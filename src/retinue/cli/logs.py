"""How log records are shown when the user's code has not set up logging."""

import logging
import sys

from retinue.cli.exits import wants_tracebacks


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
