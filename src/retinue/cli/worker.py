"""`retinue worker`."""

from typing import Annotated, Literal

import typer

from retinue.cli import options
from retinue.cli.invocation import Invocation
from retinue.cli.temporal_options import Namespace, TaskQueue, TemporalAddress, TemporalTls, read_temporal
from retinue.core.errors import ConfigError


def worker(
    target: options.Target,
    db: options.Db = options.DEFAULT_DB,
    temporal: TemporalAddress = None,
    namespace: Namespace = None,
    task_queue: TaskQueue = None,
    temporal_tls: TemporalTls = False,
    max_runs: Annotated[int, typer.Option(min=1, metavar="N", help="How many runs to do at once.")] = 100,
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
    model: options.ModelName = None,
    dep: options.Dep = None,
    workspace: options.Workspace = None,
    traceback: options.Traceback = False,
) -> None:
    """Do the runs that `serve --temporal` queues."""
    import logging

    from retinue.cli.target import load_target
    from retinue.engine.checks import check_tree

    workers = read_temporal(temporal, namespace, task_queue, temporal_tls)
    if workers is None:
        raise ConfigError("A worker needs --temporal HOST:PORT.")
    from retinue.temporal import Worker

    invocation = Invocation(target=target, db=db, model=model, deps=dep, workspace=workspace)
    dependencies = invocation.dependencies
    member = load_target(target)
    check_tree(member, model)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("retinue.temporal").setLevel(logging.INFO)
    invocation.keep_db_out_of_git()
    with invocation.runner(member, dependencies=dependencies, in_doubt=in_doubt, workers=workers) as runner:
        Worker(runner, max_runs=max_runs, drain_seconds=drain, max_crashes=max_crashes).run()
