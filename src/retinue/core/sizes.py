"""How large and how deep a JSON value is, found without copying a large one or recursing into a deep one."""

from typing import Any

from retinue.core.jsonio import dumps

_SCALARS = frozenset({str, int, float, bool, type(None)})


def is_larger(data: Any, limit: float) -> bool:
    """Whether its text, or else its JSON, has more than `limit` bytes in UTF-8."""
    if not isinstance(data, str):
        return len(dumps(data)) > limit
    return len(data) > limit or (4 * len(data) > limit and len(data.encode(errors="replace")) > limit)


def is_deeper(data: Any, limit: float) -> bool:
    """Whether it has more than `limit` levels of lists and objects."""
    if type(data) is dict and limit >= 1 and _SCALARS.issuperset(map(type, data.values())):
        return False
    level, depth = [data] if isinstance(data, dict | list) else [], 0
    while level and (depth := depth + 1) <= limit:
        inside = (item for holder in level for item in (holder.values() if isinstance(holder, dict) else holder))
        level = [item for item in inside if isinstance(item, dict | list)]
    return bool(level)
