"""What a paused run asks of a person, and the answers that are not plain values."""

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


@dataclass(frozen=True)
class Deny:
    """Refuses an approval, and tells the model why."""

    reason: str = ""


@dataclass(frozen=True)
class Outcome:
    """Settles an in-doubt call with the result that it really had."""

    value: Any
