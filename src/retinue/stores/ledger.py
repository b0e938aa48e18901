"""Reading the ledger, which has a line for each model call.

A call with the user's own price is entered with its cost. The price table is slow, so any other is entered without.
The next reader looks up what it cost at the time of the call, and from then on the line never changes its cost.
"""

import asyncio
import functools
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from retinue.core.prices import Price, listed_cost
from retinue.core.usage import Charge
from retinue.stores.base import Store
from retinue.stores.rows import RunRow
from retinue.stores.sql.columns import KEY_LENGTH, pack, pack_tenant, unpack

if TYPE_CHECKING:
    from sqlite3 import Connection

_HOUR, _DAY = 3600, 86_400
_BATCH = 2000
_COUNTS = "calls", "input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens"


class LedgerFilter(Struct, kw_only=True):
    """Selects lines, from `since` up to but not including `until`. Trials count only if they are asked for."""

    tenant: str | None = None
    all_tenants: bool = False
    user_id: str | None = None
    trial: str | None = None
    since: float | None = None
    until: float | None = None


class Subtotal(Struct, frozen=True):
    tenant: str | None
    user_id: str | None
    day: int | None  # since the epoch, in UTC
    charge: Charge


class Ledger:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._postgres = store.dialect == "postgres"

    async def subtotals(self, where: LedgerFilter, *, by_user: bool = False, by_day: bool = False) -> list[Subtotal]:
        """The sums for each tenant, member and model, and if asked for each user and day."""
        await self._price(where.tenant, all_tenants=where.all_tenants)
        user = f"left(user_id, {KEY_LENGTH}) = left(?, {KEY_LENGTH})" if self._postgres else "user_id = ?"
        tests = {
            "tenant = ?": None if where.all_tenants else pack_tenant(where.tenant),
            user: pack(where.user_id),
            "trial = ?": pack(where.trial),
            "time >= ?": where.since,
            "time < ?": where.until,
        }
        tests = {test: value for test, value in tests.items() if value is not None}
        conditions = ["priced", *tests, *(["trial IS NULL"] if where.trial is None else [])]
        day = f"floor(time / {_DAY})" if self._postgres else f"CAST(time / {_DAY} AS INTEGER)"
        groups = f"tenant, {'user_id' if by_user else 'NULL'}, {day if by_day else 'NULL'}, member, provider, model"
        records = await self._store.query(
            f"SELECT {groups}, {', '.join(f'sum({count})' for count in _COUNTS)}, sum(cost) FROM retinue_ledger "
            f"WHERE {' AND '.join(conditions)} GROUP BY 1, 2, 3, 4, 5, 6, cost IS NULL",
            *tests.values(),
        )
        return [
            Subtotal(unpack(tenant) or None, unpack(user_id), None if day is None else int(day), _charge(charge))
            for tenant, user_id, day, *charge in records
        ]

    async def spent(self, tenant: str | None, since: float) -> tuple[int, float]:
        """A tenant's tokens and known cost. It reads a total for each whole hour, and lines only before the first."""
        await self._price(tenant)
        packed, hour = pack_tenant(tenant), math.ceil(since / _HOUR)
        records = await self._store.query(
            "SELECT sum(tokens), sum(cost) FROM retinue_hours WHERE tenant = ? AND hour >= ? UNION ALL "
            "SELECT sum(input_tokens + output_tokens), sum(cost) FROM retinue_ledger "
            "WHERE priced AND tenant = ? AND time >= ? AND time < ? AND trial IS NULL",
            *(packed, hour, packed, since, float(hour * _HOUR)),
        )
        return sum(int(tokens or 0) for tokens, _ in records), sum(cost or 0.0 for _, cost in records)

    async def admit(self, row: RunRow, since: float, most: int) -> bool:
        """Count a run for its tenant, once, unless `most` have been counted since then. Says whether it has counted."""
        values = row.position, pack_tenant(row.tenant), time.time(), since, min(most, 2**62)
        if self._postgres:
            return bool((await self._store.query("SELECT retinue_start(?, ?, ?, ?, ?)", *values))[0][0])
        return await self._store.transact(lambda db: _start(db, *values))

    async def _price(self, tenant: str | None, *, all_tenants: bool = False) -> None:
        mine, values = ("", ()) if all_tenants else ("AND tenant = ?", (pack_tenant(tenant),))
        query = (
            f"SELECT id, time, member, provider, model, {', '.join(_COUNTS)}, cost FROM retinue_ledger "
            f"WHERE NOT priced {mine} LIMIT {_BATCH}"
        )
        while lines := await self._store.query(query, *values):
            await self._set_costs([line[0] for line in lines], [(line[1], _charge(line[2:])) for line in lines])
            if len(lines) < _BATCH:
                return

    async def _set_costs(self, ids: list[int], calls: list[tuple[float, Charge]]) -> None:
        # The first look at the price table takes most of a second, which other runs should not wait for.
        listed = any(charge.fixed_cost is None for _, charge in calls)
        costs = await asyncio.to_thread(_costs, calls) if listed else _costs(calls)
        if self._postgres:
            await self._store.query("SELECT retinue_price(?, ?)", ids, costs)
        else:
            await self._store.transact(lambda db: _set_costs(db, ids, costs))


def _charge(columns: Sequence[Any]) -> Charge:
    member, provider, model, *counts, cost = columns
    calls, inputs, outputs, cached, written, reasoning = map(int, counts)
    return Charge(
        unpack(member), unpack(provider), unpack(model), calls, inputs, outputs, cached, written, reasoning, cost
    )


def _costs(calls: list[tuple[float, Charge]]) -> list[float | None]:
    return [_cost(moment, charge) for moment, charge in calls]


def _cost(moment: float, charge: Charge) -> float | None:
    if charge.fixed_cost is not None:
        return charge.fixed_cost
    tokens = charge.input_tokens, charge.output_tokens, charge.cached_tokens, charge.cache_write_tokens
    if charge.tiered:
        return listed_cost(charge.provider, charge.model, *tokens, calls=charge.calls, at=moment)
    # No listed price starts or ends within a half hour, so one look-up serves all of its calls.
    if (rates := _rates(charge.provider, charge.model, moment // 1800 * 1800)) is None:
        return None
    per_call, price = rates
    return per_call * charge.calls + price._cost(*tokens)


@functools.lru_cache(256)
def _rates(provider: str, model: str, moment: float) -> tuple[float, Price] | None:
    """What a call with a short prompt costs by itself, and for its tokens."""
    if (per_call := listed_cost(provider, model, 0, 0, 0, 0, at=moment)) is None:
        return None
    thousands = (1000, 0, 0, 0), (0, 1000, 0, 0), (1000, 0, 1000, 0), (1000, 0, 0, 1000)
    fresh, output, cached, written = (
        ((listed_cost(provider, model, *tokens, at=moment) or 0.0) - per_call) * 1000 for tokens in thousands
    )
    return per_call, Price(input=fresh, output=output, cached=cached, cache_write=written)


# PostgreSQL has these two as the functions retinue_price and retinue_start.


def _set_costs(db: "Connection", ids: list[int], costs: list[float | None]) -> None:
    lines = [{"id": id, "cost": cost} for id, cost in zip(ids, costs, strict=True)]
    db.executemany(
        f"INSERT INTO retinue_hours SELECT tenant, CAST(time / {_HOUR} AS INTEGER), input_tokens + output_tokens, "
        "coalesce(:cost, 0) FROM retinue_ledger WHERE id = :id AND NOT priced AND trial IS NULL "
        "ON CONFLICT (tenant, hour) DO UPDATE SET tokens = tokens + excluded.tokens, cost = cost + excluded.cost",
        lines,
    )
    db.executemany("UPDATE retinue_ledger SET priced = 1, cost = :cost WHERE id = :id AND NOT priced", lines)


def _start(db: "Connection", run: int, tenant: str, now: float, since: float, most: int) -> bool:
    db.execute(
        "INSERT OR IGNORE INTO retinue_starts SELECT ?, ?, ? "
        "WHERE (SELECT count(*) FROM retinue_starts WHERE tenant = ? AND time >= ?) < ?",
        (run, tenant, now, tenant, since, most),
    )
    return db.execute("SELECT 1 FROM retinue_starts WHERE run = ?", (run,)).fetchone() is not None
