"""`retinue serve` and `retinue ui`."""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retinue.cli import access_options as access
from retinue.cli.exits import BAD_USAGE, FAILED, report
from retinue.cli.invocation import Invocation
from retinue.cli.logs import LogFormat, log_runs, start_logging
from retinue.cli.options import DB_VARIABLE, DEFAULT_DB, Db, Dep, ModelName, Targets, Workspace, existing_db
from retinue.cli.quota_option import QuotaText, read_quota
from retinue.cli.temporal_options import Namespace, TaskQueue, TemporalAddress, TemporalTls, read_temporal
from retinue.core.errors import ConfigError, RetinueError

if TYPE_CHECKING:
    from fastapi import FastAPI

_LOOPBACK = "127.0.0.1"

Host = Annotated[str, typer.Option("--host", metavar="ADDRESS", help="Any but loopback needs tokens or an issuer.")]
Port = Annotated[int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="0 takes a free one.")]
MaxRuns = Annotated[
    int, typer.Option("--max-runs", metavar="N", min=1, help="Runs in flight in each process. More get 429.")
]
Demo = Annotated[bool, typer.Option("--demo", help="Open it on scripted runs. It needs no model and no journal.")]
MaxBody = Annotated[int, typer.Option("--max-body", metavar="BYTES", min=1, help="A larger body gets 413.")]
Drain = Annotated[
    float, typer.Option("--drain", metavar="SECONDS", min=0, help="How long SIGTERM waits for runs in flight.")
]
Processes = Annotated[int, typer.Option("--workers", metavar="N", min=1, help="Processes, to use several cores.")]
ClientState = Annotated[
    list[str] | None,
    typer.Option(
        "--client-state", metavar="KEY", help="A key of the state that an AG-UI client may write. Repeatable."
    ),
]
Metrics = Annotated[bool, typer.Option("--metrics", help="Give Prometheus metrics at /metrics.")]


def serve(
    target: Targets,
    host: Host = _LOOPBACK,
    port: Port = 8000,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
    dep: Dep = None,
    workspace: Workspace = None,
    tokens: access.Tokens = None,
    oidc_issuer: access.Issuer = None,
    oidc_audience: access.Audience = None,
    user_claim: access.UserClaim = None,
    tenant_claim: access.TenantClaim = None,
    roles_claim: access.RolesClaim = None,
    tenant: access.Tenant = None,
    hide: access.Hide = None,
    allow_host: access.AllowHost = None,
    allow_origin: access.AllowOrigin = None,
    client_state: ClientState = None,
    max_runs: MaxRuns = 1000,
    max_body: MaxBody = 4 * 1024 * 1024,
    drain: Drain = 25,
    quota: QuotaText = None,
    workers: Processes = 1,
    metrics: Metrics = False,
    log_format: LogFormat = "text",
    temporal: TemporalAddress = None,
    namespace: Namespace = None,
    task_queue: TaskQueue = None,
    temporal_tls: TemporalTls = False,
) -> None:
    """Put members behind an HTTP API, with an inspector."""
    from retinue.cli.target import load_target
    from retinue.engine.execution.checks import check_tree
    from retinue.server import create_app

    oidc = access.read_oidc(
        oidc_issuer, oidc_audience, user_claim=user_claim, tenant_claim=tenant_claim, roles_claim=roles_claim
    )
    options = access.read_access(host, tokens, oidc, allow_host, hide)
    options.update(tenant=tenant, max_runs=max_runs, max_body_bytes=max_body, drain_seconds=drain, metrics=metrics)
    if workers > 1 and db == ":memory:":
        raise ConfigError("--workers needs a database that the processes can share, not :memory:.")
    invocation = Invocation(target=target[0], db=db, model=model, deps=dep, workspace=workspace)
    settings = {"dependencies": invocation.dependencies, "quota": read_quota(quota)}
    say = start_logging(log_format)

    def make_app() -> "FastAPI":
        members = list(map(load_target, target))
        fleet = read_temporal(temporal, namespace, task_queue, temporal_tls)
        if fleet is None:  # otherwise it is the workers that need models and keys
            for member in members:
                check_tree(member, model)
        runners = [invocation.runner(member, workers=fleet, **settings) for member in members]
        invocation.keep_db_out_of_git()
        log_runs(runners, log_format)
        return create_app(runners, allowed_origins=allow_origin or (), client_state=client_state or (), **options)

    _listen(make_app, host, port, say, workers)


def ui(
    db: Db = DEFAULT_DB,
    host: Host = _LOOPBACK,
    port: Port = 8001,
    tokens: access.Tokens = None,
    tenant: access.Tenant = None,
    hide: access.Hide = None,
    allow_host: access.AllowHost = None,
    demo: Demo = False,
) -> None:
    """Inspect a journal's runs in the browser."""
    from retinue.engine.runner import Runner
    from retinue.server import create_app

    options = access.read_access(host, tokens, None, allow_host, hide)
    options.update(tenant=tenant)
    if not demo:
        return _listen(lambda: create_app(Runner(db=existing_db(db)), **options), host, port, start_logging("text"))
    if db not in (DEFAULT_DB, os.environ.get(DB_VARIABLE)):
        raise ConfigError("The demo has a journal of its own. Leave out --db.")
    from retinue.demo.runs import demo_runners

    with demo_runners() as runners:
        app = create_app(runners, drain_seconds=0, **options)
        _listen(lambda: app, host, port, start_logging("text"), open_at="/#/runs")


def _listen(
    make_app: Callable[[], "FastAPI"],
    host: str,
    port: int,
    say: Callable[[str], None],
    count: int = 1,
    open_at: str = "",
) -> None:
    from retinue.server.listen import bind, listen
    from retinue.server.processes import Ready, Supervisor

    app = make_app() if count == 1 else None  # a wrong target is reported before a port that is taken
    with bind(host, port) as listener:
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        where = f"at {url} (the API is described at /docs). Ctrl-C stops it."

        def serve_in_child(ready: Ready) -> int:
            try:
                listen(make_app(), listener, ready, say)
            except RetinueError as error:
                report(error)
                return BAD_USAGE if isinstance(error, ConfigError) else FAILED
            return 0

        if app is None:
            raise typer.Exit(
                Supervisor(serve_in_child, listener, say).run(count, f"Serving from {count} processes {where}")
            )
        members: dict[str, Any] = app.state.service.members
        what = f"Serving {', '.join(members)}" if members else "The inspector is"
        if open_at and sys.stderr.isatty():
            typer.launch(url + open_at)
        listen(app, listener, lambda: say(f"{what} {where}"), say)
