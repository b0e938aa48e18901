"""`retinue mcp`."""

import os
import shlex
import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from retinue.cli import options
from retinue.core.errors import ConfigError, missing_extra

if TYPE_CHECKING:
    import socket

_DEFAULT_PORT = 8000


def mcp(
    target: options.Targets,
    http: Annotated[
        bool, typer.Option("--http", help="Serve streamable HTTP on 127.0.0.1, in place of stdio.")
    ] = False,
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, metavar="N", help=f"The port for --http; 0 picks one. Default: {_DEFAULT_PORT}."
        ),
    ] = None,
    model: options.ModelName = None,
    db: options.Db = options.DEFAULT_DB,
    session: options.Session = None,
    user: options.User = None,
    tenant: options.Tenant = None,
    metadata: options.Metadata = None,
    dep: options.Dep = None,
    workspace: options.Workspace = None,
    hide_errors: Annotated[bool, typer.Option("--hide-errors", help="Tell the client only that a run failed.")] = False,
    traceback: options.Traceback = False,
) -> None:
    """Serve agents or teams as MCP tools."""
    import asyncio
    import contextlib
    import importlib.util

    from retinue.cli.invocation import Invocation
    from retinue.cli.output import say
    from retinue.cli.target import load_target
    from retinue.engine.execution.checks import check_tree

    if importlib.util.find_spec("mcp") is None:
        raise missing_extra("mcp", "retinue mcp")
    if port is not None and not http:
        raise ConfigError("--port goes with --http.")
    from retinue.mcp_server.service import Service, make_server
    from retinue.mcp_server.transports import serve_http, serve_stdio

    invocations = [
        Invocation(target=one, db=db, tenant=tenant, model=model, deps=dep, workspace=workspace) for one in target
    ]
    labels, dependencies = options.read_pairs(metadata, "--metadata"), invocations[0].dependencies
    wire = None if http else _take_stdio()
    folder = invocations[0].folder
    members = list(map(load_target, target))
    for member in members:
        check_tree(member, model)
    invocations[0].keep_db_out_of_git()
    names = ", ".join(member.name for member in members)

    def resume_command(invocation: Invocation, run_id: str) -> str:
        return f"cd {shlex.quote(folder)} && {invocation.command('resume', run_id)}"

    async def serve() -> None:
        async with contextlib.AsyncExitStack() as runners:
            services = []
            for invocation, member in zip(invocations, members, strict=True):
                runner = await runners.enter_async_context(invocation.runner(member))
                await runner.runs_async(limit=1)  # a database that cannot be opened should fail now, not on each call
                service = Service(
                    runner,
                    member,
                    resume_command=partial(resume_command, invocation),
                    session_id=session,
                    user_id=user,
                    tenant=tenant,
                    metadata=labels,
                    dependencies=dependencies,
                    hide_errors=hide_errors,
                )
                services.append(service)
            server = make_server(services)
            if wire:
                say(f"Serving {names} over MCP on stdio.")
                return await serve_stdio(server, *wire)
            with _listen(_DEFAULT_PORT if port is None else port) as listener:
                say(f"Serving {names} over MCP at http://127.0.0.1:{listener.getsockname()[1]}/mcp")
                await serve_http(server, listener)

    asyncio.run(serve())


def _take_stdio() -> tuple[TextIO, TextIO]:
    """Keep stdin and stdout for the protocol. From here on the user's code reads nothing, and prints to stderr."""
    reader, writer = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return (
        open(reader, encoding="utf-8", errors="replace", closefd=False),
        open(writer, "w", encoding="utf-8", newline="\n", closefd=False),
    )


def _listen(port: int) -> "socket.socket":
    import socket

    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise ConfigError(f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Give --port.") from None
