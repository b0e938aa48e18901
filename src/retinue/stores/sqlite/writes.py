"""The writes. Each runs inside a transaction that it shares with others, so it refuses before it changes anything."""

import secrets
import time
from collections.abc import Sequence
from sqlite3 import Connection

from msgspec.structs import replace

from retinue.stores.base import taken_over
from retinue.stores.keys import Key, key_of
from retinue.stores.rows import Ending, Entry, Posted, RunRow, SessionRow, Status, Waits
from retinue.stores.sql import columns, erasing, refusals
from retinue.stores.sql.columns import (
    CHARGE,
    NEW_RUN,
    OWNER,
    RUN,
    SESSION,
    pack,
    pack_id,
    pack_key,
    pack_tenant,
    unpack,
)
from retinue.stores.sqlite.owners import Owners


def _insertion(table: str, names: str) -> str:
    return f"INSERT INTO {table} ({names}) VALUES ({'?, ' * names.count(',')}?)"


_INSERT_RUN = _insertion("retinue_runs", f"{NEW_RUN}, epoch, owner, labels")
INSERT_CHARGE = _insertion("retinue_ledger", f"tenant, user_id, trial, time, {CHARGE}")


def create(db: Connection, owners: Owners, row: RunRow, own: bool, entries: Sequence[Entry]) -> tuple[RunRow, bool]:
    """The run's row, and whether it is new."""
    if existing := _find(db, owners, row.key):
        return existing, False
    if row.session_id is not None:
        session = _session(db, row.session_key)
        if session is None:
            values = pack_key(row.session_key), pack(row.user_id), secrets.token_hex(8), pack_tenant(row.tenant)
            db.execute("INSERT INTO retinue_sessions VALUES (?, ?, NULL, 0, ?, ?)", values)
        elif session.user_id != row.user_id:
            raise refusals.no_session(row.session_id)
    owner = owners.me() if own else None
    added = db.execute(_INSERT_RUN, (*columns.run_values(row), int(own), owner, columns.run_labels(row)))
    row = replace(row, position=added.lastrowid, epoch=int(own), alive=own)
    _insert(db, row, entries)
    return row, True


def claim(db: Connection, owners: Owners, run: Key, force: bool, status: Status | None) -> tuple[RunRow, list[bytes]]:
    """The run's row, and its signals so far."""
    row = _find(db, owners, run)
    if row is None:
        raise refusals.no_run(run)
    if row.alive and not force:
        raise refusals.alive(run)
    session = _session(db, row.session_key) if row.status == "queued" and row.session_id is not None else None
    if row.closed or (session and session.open_run != row.run_id):
        status = None
    db.execute(
        "UPDATE retinue_runs SET epoch = epoch + 1, owner = ?, status = ? WHERE position = ?",
        (owners.me(), status or row.status, row.position),
    )
    signals = db.execute("SELECT data FROM retinue_signals WHERE run = ? ORDER BY id", (row.position,))
    return replace(row, epoch=row.epoch + 1, alive=True), [data for (data,) in signals]


def append(db: Connection, row: RunRow, entries: Sequence[Entry]) -> None:
    _check_epoch(db, row)
    _insert(db, row, entries)


def take_turn(db: Connection, owners: Owners, row: RunRow) -> SessionRow | RunRow:
    _check_epoch(db, row)
    session = None if row.session_id is None else _session(db, row.session_key)
    if session is None:
        raise refusals.no_session(row.session_id)
    if session.open_run != row.run_id:
        if session.open_run is not None and (holder := _find(db, owners, key_of(session.open_run, row.tenant))):
            return holder
        for record in db.execute(
            f"SELECT {RUN} FROM retinue_runs INDEXED BY retinue_runs_unfinished "
            "WHERE status IN ('queued', 'running', 'paused', 'failed') AND status = 'queued' "
            "AND session_id = ? AND position < ? ORDER BY position",
            (pack_key(row.session_key), row.position),
        ):
            earlier = columns.run_row(record, alive=owners.is_alive(record[OWNER]))
            if earlier.alive or earlier.managed:
                return earlier
        values = pack_key(row.key), pack_key(row.session_key)
        db.execute("UPDATE retinue_sessions SET open_run = ? WHERE session_id = ?", values)
    db.execute("UPDATE retinue_runs SET status = 'running' WHERE position = ?", (row.position,))
    return replace(session, open_run=row.run_id)


def release(db: Connection, row: RunRow, ending: Ending) -> None:
    changes = ending.status, time.time(), ending.close, ending.outcome, ending.request, ending.managed
    if not db.execute(
        "UPDATE retinue_runs SET owner = NULL, status = ?, updated = ?, closed = closed OR ?, "
        "outcome = coalesce(?, outcome), request = coalesce(?, request), managed = coalesce(?, managed), "
        "alias = coalesce(?, alias), wake = CASE WHEN NOT ? THEN wake END WHERE position = ? AND epoch = ?",
        (*changes, pack_id(ending.alias, row.tenant), ending.ends_waiting, row.position, row.epoch),
    ).rowcount:
        raise taken_over(row.run_id)
    _insert(db, row, ending.entries)
    if ending.waits and not ending.ends_waiting:
        _wait(db, row, ending.waits)
    elif ending.ends_waiting and row.epoch > 1:  # only an earlier lease can have left any
        db.execute("DELETE FROM retinue_waits WHERE run = ?", (row.position,))
    if not ending.close:
        return
    db.execute("DELETE FROM retinue_mail WHERE run = ?", (row.position,))
    db.execute("DELETE FROM retinue_signals WHERE run = ?", (row.position,))
    if row.session_id is not None:
        open_here = "WHERE session_id = ? AND open_run = ?"
        names = pack_key(row.session_key), pack_key(row.key)
        db.execute(
            f"INSERT INTO retinue_turns SELECT session_id, turns + 1, ?, open_run, ? FROM retinue_sessions {open_here}",
            (row.position, ending.turn, *names),
        )
        db.execute(f"UPDATE retinue_sessions SET open_run = NULL, turns = turns + 1 {open_here}", names)


def _wait(db: Connection, row: RunRow, waits: Waits) -> None:
    db.execute("DELETE FROM retinue_waits WHERE run = ?", (row.position,))
    labels = [(row.position, label) for label in columns.wait_labels(waits, row.tenant)]
    db.executemany("INSERT INTO retinue_waits VALUES (?, ?)", labels)
    (mailed,) = db.execute(
        "SELECT min(time) FROM retinue_mail WHERE run = :run AND number > :seen "
        "AND (label IS NULL OR label IN (SELECT label FROM retinue_waits WHERE run = :run))",
        {"run": row.position, "seen": waits.seen},
    ).fetchone()
    times = [moment for moment in (waits.until, mailed) if moment is not None]
    db.execute("UPDATE retinue_runs SET wake = ? WHERE position = ?", (min(times, default=None), row.position))


def post(db: Connection, run: Key, name: str | None, data: bytes, dedupe: str | None, limit: int) -> Posted:
    found = db.execute("SELECT position, closed FROM retinue_runs WHERE run_id = ?", (pack_key(run),)).fetchone()
    if found is None:
        raise refusals.no_run(run)
    position, closed = found
    if closed:
        return "closed"
    dedupe = None if dedupe is None else columns.slot(dedupe)
    if db.execute("SELECT 1 FROM retinue_mail WHERE run = ? AND dedupe = ?", (position, dedupe)).fetchone():
        return "duplicate"
    (count,) = db.execute("SELECT coalesce(max(number), 0) FROM retinue_mail WHERE run = ?", (position,)).fetchone()
    if count >= limit:
        return "full"
    label, now = None if name is None else columns.signal_label(name), time.time()
    values = position, count + 1, pack(name), label, dedupe, now, data
    db.execute("INSERT INTO retinue_mail VALUES (?, ?, ?, ?, ?, ?, ?)", values)
    db.execute(
        "UPDATE retinue_runs SET wake = min(coalesce(wake, :now), :now) WHERE position = :run AND status <> 'failed' "
        "AND (:label IS NULL OR :label IN (SELECT label FROM retinue_waits WHERE run = :run))",
        {"run": position, "now": now, "label": label},
    )
    return "stored"


def signal(db: Connection, run: Key, data: bytes) -> None:
    db.execute(
        "INSERT INTO retinue_signals (run, data) SELECT position, ? FROM retinue_runs WHERE run_id = ? AND NOT closed",
        (data, pack_key(run)),
    )


def delete(db: Connection, owners: Owners, column: str, name: str, tenant: str | None) -> int:
    """Erase the runs whose `column` is `name` and, unless that is `run_id`, the sessions too."""
    named = f"{column} = :name AND tenant = :tenant"
    chosen = f"{named} OR alias IN (SELECT run_id FROM retinue_runs WHERE {named})"
    given = {"name": pack(name) if column == "user_id" else pack_id(name, tenant), "tenant": pack_tenant(tenant)}
    runs = db.execute(f"SELECT position, run_id, session_id, alias, owner FROM retinue_runs WHERE {chosen}", given)
    count, positions, in_sessions = 0, [], []
    for position, run_id, session_id, alias, owner in runs.fetchall():
        if owners.is_alive(owner):
            raise refusals.alive(unpack(run_id))
        count += alias is None
        positions.append((position,))
        in_sessions.append((run_id, secrets.token_hex(8), session_id))
    for table in ("entries", "signals", "mail", "waits"):
        db.executemany(f"DELETE FROM retinue_{table} WHERE run = ?", positions)
    erasing.erase(db, [run_id for run_id, _, _ in in_sessions], name if column == "user_id" else None, tenant)
    db.executemany("DELETE FROM retinue_runs WHERE position = ?", positions)
    if column != "run_id":
        sessions = f"FROM retinue_sessions WHERE {named}"
        db.execute(f"DELETE FROM retinue_turns WHERE session IN (SELECT session_id {sessions})", given)
        db.execute(f"DELETE {sessions}", given)
    db.executemany(
        "UPDATE retinue_sessions SET open_run = nullif(open_run, ?), revision = ? WHERE session_id = ?", in_sessions
    )
    return count


def _find(db: Connection, owners: Owners, run: Key) -> RunRow | None:
    record = db.execute(f"SELECT {RUN} FROM retinue_runs WHERE run_id = ?", (pack_key(run),)).fetchone()
    return columns.run_row(record, alive=owners.is_alive(record[OWNER])) if record else None


def _session(db: Connection, session: Key) -> SessionRow | None:
    query = f"SELECT {SESSION} FROM retinue_sessions WHERE session_id = ?"
    record = db.execute(query, (pack_key(session),)).fetchone()
    return columns.session_row(record) if record else None


def _check_epoch(db: Connection, row: RunRow) -> None:
    if db.execute("SELECT epoch FROM retinue_runs WHERE position = ?", (row.position,)).fetchone() != (row.epoch,):
        raise taken_over(row.run_id)


def _insert(db: Connection, row: RunRow, entries: Sequence[Entry]) -> None:
    if values := [(row.position, entry.seq, entry.data) for entry in entries if entry.durable]:
        db.executemany("INSERT INTO retinue_entries VALUES (?, ?, ?)", values)
    for entry in entries:
        for charge in entry.charges:
            payer = pack_tenant(row.tenant), pack(row.user_id), pack(row.trial)
            db.execute(INSERT_CHARGE, (*payer, time.time(), *columns.charge_values(charge)))
