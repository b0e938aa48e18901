"""The writes. Each runs inside a transaction that it shares with others, so it refuses before it changes anything."""

import secrets
import time
from collections.abc import Sequence
from sqlite3 import Connection

from msgspec.structs import replace

from retinue.stores.base import Ending, Entry, RunRow, SessionRow, Status, taken_over
from retinue.stores.sql import columns, refusals
from retinue.stores.sql.columns import OWNER, RUN, RUN_WIDTH, SESSION, pack, unpack
from retinue.stores.sqlite.owners import Owners

_INSERT_RUN = f"INSERT INTO retinue_runs ({RUN}, labels) VALUES ({'?, ' * RUN_WIDTH}?)"


def create(db: Connection, owners: Owners, row: RunRow, own: bool, entries: Sequence[Entry]) -> tuple[RunRow, bool]:
    """The run's row, and whether it is new."""
    if existing := _find(db, owners, row.run_id):
        return existing, False
    if row.session_id is not None:
        session = _session(db, row.session_id)
        if session is None:
            values = pack(row.session_id), pack(row.user_id), secrets.token_hex(8)
            db.execute("INSERT INTO retinue_sessions VALUES (?, ?, NULL, 0, ?)", values)
        elif session.user_id != row.user_id:
            raise refusals.no_session(row.session_id)
    owner = owners.me() if own else None
    added = db.execute(_INSERT_RUN, (*columns.run_values(row), None, int(own), owner, columns.run_labels(row)))
    row = replace(row, position=added.lastrowid, epoch=int(own), alive=own)
    _insert(db, row, entries)
    return row, True


def claim(
    db: Connection, owners: Owners, run_id: str, force: bool, status: Status | None
) -> tuple[RunRow, list[bytes]]:
    """The run's row, and its signals so far."""
    row = _find(db, owners, run_id)
    if row is None:
        raise refusals.no_run(run_id)
    if row.alive and not force:
        raise refusals.alive(run_id)
    session = _session(db, row.session_id) if row.status == "queued" and row.session_id is not None else None
    if row.closed or (session and session.open_run != run_id):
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
    session = None if row.session_id is None else _session(db, row.session_id)
    if session is None:
        raise refusals.no_session(row.session_id)
    if session.open_run != row.run_id:
        if session.open_run is not None and (holder := _find(db, owners, session.open_run)):
            return holder
        for record in db.execute(
            f"SELECT {RUN} FROM retinue_runs INDEXED BY retinue_runs_unfinished "
            "WHERE status IN ('queued', 'running', 'paused', 'failed') AND status = 'queued' "
            "AND session_id = ? AND position < ? ORDER BY position",
            (pack(row.session_id), row.position),
        ):
            earlier = columns.run_row(record, alive=owners.is_alive(record[OWNER]))
            if earlier.alive or earlier.managed:
                return earlier
        values = pack(row.run_id), pack(row.session_id)
        db.execute("UPDATE retinue_sessions SET open_run = ? WHERE session_id = ?", values)
    db.execute("UPDATE retinue_runs SET status = 'running' WHERE position = ?", (row.position,))
    return replace(session, open_run=row.run_id)


def release(db: Connection, row: RunRow, ending: Ending) -> None:
    changes = ending.status, time.time(), ending.close, ending.outcome, ending.request, ending.managed
    if not db.execute(
        "UPDATE retinue_runs SET owner = NULL, status = ?, updated = ?, closed = closed OR ?, "
        "outcome = coalesce(?, outcome), request = coalesce(?, request), managed = coalesce(?, managed), "
        "alias = coalesce(?, alias) WHERE position = ? AND epoch = ?",
        (*changes, pack(ending.alias), row.position, row.epoch),
    ).rowcount:
        raise taken_over(row.run_id)
    _insert(db, row, ending.entries)
    if not ending.close:
        return
    db.execute("DELETE FROM retinue_signals WHERE run = ?", (row.position,))
    if row.session_id is not None:
        open_here = "WHERE session_id = ? AND open_run = ?"
        names = pack(row.session_id), pack(row.run_id)
        db.execute(
            f"INSERT INTO retinue_turns SELECT session_id, turns + 1, ?, open_run, ? FROM retinue_sessions {open_here}",
            (row.position, ending.turn, *names),
        )
        db.execute(f"UPDATE retinue_sessions SET open_run = NULL, turns = turns + 1 {open_here}", names)


def signal(db: Connection, run_id: str, data: bytes) -> None:
    db.execute(
        "INSERT INTO retinue_signals (run, data) SELECT position, ? FROM retinue_runs WHERE run_id = ? AND NOT closed",
        (data, pack(run_id)),
    )


def delete(db: Connection, owners: Owners, column: str, name: str) -> int:
    """Erase the runs whose `column` is `name` and, unless that is `run_id`, the sessions too."""
    chosen = f"{column} = :name OR alias IN (SELECT run_id FROM retinue_runs WHERE {column} = :name)"
    given = {"name": pack(name)}
    runs = db.execute(f"SELECT position, run_id, session_id, alias, owner FROM retinue_runs WHERE {chosen}", given)
    count, positions, in_sessions = 0, [], []
    for position, run_id, session_id, alias, owner in runs.fetchall():
        if owners.is_alive(owner):
            raise refusals.alive(unpack(run_id))
        count += alias is None
        positions.append((position,))
        in_sessions.append((run_id, secrets.token_hex(8), session_id))
    db.executemany("DELETE FROM retinue_entries WHERE run = ?", positions)
    db.executemany("DELETE FROM retinue_signals WHERE run = ?", positions)
    db.executemany("DELETE FROM retinue_runs WHERE position = ?", positions)
    if column != "run_id":
        sessions = f"FROM retinue_sessions WHERE {column} = :name"
        db.execute(f"DELETE FROM retinue_turns WHERE session IN (SELECT session_id {sessions})", given)
        db.execute(f"DELETE {sessions}", given)
    db.executemany(
        "UPDATE retinue_sessions SET open_run = nullif(open_run, ?), revision = ? WHERE session_id = ?", in_sessions
    )
    return count


def _find(db: Connection, owners: Owners, run_id: str) -> RunRow | None:
    record = db.execute(f"SELECT {RUN} FROM retinue_runs WHERE run_id = ?", (pack(run_id),)).fetchone()
    return columns.run_row(record, alive=owners.is_alive(record[OWNER])) if record else None


def _session(db: Connection, session_id: str) -> SessionRow | None:
    record = db.execute(f"SELECT {SESSION} FROM retinue_sessions WHERE session_id = ?", (pack(session_id),)).fetchone()
    return columns.session_row(record) if record else None


def _check_epoch(db: Connection, row: RunRow) -> None:
    if db.execute("SELECT epoch FROM retinue_runs WHERE position = ?", (row.position,)).fetchone() != (row.epoch,):
        raise taken_over(row.run_id)


def _insert(db: Connection, row: RunRow, entries: Sequence[Entry]) -> None:
    if values := [(row.position, entry.seq, entry.data) for entry in entries if entry.durable]:
        db.executemany("INSERT INTO retinue_entries VALUES (?, ?, ?)", values)
