"""`--quota`, which `serve` and `worker` share."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from retinue.cli.options import read_age, read_pairs
from retinue.core.errors import ConfigError

if TYPE_CHECKING:
    from retinue.core.quotas import Quota

_EXAMPLE = "cost=50,tokens=2000000,runs=1000,per=30d"

QuotaText = Annotated[
    str | None, typer.Option("--quota", metavar="BOUNDS", help=f"What each tenant may use: any of {_EXAMPLE}.")
]


def read_quota(text: str | None) -> "Quota | None":
    if text is None:
        return None
    from retinue.core.quotas import Quota

    readers: dict[str, Any] = {"cost": float, "tokens": int, "runs": int, "per": read_age}
    bounds = {}
    for name, value in (read_pairs([part.strip() for part in text.split(",")], "--quota") or {}).items():
        try:
            bounds[name] = readers[name](value)
        except (KeyError, ValueError):
            bounds[name] = None
        if bounds[name] is None:
            raise ConfigError(f"--quota cannot read {name}={value}. Write any of {_EXAMPLE}.")
    return Quota(**bounds)
