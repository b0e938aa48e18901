"""What else goes, in the same transaction, when a run or a user is erased from SQLite or from memory.

PostgreSQL has the same statements in its function retinue_delete.
"""

from collections.abc import Sequence
from sqlite3 import Connection

from retinue.stores.sql.columns import pack, pack_tenant

# :run is the run's `pack_key`.
WITH_RUN = ["DELETE FROM retinue_memories WHERE run = substr(:run, 1, 100)"]

# :tenant is from `pack_tenant`, and :user from `pack`.
WITH_USER = [
    # The calls stay in the tenant's totals, as nobody's.
    "UPDATE retinue_ledger SET user_id = NULL WHERE NOT priced AND tenant = :tenant AND user_id = :user",
    "UPDATE retinue_ledger SET user_id = NULL WHERE priced AND tenant = :tenant AND user_id = :user",
    "DELETE FROM retinue_memories WHERE owner = substr(:tenant, 1, 100) || char(9) || substr(:user, 1, 100)",
    "DELETE FROM retinue_schedules WHERE tenant = :tenant AND user_id = :user",
    "DELETE FROM retinue_evaluations WHERE tenant = :tenant AND user_id = :user",
]


def erase(db: Connection, packed_runs: Sequence[str], user_id: str | None, tenant: str | None) -> None:
    for statement in WITH_RUN:
        db.executemany(statement, [{"run": run} for run in packed_runs])
    if user_id is not None:
        for statement in WITH_USER:
            db.execute(statement, {"tenant": pack_tenant(tenant), "user": pack(user_id)})
