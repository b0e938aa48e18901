"""`retinue mcp`."""

import os
import shlex
import sys
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from retinue.cli import options
from retinue.core.errors import ConfigError, missing_extra

if TYPE_CHECKING:
    import socket

_DEFAULT_PORT = 8000


def mcp(
    target: options.Target,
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
    metadata: options.Metadata = None,
    dep: options.Dep = None,
    workspace: options.Workspace = None,
    traceback: options.Traceback = False,
) -> None:
    """Serve an agent or a team as an MCP tool."""
    import asyncio
    import importlib.util

    from retinue.cli.invocation import Invocation
    from retinue.cli.output import say
    from retinue.cli.target import load_target
    from retinue.engine.checks import check_tree

    if importlib.util.find_spec("mcp") is None:
        raise missing_extra("mcp", "retinue mcp")
    if port is not None and not http:
        raise ConfigError("--port goes with --http.")
    from retinue.mcp_server.service import Service
    from retinue.mcp_server.transports import serve_http, serve_stdio

    invocation = Invocation(target=target, db=db, model=model, deps=dep, workspace=workspace)
    labels, dependencies = options.read_pairs(metadata, "--metadata"), invocation.dependencies
    wire = None if http else _take_stdio()
    folder = invocation.folder
    member = load_target(target)
    check_tree(member, model)
    invocation.keep_db_out_of_git()

    async def serve() -> None:
        async with invocation.runner(member) as runner:
            await runner.runs_async(limit=1)  # a database that cannot be opened should fail now, not on each call
            service = Service(
                runner,
                member,
                resume_command=lambda run_id: f"cd {shlex.quote(folder)} && {invocation.command('resume', run_id)}",
                session_id=session,
                metadata=labels,
                dependencies=dependencies,
            )
            if wire:
                say(f"Serving {member.name} over MCP on stdio.")
                return await serve_stdio(service.server, *wire)
            with _listen(_DEFAULT_PORT if port is None else port) as listener:
                say(f"Serving {member.name} over MCP at http://127.0.0.1:{listener.getsockname()[1]}/mcp")
                await serve_http(service.server, listener)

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
