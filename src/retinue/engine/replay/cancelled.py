"""Steps that a workflow's own code cancelled, as at a deadline or when they lost a race.

The code went on without the result. If a replay gave it one, it would take another path, with other effects. So a
replay leaves such a step waiting, for as long as the code took to cancel it the first time.
"""

from retinue.engine.replay.index import RecordedStep

_SLACK = 1.0  # seconds


def seconds_until_cancel(recorded: RecordedStep | None) -> float | None:
    """How long to leave a step waiting, or None if it was not cancelled. Code that has changed may outwait this."""
    if recorded is None or recorded.cancelled is None:
        return None
    return (recorded.cancelled.given_up_after or 0) + _SLACK
