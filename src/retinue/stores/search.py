"""Testing a run against a filter in Python: all of it for the store in memory, and its text for every store."""

from collections.abc import Iterator

from retinue.core.jsonio import as_text, loads
from retinue.stores.rows import RunFilter, RunRow, Waits


def mentions(row: RunRow, text: str) -> bool:
    wanted, given = text.casefold(), loads(row.request or b"{}").get("input")
    return wanted in row.run_id.casefold() or any(wanted in piece.casefold() for piece in _pieces(given))


def _pieces(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _pieces(item)
    elif value is not None:
        yield as_text(value)


def matches(row: RunRow, waits: Waits, where: RunFilter) -> bool:
    score = row.feedback.score if row.feedback else None
    if where.metadata:
        labels = loads(row.metadata) or {}
        for key, value in where.metadata.items():
            if key not in labels or labels[key] != value or isinstance(labels[key], bool) != isinstance(value, bool):
                return False
    return (
        row.alias is None
        and (row.tenant == where.tenant or (where.all_tenants and where.session_id is None))
        and (row.trial == where.trial or (where.all_trials and where.trial is None))
        and (where.approvers is None or any(role in waits.approvers for role in where.approvers))
        and (waits.person or not where.waits_for_person)
        and where.has_feedback in (None, row.feedback is not None)
        and (where.min_score is None or (score is not None and score >= where.min_score))
        and (where.max_score is None or (score is not None and score <= where.max_score))
        and all(getattr(where, k) in (None, getattr(row, k)) for k in ("user_id", "session_id", "member", "managed"))
        and (where.statuses is None or row.status in where.statuses)
        and (where.updated_before is None or row.updated < where.updated_before)
        and (where.before is None or row.position < where.before)
        and (where.text is None or mentions(row, where.text))
    )
