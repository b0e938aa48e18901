"""`retinue serve` and `retinue ui`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retinue.cli.invocation import Invocation
from retinue.cli.options import DEFAULT_DB, Db, Dep, ModelName, Target, Workspace, existing_db
from retinue.cli.temporal_options import Namespace, TaskQueue, TemporalAddress, TemporalTls, read_temporal
from retinue.core.errors import ConfigError

if TYPE_CHECKING:
    from retinue.engine.runner import Runner

_LOOPBACK = "127.0.0.1"

Host = Annotated[str, typer.Option("--host", metavar="ADDRESS", help="Any but loopback needs tokens.")]
Port = Annotated[int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="0 takes a free one.")]
Tokens = Annotated[
    Path | None,
    typer.Option("--tokens", metavar="FILE", help="Lines of USER:TOKEN. $RETINUE_TOKENS takes the same, with commas."),
]
AllowHost = Annotated[
    list[str] | None,
    typer.Option("--allow-host", metavar="NAME", help="A Host to accept, as from a proxy. Repeatable."),
]
AllowOrigin = Annotated[
    list[str] | None, typer.Option("--allow-origin", metavar="URL", help="A site whose pages may call. Repeatable.")
]
MaxRuns = Annotated[int, typer.Option("--max-runs", metavar="N", min=1, help="Runs in flight. More get 429.")]
MaxBody = Annotated[int, typer.Option("--max-body", metavar="BYTES", min=1, help="A larger body gets 413.")]
Drain = Annotated[
    float, typer.Option("--drain", metavar="SECONDS", min=0, help="How long SIGTERM waits for runs in flight.")
]


def serve(
    target: Target,
    host: Host = _LOOPBACK,
    port: Port = 8000,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
    dep: Dep = None,
    workspace: Workspace = None,
    tokens: Tokens = None,
    allow_host: AllowHost = None,
    allow_origin: AllowOrigin = None,
    max_runs: MaxRuns = 1000,
    max_body: MaxBody = 4 * 1024 * 1024,
    drain: Drain = 25,
    temporal: TemporalAddress = None,
    namespace: Namespace = None,
    task_queue: TaskQueue = None,
    temporal_tls: TemporalTls = False,
) -> None:
    """Put a member behind an HTTP API, with an inspector."""
    from retinue.cli.target import load_target
    from retinue.engine.checks import check_tree

    access = _access(host, tokens, allow_host)
    invocation = Invocation(target=target, db=db, model=model, deps=dep, workspace=workspace)
    member = load_target(target)
    workers = read_temporal(temporal, namespace, task_queue, temporal_tls)
    if workers is None:  # otherwise it is the workers that need models and keys
        check_tree(member, model)
    runner = invocation.runner(member, dependencies=invocation.dependencies, workers=workers)
    invocation.keep_db_out_of_git()
    limits = {"max_runs": max_runs, "max_body_bytes": max_body, "drain_seconds": drain}
    _listen(runner, f"Serving {member.name}", host, port, allowed_origins=allow_origin or (), **access, **limits)


def ui(
    db: Db = DEFAULT_DB, host: Host = _LOOPBACK, port: Port = 8001, tokens: Tokens = None, allow_host: AllowHost = None
) -> None:
    """Inspect a journal's runs in the browser."""
    from retinue.engine.runner import Runner

    access = _access(host, tokens, allow_host)
    _listen(Runner(db=existing_db(db)), "The inspector is", host, port, **access)


def _access(host: str, file: Path | None, hosts: list[str] | None) -> dict[str, Any]:
    from retinue.server.addresses import is_loopback
    from retinue.server.tokens import VARIABLE, read_tokens

    tokens = read_tokens(file)
    if is_loopback(host):
        return {"tokens": tokens, "allowed_hosts": hosts or ()}
    if tokens is None:
        raise ConfigError(
            f"On {host!r}, anyone on the network could use and read every run."
            f" Set {VARIABLE}=USER:TOKEN or give --tokens FILE, or leave --host out."
        )
    return {"tokens": tokens, "allowed_hosts": hosts or None}


def _listen(runner: "Runner[Any]", what: str, host: str, port: int, **options: Any) -> None:
    from retinue.cli.output import say
    from retinue.server import create_app
    from retinue.server.listen import bind, listen

    app = create_app(runner, **options)
    with bind(host, port) as listener:
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        listen(app, listener, f"{what} at {url} (the API is described at /docs). Ctrl-C stops it.", say)
