"""Checks of the arguments that several patterns take."""

from collections.abc import Callable, Iterable
from typing import Any

from retinue.core.errors import ConfigError, suggestion
from retinue.core.hooks import can_take
from retinue.core.limits import is_number
from retinue.member import Member, as_members


def require_members(owner: str, members: Iterable[Member[Any]], *, unique: bool = True) -> tuple[Member[Any], ...]:
    if not (found := as_members(owner, members)):
        raise ConfigError(f"{owner}: members= takes a list of at least one member.")
    names: set[str] = set()
    for member in found:
        if unique and member.name in names:
            raise ConfigError(
                f"{owner}: two members are named {member.name!r}. Rename one, as with .replace(name=...)."
            )
        names.add(member.name)
    return found


def find_member(owner: str, what: str, name: object, members: Iterable[Member[Any]]) -> Member[Any]:
    """The member that `name` names, or is."""
    by_name = {member.name: member for member in members}
    text = name.name if isinstance(name, Member) else name
    known = {old: member for member in by_name.values() for old in member.previous_names} | by_name
    if not isinstance(text, str) or text not in known:
        raise ConfigError(f"{owner}: {what} names {text!r}, which is not a member.{suggestion(str(text), by_name)}")
    return known[text]


def as_count(owner: str, name: str, value: int) -> int:
    if not is_number(value, least=1):
        raise ConfigError(f"{owner}: {name}= takes a whole number of at least 1, not {value!r}.")
    return value


def as_function(owner: str, name: str, value: Callable[..., Any] | None) -> Callable[..., Any] | None:
    if value is not None and not (callable(value) and can_take(value, 1)):
        raise ConfigError(f"{owner}: {name}= takes a function of one argument, not {value!r}.")
    return value


def most_history_needed(members: Iterable[Member[Any]]) -> int | None:
    needs = [member.history_needed if member.joins_conversations else None for member in members]
    return None if None in needs else max(filter(None, needs), default=0)
