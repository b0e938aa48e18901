"""The `retinue` command. Each command imports what it needs in its own body, so that `--help` is quick."""

from typing import Annotated

import typer

from retinue.cli.chat import chat
from retinue.cli.check import check
from retinue.cli.code import code
from retinue.cli.evals import eval_commands, feedback
from retinue.cli.exits import Commands
from retinue.cli.index import index
from retinue.cli.logs import show_logs_plainly
from retinue.cli.mcp import mcp
from retinue.cli.memories import memories
from retinue.cli.options import kept_out_of_git
from retinue.cli.records import cancel, inbox, prune, runs, show
from retinue.cli.resume import fork, resume
from retinue.cli.run import run
from retinue.cli.serve import serve, ui
from retinue.cli.usage import usage
from retinue.cli.waiting import schedules, signal, wake
from retinue.cli.worker import worker

__all__ = ["main"]

_COMMANDS = (
    run,
    chat,
    runs,
    show,
    resume,
    fork,
    feedback,
    cancel,
    signal,
    wake,
    prune,
    inbox,
    usage,
    index,
    check,
    code,
    serve,
    ui,
    worker,
    mcp,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"retinue {version('retinue')}")
        raise typer.Exit


def _retinue(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Run teams of LLM agents, and look at what they did."""


def make_app() -> typer.Typer:
    app = typer.Typer(
        cls=Commands,
        callback=_retinue,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # rich would double the time that help takes
        pretty_exceptions_enable=False,  # they can show locals, and so keys
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        epilog="Exit codes: 0 completed, 1 failed, 2 bad usage or definition, 3 paused, 130 interrupted.",
    )
    for command in _COMMANDS:
        app.command()(command)
    app.add_typer(memories)
    app.add_typer(schedules)
    app.add_typer(eval_commands())
    return app


def main() -> None:
    show_logs_plainly()
    with kept_out_of_git():
        make_app()(prog_name="retinue")
