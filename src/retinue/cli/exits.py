"""How a command ends: its exit code, and an error as one line."""

import os
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from retinue.core.errors import ConfigError, NotFoundError, ReplayError, RetinueError

FAILED = 1
BAD_USAGE = 2
PAUSED = 3
INTERRUPTED = 130
BROKEN_PIPE = 141

TRACEBACK = "RETINUE_TRACEBACK"


def wants_tracebacks() -> bool:
    return os.environ.get(TRACEBACK, "0") not in ("", "0")


def report(error: RetinueError) -> None:
    import traceback

    from retinue.cli.output import say

    if wants_tracebacks():
        say("".join(traceback.format_exception(error)))
    say(("Error: ", "bold red"), str(error))


class Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            try:
                return super().invoke(ctx)
            except RetinueError as error:
                report(error)
                usage = isinstance(error, ConfigError | NotFoundError | ReplayError)
                raise typer.Exit(BAD_USAGE if usage else FAILED) from None
        except BrokenPipeError:
            # Python flushes both streams as it exits, and would complain of the same pipe again.
            for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            raise typer.Exit(BROKEN_PIPE) from None
