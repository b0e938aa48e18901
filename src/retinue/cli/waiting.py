"""`retinue signal`, `wake` and `schedules`: the commands for runs that wait for a time or for the outside world."""

from datetime import datetime
from typing import Annotated

import typer

from retinue.cli import exits, options
from retinue.cli.records import open_runs
from retinue.core.errors import ConfigError

schedules = typer.Typer(name="schedules", help="Start runs at set times.", no_args_is_help=True, rich_markup_mode=None)

_Id = Annotated[str, typer.Argument(metavar="ID", help="A name for the schedule.")]


def signal(
    run_id: Annotated[str, typer.Argument(metavar="RUN_ID")],
    name: Annotated[str, typer.Argument(metavar="NAME", help="What the run passes to ctx.receive.")],
    value: Annotated[str, typer.Argument(metavar="[VALUE]", help="As JSON.", show_default=False)] = "null",
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="Drop it if this key was sent before.")
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    tenant: options.Tenant = None,
    traceback: options.Traceback = False,
) -> None:
    """Send a signal to a run.

    A server, a worker or `retinue wake` then goes on with the run.
    """
    from retinue.cli.output import emit
    from retinue.core.jsonio import loads

    try:
        data = loads(value)
    except ValueError:
        raise ConfigError(f"The value {value!r:.60} is not JSON. Put text in double quotes: '\"like this\"'.") from None
    with open_runs(db) as runner:
        is_new = runner.signal(run_id, name, data, key=key, tenant=tenant)
    emit("Stored." if is_new else "The run has had a signal with that key, so this one was dropped.")


def wake(
    target: options.Target,
    db: options.Db = options.DEFAULT_DB,
    model: options.ModelName = None,
    dep: options.Dep = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    traceback: options.Traceback = False,
) -> None:
    """Go on with the runs that are due, in every tenant, and start those of schedules that are due.

    A server and a worker do this by themselves. It exits with 1 if any of the runs failed.
    """
    from retinue.cli.invocation import Invocation
    from retinue.cli.output import emit_json, say, stdout_kept_clean
    from retinue.cli.reports import print_runs
    from retinue.cli.target import load_target
    from retinue.core.jsonio import dumps

    invocation = Invocation(target=target, db=options.existing_db(db), model=model, deps=dep)
    with stdout_kept_clean(), invocation.runner(load_target(target)) as runner:
        results = runner.wake(dependencies=invocation.dependencies)
    if json:
        for result in results:
            emit_json(dumps(result.to_dict()).decode())
    elif results:
        print_runs(results)
    else:
        say("No run went on.")
    if any(result.status == "failed" for result in results):
        raise typer.Exit(exits.FAILED)


@schedules.command("add")
def add_schedule(
    target: options.Target,
    id: _Id,
    task: Annotated[str, typer.Argument(metavar="TASK", help="The input of each run.")],
    cron: Annotated[str, typer.Option(metavar="LINE", help='When to run, such as "30 9 * * MON-FRI".')],
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="Such as Europe/Paris.")] = "UTC",
    session: options.Session = None,
    user: options.User = None,
    tenant: options.Tenant = None,
    model: options.ModelName = None,
    db: options.Db = options.DEFAULT_DB,
    traceback: options.Traceback = False,
) -> None:
    """Add a schedule, or replace the one with this id."""
    from retinue.cli.invocation import Invocation
    from retinue.cli.output import emit
    from retinue.cli.target import load_target

    invocation = Invocation(target=target, db=db, model=model)
    with invocation.runner(load_target(target)) as runner:
        made = runner.schedule(id, task, cron=cron, timezone=timezone, session_id=session, user_id=user, tenant=tenant)
    emit(f"Its next run is at {_when(made.next_time, made.timezone)}.")


@schedules.command("list")
def list_schedules(
    tenant: options.Tenant = None,
    all_tenants: options.AllTenants = False,
    db: options.Db = options.DEFAULT_DB,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    traceback: options.Traceback = False,
) -> None:
    """List the schedules, each with its next time."""
    from retinue.cli.output import emit, emit_json, say
    from retinue.core.jsonio import dumps
    from retinue.view.text import one_line

    options.one_tenant_or_all(tenant, all_tenants)
    with open_runs(db) as runner:
        found = runner.schedules(tenant=tenant, all_tenants=all_tenants)
    for one in found:
        if json:
            emit_json(dumps(one.to_dict()).decode())
        else:
            name = one_line(f"{one.tenant}: {one.id}" if all_tenants and one.tenant else one.id)
            emit(f"{name} ({one_line(one.member)}, {one_line(one.cron)}): next at {_when(one.next_time, one.timezone)}")
    if not (found or json):
        say("No schedules.")


@schedules.command("delete")
def delete_schedule(
    id: _Id, tenant: options.Tenant = None, db: options.Db = options.DEFAULT_DB, traceback: options.Traceback = False
) -> None:
    """Delete a schedule. The runs that it has started stay."""
    from retinue.cli.output import emit

    with open_runs(db) as runner:
        runner.unschedule(id, tenant=tenant)
    emit("Deleted.")


def _when(moment: float | None, timezone: str) -> str:
    from zoneinfo import ZoneInfo

    return "no time" if moment is None else f"{datetime.fromtimestamp(moment, ZoneInfo(timezone)):%Y-%m-%d %H:%M %Z}"
