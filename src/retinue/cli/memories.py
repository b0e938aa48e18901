"""`retinue memories`: lists, corrects and deletes what agents remember about a user."""

import time
from typing import Annotated

import typer

from retinue.cli import options

memories = typer.Typer(
    name="memories",
    help="List, correct and delete what agents remember about a user.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Id = Annotated[str, typer.Argument(metavar="ID", help="A memory's id, as `retinue memories list` shows it.")]
User = Annotated[str, typer.Option("--user", metavar="ID", help="Whose memories.")]
Tenant = Annotated[str | None, typer.Option("--tenant", metavar="ID", help="The user's tenant, if they have one.")]


@memories.command("list")
def list_memories(
    user: User,
    tenant: Tenant = None,
    db: options.Db = options.DEFAULT_DB,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    traceback: options.Traceback = False,
) -> None:
    """List a user's memories, newest first, with the runs that they came from."""
    from retinue.cli.output import emit, emit_json, say
    from retinue.core.jsonio import dumps
    from retinue.engine.runner import Runner
    from retinue.view.text import harmless, one_line

    with Runner(db=options.existing_db(db)) as runner:
        found = runner.memories(user_id=user, tenant=tenant)
    for memory in found:
        if json:
            emit_json(dumps(memory).decode())
        else:
            day, text = time.strftime("%Y-%m-%d", time.localtime(memory.updated)), " ".join(memory.text.split())
            emit(harmless(f"{memory.id}  {day}  {one_line(memory.run_id)}  {text}"))
    if not found and not json:
        say("No memories.")


@memories.command()
def correct(
    id: Id,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What it should say.")],
    user: User,
    tenant: Tenant = None,
    db: options.Db = options.DEFAULT_DB,
    traceback: options.Traceback = False,
) -> None:
    """Change a memory's text."""
    from retinue.cli.output import emit
    from retinue.engine.runner import Runner

    with Runner(db=options.existing_db(db)) as runner:
        runner.correct_memory(id, text, user_id=user, tenant=tenant)
    emit("Corrected.")


@memories.command()
def delete(
    id: Id, user: User, tenant: Tenant = None, db: options.Db = options.DEFAULT_DB, traceback: options.Traceback = False
) -> None:
    """Erase a memory, with its vector."""
    from retinue.cli.output import emit
    from retinue.engine.runner import Runner

    with Runner(db=options.existing_db(db)) as runner:
        runner.delete_memory(id, user_id=user, tenant=tenant)
    emit("Deleted.")
