"""What a tenant may use."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta

from retinue.core.errors import ConfigError
from retinue.core.limits import is_number


@dataclass(frozen=True, kw_only=True)
class Quota:
    """What each tenant may use in any stretch of `per`: US dollars, tokens, and new runs. Give it to `Runner`.

    `per` is seconds or a timedelta, and None for all time. A run that meets the quota fails with a LimitError, and can
    be resumed once there is room.
    """

    cost: float | None = None
    tokens: int | None = None
    runs: int | None = None
    per: float | timedelta | None = None

    def __post_init__(self) -> None:
        bounds = {"cost": self.cost, "tokens": self.tokens, "runs": self.runs}
        for name, value in bounds.items():
            if value is not None and not is_number(value, whole=name != "cost"):
                kind = "a number" if name == "cost" else "a whole number"
                raise ConfigError(f"Quota({name}={value!r}): give {kind} of at least 0.")
        if all(value is None for value in bounds.values()):
            raise ConfigError("A Quota needs at least one of cost=, tokens= and runs=. For no quota, give None.")
        if self.per is not None and not (is_number(seconds := window_of(self), whole=False) and seconds):
            raise ConfigError(f"Quota(per={self.per!r}): give a timedelta or a number of seconds above 0.")


QuotaRule = Quota | Callable[[str | None], Quota | Awaitable[Quota | None] | None]


def window_of(quota: Quota) -> float | None:
    return quota.per.total_seconds() if isinstance(quota.per, timedelta) else quota.per
