"""`retinue index`: indexes documents ahead of an agent's first search."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Annotated

import typer

from retinue.cli import options
from retinue.cli.exits import FAILED


def index(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, or folders of them.")],
    embedder: Annotated[
        str | None, typer.Option(metavar="MODEL", help="local or provider:model, as the agent's Knowledge has it.")
    ] = None,
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The name that Knowledge has.")] = "knowledge",
    tenant: Annotated[str | None, typer.Option(metavar="ID", help="Whose they are. Default: everyone's.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take these paths out of the index instead.")] = False,
    db: options.Db = options.DEFAULT_DB,
    json: Annotated[bool, typer.Option("--json", help="Print what was done as JSON.")] = False,
    traceback: options.Traceback = False,
) -> None:
    """Index Markdown, text, HTML and PDF files for Knowledge.

    Only what has changed is indexed again. A file that cannot be read is named and left out.
    """
    from retinue.cli.output import emit, emit_json, say
    from retinue.core.jsonio import dumps
    from retinue.tools.retrieval.knowledge import Knowledge, unindex
    from retinue.view.text import counted

    if remove:
        report = unindex(paths, options.existing_db(db), name, tenant)
    else:
        knowledge = Knowledge(*paths, db=db, embedder=embedder, name=name, tenant=tenant)
        with _progress() as show:
            report = knowledge.index(show)
    for file, reason in report.skipped.items():
        say(("Left out ", "yellow"), f"{file}: {reason}.")
    if json:
        emit_json(dumps(report).decode())
    elif remove:
        emit(f"Removed {counted(len(report.removed), 'file')}.")
    else:
        embedded = f" Embedded {counted(report.embedded, 'passage')}." if embedder else ""
        emit(
            f"Indexed {counted(len(report.indexed), 'file')}; {len(report.unchanged):,} unchanged, "
            f"{len(report.removed):,} removed, {len(report.skipped):,} left out.{embedded}"
        )
    if not (remove or report.indexed or report.unchanged or report.removed):
        say(("Error: ", "bold red"), "There is no document there that can be read.")
        raise typer.Exit(FAILED)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """Bars on a terminal. In a log, a line for each tenth of a stage."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeRemainingColumn

    from retinue.cli.output import say
    from retinue.view.text import console_on

    console = console_on(sys.stderr)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bars = Progress(*columns, console=console, transient=True)
    tasks: dict[str, TaskID] = {}
    tenths: dict[str, int] = {}

    def show(stage: str, done: int, total: int) -> None:
        label = "Reading files" if stage == "reading" else "Embedding passages"
        if console.is_terminal:
            if stage not in tasks:
                tasks[stage] = bars.add_task(label, total=total)
            bars.update(tasks[stage], completed=done)
        elif (tenth := 10 * done // total) > tenths.get(stage, 0):
            tenths[stage] = tenth
            say(f"{label}: {done:,} of {total:,}")

    with bars if console.is_terminal else contextlib.nullcontext():
        yield show
