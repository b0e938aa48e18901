"""`retinue chat`."""

import sys
from collections.abc import Iterator

import typer

from retinue.cli import exits, options
from retinue.core.errors import ConfigError


def chat(
    target: options.Target,
    model: options.ModelName = None,
    db: options.Db = options.DEFAULT_DB,
    session: options.Session = None,
    user: options.User = None,
    tenant: options.Tenant = None,
    metadata: options.Metadata = None,
    dep: options.Dep = None,
    workspace: options.Workspace = None,
    traceback: options.Traceback = False,
) -> None:
    """Talk with an agent or a team, in a stored session.

    Ctrl-C cancels a turn, and Ctrl-D leaves. With no terminal, each line of stdin is a message.
    """
    import secrets

    from retinue.cli.asking import say_command
    from retinue.cli.drive import Invocation, follow, session_explained, settle
    from retinue.cli.output import say, stdout_kept_clean
    from retinue.cli.target import load_target
    from retinue.engine.execution.checks import check_tree

    labels = options.read_pairs(metadata, "--metadata")
    invocation = Invocation(target=target, db=db, tenant=tenant, model=model, deps=dep, workspace=workspace)
    member = load_target(target)
    check_tree(member, model)  # before the person types a message
    session = session or f"chat-{secrets.token_hex(4)}"
    given = invocation.dependencies
    with stdout_kept_clean(), invocation.runner(member) as runner, session_explained(runner, invocation, session, user):
        earlier = runner.runs(tenant=tenant, session_id=session, user_id=user, limit=1)
        begun = bool(earlier)
        say((member.name, "bold"), (f" · session {session}{' · Ctrl-D leaves' * options.at_terminal()}", "dim"))
        try:
            if earlier and earlier[0].status == "paused" and options.at_terminal():
                settle(runner, earlier[0], invocation)
            for message in _messages():
                try:
                    stream = runner.run(
                        message,
                        stream=True,
                        tenant=tenant,
                        session_id=session,
                        user_id=user,
                        metadata=labels,
                        dependencies=given,
                    )
                    settle(runner, follow(stream, invocation), invocation)
                except typer.Exit:
                    # A person may go on after a turn that failed or was cancelled. A script is told.
                    if not options.at_terminal() or runner.get(stream.run_id, tenant=tenant).status == "paused":
                        raise
                begun = True
        finally:
            if begun:
                owner = ["--user", user] if user else []
                say_command(invocation, "continue this chat", "chat", "--session", session, *owner)


def _messages() -> Iterator[str]:
    from retinue.cli.asking import read_line
    from retinue.cli.output import say

    if not options.at_terminal():
        try:
            yield from (text for line in sys.stdin.buffer if (text := line.decode("utf-8-sig").strip()))
        except UnicodeDecodeError:
            raise ConfigError("A message on stdin is not UTF-8 text.") from None
        return
    while True:
        say()
        try:
            message = read_line("> ")
        except (EOFError, KeyboardInterrupt) as leaving:
            say()
            raise typer.Exit(0 if isinstance(leaving, EOFError) else exits.INTERRUPTED) from None
        if message:
            yield message
