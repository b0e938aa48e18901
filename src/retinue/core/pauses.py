"""What a paused run asks of a person, and the answers that are not plain values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct

RequestKind = Literal["approval", "question", "in_doubt"]


class Request(Struct, frozen=True, kw_only=True):
    """An open request in a tree. Answer it by its `id`, which lasts across resumes."""

    id: str
    kind: RequestKind
    path: tuple[str, ...]
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    question: str | None = None
    approvers: tuple[str, ...] = ()  # the roles that may answer. With none, the run's user or an admin may.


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
