"""`retinue worker`."""

from typing import Annotated, Literal

import typer

from retinue.cli import options
from retinue.cli.invocation import Invocation
from retinue.cli.logs import LogFormat, log_runs, start_logging
from retinue.cli.quota_option import QuotaText, read_quota
from retinue.cli.temporal_options import Namespace, TaskQueue, TemporalAddress, TemporalTls, read_temporal
from retinue.core.errors import ConfigError


def worker(
    target: options.Targets,
    db: options.Db = options.DEFAULT_DB,
    temporal: TemporalAddress = None,
    namespace: Namespace = None,
    task_queue: TaskQueue = None,
    temporal_tls: TemporalTls = False,
    max_runs: Annotated[int, typer.Option(min=1, metavar="N", help="Runs at once, from each task queue.")] = 100,
    drain: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long runs get to finish when the worker is stopped.")
    ] = 20,
    max_crashes: Annotated[
        int, typer.Option(min=1, metavar="N", help="Fail a run after this many workers in a row have died with it.")
    ] = 5,
    in_doubt: Annotated[
        Literal["pause", "report"],
        typer.Option(
            help="For a tool that a crash cut off: ask a person, or tell the model that its outcome is unknown."
        ),
    ] = "pause",
    quota: QuotaText = None,
    model: options.ModelName = None,
    dep: options.Dep = None,
    workspace: options.Workspace = None,
    metrics_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Give Prometheus metrics there, to anyone who asks.")
    ] = None,
    log_format: LogFormat = "text",
    traceback: options.Traceback = False,
) -> None:
    """Do the runs that `serve --temporal` queues."""
    import logging
    from contextlib import ExitStack

    from retinue.cli.target import load_target
    from retinue.engine.execution.checks import check_tree

    workers = read_temporal(temporal, namespace, task_queue, temporal_tls)
    if workers is None:
        raise ConfigError("A worker needs --temporal HOST:PORT.")
    from retinue.temporal import Worker

    invocation = Invocation(target=target[0], db=db, model=model, deps=dep, workspace=workspace)
    settings = {"dependencies": invocation.dependencies, "quota": read_quota(quota), "in_doubt": in_doubt}
    say = start_logging(log_format)
    members = list(map(load_target, target))
    for member in members:
        check_tree(member, model)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("retinue.temporal").setLevel(logging.INFO)
    invocation.keep_db_out_of_git()
    with ExitStack() as opened:
        runners = [opened.enter_context(invocation.runner(member, workers=workers, **settings)) for member in members]
        log_runs(runners, log_format)
        if metrics_address is not None:
            from retinue.metrics import Metrics

            say(f"Metrics are on port {Metrics(runners).listen(metrics_address)}.")
        Worker(runners, max_runs=max_runs, drain_seconds=drain, max_crashes=max_crashes).run()
