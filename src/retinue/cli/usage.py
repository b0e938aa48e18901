"""`retinue usage`."""

import time
from datetime import UTC, datetime
from typing import Annotated

import typer

from retinue.cli import options
from retinue.core.errors import ConfigError

_MOMENT = "A date or time such as 2026-03-01, in UTC, or an age such as 30d."


def usage(
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD", help="Split by tenant, user, member, model or day. Repeatable."),
    ] = None,
    tenant: options.Tenant = None,
    all_tenants: options.AllTenants = False,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this user's calls.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"From this moment. {_MOMENT}")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Up to, but not including, this moment.")] = None,
    db: options.Db = options.DEFAULT_DB,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")] = False,
    traceback: options.Traceback = False,
) -> None:
    """Sum model calls, tokens and cost.

    Runs that have been deleted still count.
    """
    from retinue.cli.output import emit_json, say
    from retinue.cli.reports import print_usage
    from retinue.core.jsonio import dumps
    from retinue.core.usage import NO_USAGE
    from retinue.engine.runner import Runner

    fields = list(dict.fromkeys(name for item in by or () for name in item.lower().replace(",", " ").split()))
    options.one_tenant_or_all(tenant, all_tenants)
    start, end = _moment(since, "--since"), _moment(until, "--until")
    with Runner(db=options.existing_db(db)) as runner:
        all_tenants = all_tenants or (tenant is None and "tenant" in fields)
        rows = runner.usage_by(fields, tenant=tenant, all_tenants=all_tenants, user_id=user, since=start, until=end)
        hidden = not (rows or tenant or all_tenants) and any(
            key[0] for key in runner.usage_by(["tenant"], all_tenants=True)
        )
    if json:
        for key, used in (rows if rows or fields else {(): NO_USAGE}).items():
            line = {**dict(zip(fields, key, strict=True)), **used.to_dict()}
            del line["tool_calls"]  # the ledger has none
            emit_json(dumps(line).decode())
    elif rows:
        print_usage(fields, rows)
    else:
        say("No model calls." + options.TENANT_HINT * hidden)


def _moment(text: str | None, flag: str) -> float | None:
    if text is None:
        return None
    if (age := options.read_age(text)) is not None:
        return max(0.0, time.time() - age)
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ConfigError(f"{flag} cannot be {text!r}. {_MOMENT}") from None
    return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
