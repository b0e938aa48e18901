"""The tables that a store in memory keeps beside its runs. SQLite is imported only when one of them is used."""

import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from retinue.core.errors import StoreError
from retinue.core.usage import Charge
from retinue.stores.keys import Key
from retinue.stores.rows import RunRow

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")

_MERGE_AT = 100  # lines


class _Line(Struct, gc=False):
    tenant: str | None
    user_id: str | None
    trial: str | None
    time: float
    charge: Charge


class MemoryTables:
    """The store's lock guards it."""

    def __init__(self) -> None:
        self._db: Connection | None = None
        self._lines: list[_Line] = []  # for the ledger, which has yet to be read
        self._merged: dict[tuple[object, ...], _Line] = {}

    def charge(self, row: RunRow, charges: Sequence[Charge]) -> None:
        for charge in charges:
            self._lines.append(_Line(row.tenant, row.user_id, row.trial, time.time(), charge))
        if len(self._lines) >= 2 * _MERGE_AT:
            self._merge()

    def _merge(self) -> None:
        """Sum the older calls of each minute, so that a program that never reads its ledger does not grow with it."""
        for line in self._lines[:_MERGE_AT]:
            charge = line.charge
            # A long prompt's price may depend on its length, so it is summed only with others of about that length.
            price = charge.fixed_cost is None, charge.input_tokens // 1000 if charge.tiered else None
            payer = line.tenant, line.user_id, line.trial
            key = payer, line.time // 60, charge.member, charge.provider, charge.model, price
            if (earlier := self._merged.setdefault(key, line)) is not line:
                earlier.charge += charge
        del self._lines[:_MERGE_AT]

    def transact(self, work: Callable[["Connection"], T]) -> T:
        import sqlite3

        from retinue.stores.sql.columns import charge_values, pack, pack_tenant
        from retinue.stores.sqlite import file, writes

        if self._db is None:
            self._db = file.in_memory()
            weakref.finalize(self, self._db.close).atexit = False
        try:
            for tenant, user_id, trial, moment, charge in map(astuple, (*self._merged.values(), *self._lines)):
                payer = pack_tenant(tenant), pack(user_id), pack(trial)
                self._db.execute(writes.INSERT_CHARGE, (*payer, moment, *charge_values(charge)))
            self._lines, self._merged = [], {}
            with file.transaction(self._db):
                return work(self._db)
        except sqlite3.Error as error:
            raise StoreError(f"Cannot use the store in memory: {error}.") from error

    def erase(self, runs: Sequence[Key], user_id: str | None, tenant: str | None) -> None:
        if self._db is not None or user_id is not None:
            from retinue.stores.sql import columns, erasing

            self.transact(lambda db: erasing.erase(db, list(map(columns.pack_key, runs)), user_id, tenant))
