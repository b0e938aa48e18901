"""`retinue runs`, `inbox`, `show`, `cancel` and `prune`: the commands that need only the database."""

from datetime import timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retinue.cli import options
from retinue.core.errors import ConfigError

if TYPE_CHECKING:
    from retinue.engine.runner import Runner

Status = StrEnum("Status", "queued running interrupted paused completed failed cancelled")


def open_runs(db: str) -> "Runner[Any]":
    from retinue.engine.runner import Runner, service_of

    runner: Runner[Any] = Runner(db=options.existing_db(db))
    service_of(runner).reader.expects_recovery = False
    return runner


def _tenant_hint(runner: "Runner[Any]") -> str:
    return options.TENANT_HINT if any(run.tenant for run in runner.runs(all_tenants=True, limit=20)) else ""


def runs(
    status: Annotated[
        Status | None, typer.Option(metavar="STATUS", help=f"Only these runs: {', '.join(Status)}.")
    ] = None,
    member: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs of this root member.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only this session's runs.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this user's runs.")] = None,
    tenant: options.Tenant = None,
    all_tenants: options.AllTenants = False,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only runs with this in their id or input.")
    ] = None,
    metadata: options.Metadata = None,
    max_score: Annotated[
        float | None, typer.Option(metavar="SCORE", min=0, max=1, help="Only runs whose feedback is this or less.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=100_000, help="At most this many.")] = 20,
    before: Annotated[str | None, typer.Option(metavar="RUN_ID", help="Only runs older than this one.")] = None,
    db: options.Db = options.DEFAULT_DB,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    traceback: options.Traceback = False,
) -> None:
    """List stored runs, newest first."""
    from retinue.cli.output import emit_json, say
    from retinue.cli.reports import print_runs
    from retinue.core.jsonio import dumps

    wanted: Any = status and status.value
    labels = options.read_pairs(metadata, "--metadata")
    options.one_tenant_or_all(tenant, all_tenants)
    with open_runs(db) as runner:
        found = runner.runs(
            tenant=tenant,
            all_tenants=all_tenants,
            search=search,
            max_score=max_score,
            status=wanted,
            member=member,
            session_id=session,
            user_id=user,
            metadata=labels,
            before=before,
            limit=limit + 1,
        )
        hint = "" if found or tenant or all_tenants else _tenant_hint(runner)
    page = found[:limit]
    if json:
        for result in page:
            emit_json(dumps(result.to_dict()).decode())
    elif page:
        print_runs(page, tenants=all_tenants)
    else:
        say(f"No runs.{hint}")
    if len(found) > limit:
        say((f"There are older runs. For the next page, add: --before {page[-1].run_id}", "dim"))


def inbox(
    user: Annotated[str, typer.Argument(metavar="USER", help="The person whose inbox it is.")],
    role: options.Roles = None,
    tenant: options.Tenant = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=100_000, help="At most this many runs.")] = 20,
    before: Annotated[str | None, typer.Option(metavar="RUN_ID", help="Only runs older than this one.")] = None,
    db: options.Db = options.DEFAULT_DB,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    traceback: options.Traceback = False,
) -> None:
    """List the requests that a person may answer."""
    from retinue.cli.output import emit_json, say
    from retinue.cli.reports import print_inbox
    from retinue.core.callers import Caller
    from retinue.core.jsonio import dumps

    caller = Caller(user, tenant=tenant, roles=role or ())
    with open_runs(db) as runner:
        found = runner.inbox(caller, before=before, limit=limit + 1)
    page = found[:limit]
    if json:
        for result in page:
            emit_json(dumps(result.to_dict()).decode())
    elif page:
        print_inbox(page, caller)
    else:
        say("Nothing is waiting.")
    if len(found) > limit:
        say((f"There are older runs. For the next page, add: --before {page[-1].run_id}", "dim"))


def show(
    run_id: Annotated[str | None, typer.Argument(metavar="RUN_ID", help="Default: the newest run.")] = None,
    tenant: options.Tenant = None,
    db: options.Db = options.DEFAULT_DB,
    json: Annotated[bool, typer.Option("--json", help="Print the run, its members and its events as JSON.")] = False,
    traceback: options.Traceback = False,
) -> None:
    """Show a run's tree, with time and tokens by member."""
    from retinue.cli.reports import print_run, print_run_as_json

    with open_runs(db) as runner:
        found = runner.runs(tenant=tenant, limit=1) if run_id is None else [runner.get(run_id, tenant=tenant)]
        if not found:
            raise ConfigError("There are no runs to show.")
        events = runner.events(found[0].run_id, tenant=tenant)
    (print_run_as_json if json else print_run)(found[0], events)


def cancel(
    run_id: Annotated[str, typer.Argument(metavar="RUN_ID")],
    tenant: options.Tenant = None,
    db: options.Db = options.DEFAULT_DB,
    traceback: options.Traceback = False,
) -> None:
    """Stop a run for good, wherever it is working or waiting."""
    from retinue.cli.output import emit

    with open_runs(db) as runner:
        status = runner.cancel(run_id, tenant=tenant).status
    emit("Cancelled." if status == "cancelled" else f"The run had already {status}, and is left as it is.")


def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="A number and s, m, h, d or w, such as 30d.")],
    tenant: options.Tenant = None,
    all_tenants: options.AllTenants = False,
    db: options.Db = options.DEFAULT_DB,
    traceback: options.Traceback = False,
) -> None:
    """Delete old runs that have ended.

    Their messages leave their sessions' history. Sessions keep their state, and runs that are waiting or working stay.
    """
    from retinue.cli.output import emit, say
    from retinue.view.text import counted

    age = options.read_age(older_than)
    options.one_tenant_or_all(tenant, all_tenants)
    if age is None:
        raise ConfigError(f"--older-than takes a number and s, m, h, d or w, such as 30d, not {older_than!r}.")
    with open_runs(db) as runner:
        count = runner.prune(older_than=timedelta(seconds=age), tenant=tenant, all_tenants=all_tenants)
        left_alone = not (tenant or all_tenants) and _tenant_hint(runner)
    emit(f"Deleted {counted(count, 'run')}.")
    if left_alone:
        say(("Tenants' runs were left alone. To prune them, add --tenant NAME or --all-tenants.", "dim"))
