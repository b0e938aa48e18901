"""Run and session ids are global in a store, but each user chooses them as if alone.

An id is stored as it was given unless another user holds it. Then it is stored behind a prefix made from the user's
id, which no user sees and no new id may have. So nobody can learn of another's id, or take it first.
"""

import hashlib
import re
from collections.abc import Awaitable, Callable

from retinue.core.errors import ConfigError
from retinue.stores.base import RunRow, SessionRow

_PREFIX = re.compile(r"~[0-9a-f]{24}~")
_SCHEDULED = re.compile(r"@\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$")  # a user who took such an id would stop a schedule

Find = Callable[[str], Awaitable[RunRow | SessionRow | None]]


async def stored_id(given: str, user_id: str | None, find: Find) -> str:
    """Where the user's own run or session with this id is stored, or would be."""
    if "\0" in given:
        raise ConfigError("An id has no NUL character.")
    if user_id is None:
        return given
    plain = await find(given)
    if plain is not None and plain.user_id == user_id:
        return given
    aside = f"~{hashlib.sha256(user_id.encode('utf-8', 'surrogatepass')).hexdigest()[:24]}~{given}"
    return aside if plain or _SCHEDULED.search(given) or await find(aside) else given


async def existing_id(given: str, user_id: str | None, find: Find) -> str:
    """As `stored_id`, but if the user has none with this id, it is whoever's is stored so. They may not see it."""
    own = await stored_id(given, user_id, find)
    return own if own == given or await find(own) else given


def as_given(text: str) -> str:
    """`text` with each stored id as its user gave it."""
    return _PREFIX.sub("", text)
