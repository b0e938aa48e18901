"""Lengths of time, as users give them."""

from datetime import timedelta

from retinue.core.errors import ConfigError
from retinue.core.limits import is_number

Duration = float | timedelta

_LONGEST = 100 * 365 * 86_400


def as_seconds(duration: object, what: str) -> float:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not (isinstance(seconds, int | float) and is_number(seconds, whole=False) and seconds <= _LONGEST):
        raise ConfigError(f"{what} takes seconds or a timedelta, from 0 to a hundred years, not {duration!r:.60}.")
    return float(seconds)
