"""What a paused run asks of a person, and the answers that are not plain values."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct

RequestKind = Literal["approval", "question", "in_doubt", "timer", "signal"]


class Request(Struct, frozen=True, kw_only=True):
    """Something that a run waits for. Answer it by its `id`, which lasts across resumes.

    A "timer" and a "signal" take no answer. `name` is the signal's. `until`, in seconds since the epoch, is when a
    timer ends or any other request expires.
    """

    id: str
    kind: RequestKind
    path: tuple[str, ...]
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    question: str | None = None
    approvers: tuple[str, ...] = ()  # the roles that may answer. With none, the run's user or an admin may.
    name: str | None = None
    until: float | None = None

    @property
    def is_for_person(self) -> bool:
        """Whether it takes an answer. A timer and a signal do not."""
        return self.kind not in ("timer", "signal")

    def describe_wait(self) -> str:
        """What a timer or a signal waits for, in words."""
        when = datetime.fromtimestamp(self.until or 0, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
        if self.kind == "timer":
            return f"a timer that ends at {when}"
        return f"the signal {self.name!r}" + (f", until {when}" if self.until else "")


@dataclass(frozen=True, kw_only=True)
class Approve:
    """Approves a call. With `arguments`, the tool gets those in place of the model's, and the model is told."""

    arguments: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Deny:
    """Refuses an approval, and tells the model why."""

    reason: str = ""


@dataclass(frozen=True)
class Outcome:
    """Settles an in-doubt call with the result that it really had."""

    value: Any
