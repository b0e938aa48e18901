"""The ledger as a store keeps it."""

import asyncio
import time
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from storage.support import row, run_async, write

from retinue import BusyError
from retinue.core.prices import listed_cost
from retinue.core.usage import Charge, total
from retinue.stores.base import Ending, Entry
from retinue.stores.ledger import Ledger, LedgerFilter

DOLLAR = Charge("desk", "acme", "lärge\0", 1, 10, 5, 2, 1, 3, 1.0)


def paid(seq, charge=DOLLAR):
    return Entry(seq, b"reply", charges=(charge,))


async def spend(store, name, *charges, **fields):
    lease = await store.create(row(name, **fields), own=True)
    journal = [paid(seq, charge) for seq, charge in enumerate(charges, 1)]
    await lease.release(Ending(status="completed", entries=journal, close=True))


async def used(store, **where):
    return total(line.charge for line in await Ledger(store).subtotals(LedgerFilter(**where)))


@run_async
async def test_a_call_is_entered_with_its_entry_and_only_then(store):
    lease = await store.create(row(tenant="acme"), own=True, entries=[paid(1)])
    await write(lease, [paid(2), Entry(3, b"free")])
    usurper = await store.claim(("acme", "r"), force=True)
    with pytest.raises(BusyError):
        await write(lease, [paid(4)])
    await usurper.release(Ending(status="completed", entries=[paid(4)], close=True))
    await store.create(row("fork", tenant="acme"), own=False, entries=await store.read(("acme", "r")))
    assert await used(store, tenant="acme") == total([DOLLAR + DOLLAR + DOLLAR])
    assert (await used(store)).model_calls == 0


@run_async
async def test_erasing_keeps_a_tenants_total_and_forgets_the_user(store):
    for name, tenant in [("a", "acme"), ("b", "acme"), ("c", "bolt")]:
        await spend(store, name, DOLLAR, tenant=tenant, user_id="ada")
        if name == "a":
            await store.delete(run_id="a", tenant="acme")
            assert (await used(store, tenant="acme", user_id="ada")).cost == 1
    await store.delete(user_id="ada", tenant="acme")
    lines = await Ledger(store).subtotals(LedgerFilter(all_tenants=True), by_user=True, by_day=True)
    assert {(line.tenant, line.user_id) for line in lines} == {("acme", None), ("bolt", "ada")}
    assert (await used(store, tenant="acme")).cost == 2


@run_async
async def test_a_window_counts_its_own_calls_once_whoever_reads_it(store, monkeypatch):
    midnight = 20_000 * 86_400
    for number, offset in enumerate([-7200, -1800, -1, 0, 1800, 9000]):
        with monkeypatch.context() as clock:
            clock.setattr(time, "time", lambda offset=offset: midnight + offset)
            await spend(store, str(number), DOLLAR)
            await spend(store, f"trial {number}", DOLLAR, trial="nightly")
    ledger = Ledger(store)
    windows = await asyncio.gather(
        *(ledger.spent(None, midnight + since) for since in (-9000.0, -1800.0, -1799.0, 0.0, 1.0))
    )
    assert windows == [(15 * calls, calls) for calls in (6, 5, 4, 3, 2)]
    assert (await used(store, since=midnight - 1.0, until=midnight + 1800.0)).cost == 2
    days = await ledger.subtotals(LedgerFilter(trial="nightly"), by_day=True)
    assert {line.day: line.charge.calls for line in days} == {19_999: 3, 20_000: 3}


@run_async
async def test_a_listed_model_costs_what_it_did_on_the_day_of_the_call(store, monkeypatch):
    o3 = Charge("desk", "openai", "o3", 1, 1000, 0, 0, 0, 0, None)  # fell from $10 to $2 a million on 10 June 2025
    with monkeypatch.context() as clock:
        clock.setattr(time, "time", datetime(2025, 5, 1, tzinfo=UTC).timestamp)
        await spend(store, "then", o3, user_id="then")
    await spend(store, "now", o3, replace(o3, model="unheard-of"), user_id="now")
    assert (await used(store, user_id="then")).cost == pytest.approx(0.01)
    now = await used(store, user_id="now")
    assert (now.cost, now.known_cost) == (None, pytest.approx(0.002))


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "claude-haiku-4-5"])
@run_async
async def test_many_calls_cost_the_sum_of_each_ones_listed_price(store, model):
    sizes = [(100 + 997 * n, 7 * n, 50, n % 40) for n in range(250)]
    await spend(store, "r", *(Charge("desk", "anthropic", model, 1, *size, 0, None) for size in sizes))
    expected = sum(listed_cost("anthropic", model, *size) for size in sizes)
    assert (await used(store)).cost == pytest.approx(expected, rel=0.005)


@run_async
async def test_of_runs_that_start_at_once_only_the_quota_are_admitted_and_each_counts_once(store):
    rows = [(await store.create(row(str(n), tenant="acme"), own=True)).row for n in range(8)]
    ledger = Ledger(store)
    admitted = await asyncio.gather(*(ledger.admit(each, 0.0, 3) for each in rows))
    assert sum(admitted) == 3
    assert [await ledger.admit(each, 0.0, 3) for each in rows] == admitted
    assert await ledger.admit(rows[admitted.index(False)], time.time() + 1, 3)
