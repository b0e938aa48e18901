"""Sums from the ledger, for `Runner.usage` and `Runner.usage_by`."""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta

from retinue.core.errors import ConfigError, suggestion
from retinue.core.limits import is_number
from retinue.core.usage import Charge, Usage, total
from retinue.engine.options import UsageOptions, as_id, refuse_unknown
from retinue.engine.reading.scope import scope_of
from retinue.stores.base import Store
from retinue.stores.ledger import Ledger, LedgerFilter, Subtotal

_FIELDS: dict[str, Callable[[Subtotal], str | None]] = {
    "tenant": lambda line: line.tenant,
    "user": lambda line: line.user_id,
    "member": lambda line: line.charge.member,
    "model": lambda line: f"{line.charge.provider}:{line.charge.model}",
    "day": lambda line: (date(1970, 1, 1) + timedelta(line.day or 0)).isoformat(),
}


async def usage_by(store: Store, by: Sequence[str], options: UsageOptions) -> dict[tuple[str | None, ...], Usage]:
    refuse_unknown("usage", options, UsageOptions)
    by = [by] if isinstance(by, str) else list(by)
    for name in by:
        if name not in list(_FIELDS):
            raise ConfigError(f"Usage cannot be split by {name!r}.{suggestion(str(name), _FIELDS)}")
    all_tenants = options.get("all_tenants", False)
    scope = scope_of(options.get("tenant"), options.get("user_id"), all_tenants=all_tenants)
    where = LedgerFilter(
        tenant=scope.tenant,
        all_tenants=all_tenants,
        user_id=scope.user_id,
        trial=as_id("trial", options.get("trial")),
        since=_moment("since", options.get("since")),
        until=_moment("until", options.get("until")),
    )
    groups: dict[tuple[str | None, ...], list[Charge]] = {}
    for line in await Ledger(store).subtotals(where, by_user="user" in by, by_day="day" in by):
        groups.setdefault(tuple(_FIELDS[name](line) for name in by), []).append(line.charge)
    return {key: total(groups[key]) for key in sorted(groups, key=lambda key: [part or "" for part in key])}


def _moment(name: str, given: object) -> float | None:
    match given:
        case None:
            return None
        case datetime():
            return given.timestamp()
        case date():
            return datetime(given.year, given.month, given.day, tzinfo=UTC).timestamp()
        case timedelta() if given >= timedelta(0):
            return time.time() - given.total_seconds()
        case int() | float() if is_number(given, whole=False) and given < 2**62:
            return float(given)
    raise ConfigError(
        f"{name}= takes a datetime, a date, seconds since the epoch, or a timedelta before now, not {given!r:.40}."
    )
