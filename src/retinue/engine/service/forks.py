"""A fork is a new run that begins with a copy of part of another's journal."""

import time

from retinue.core.errors import ConfigError
from retinue.core.jsonio import dumps
from retinue.core.limits import is_number
from retinue.engine.format.history import SessionView
from retinue.engine.format.records import ForkBase, RunRequest
from retinue.stores.base import Entry, RunRow


def entries_until(at: int, row: RunRow, entries: list[Entry]) -> tuple[Entry, ...]:
    last = entries[-1].seq if entries else 0
    if not is_number(at) or at > last:
        raise ConfigError(f"at={at!r} is not in the run {row.run_id!r}, whose events go up to seq {last}.")
    kept = [entry for entry in entries if entry.seq <= at]
    # The fork will have an end of its own. A failure is kept, as it is what makes the failed step run again.
    if kept and row.closed and row.status != "failed" and at == last:
        kept.pop()
    return tuple(kept)


def detach(request: RunRequest, session: SessionView) -> None:
    """Give a request what its run had from its session, so that it can run outside it."""
    if (said := session.conversation).messages or session.state or session.holders:
        request.fork = ForkBase(
            said.messages, session.state, session.holders, said.summary, list(said.shortened.items()), said.tokens
        )


def copy_of(row: RunRow, run_id: str, request: RunRequest) -> RunRow:
    now = time.time()
    return RunRow(
        run_id=run_id,
        member=row.member,
        tenant=row.tenant,
        user_id=row.user_id,
        trial=row.trial,
        forked_from=row.run_id,
        metadata=row.metadata,
        request=dumps(request),
        created=now,
        updated=now,
    )
