"""Changes to `ctx.state`, as they are stored. A state is always a starting state plus a list of these."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from msgspec import Struct

from retinue.core.values import copy_json

Path = tuple[str | int, ...]
MISSING: Any = object()


class Write(Struct, array_like=True, eq=False):
    """One change. `tick` rises with each write, so that a replay applies them in the order that they were made.

    Some writes say how they built on the value before them, so that they still make sense if that one is undone:
    "extend" adds items to a list, "default" sets a key only if it is missing, and "count" adds `value - before` to a
    number. If the number is missing, a count begins from `start`.
    """

    op: Literal["set", "delete", "extend", "count", "default"]
    path: Path
    value: Any = None
    tick: int = 0
    before: Any = None
    start: float | int = 0


def apply(root: dict[Any, Any], write: Write, wrap: Callable[..., Any] = lambda value, *_: copy_json(value)) -> None:
    """Make a write, as far as it can be made now. `wrap(value, parent, key)` gives the object to put in."""
    node: Any = root
    for key in write.path[:-1]:
        if peek(node, key) is MISSING and isinstance(node, dict) and isinstance(key, str):
            dict.__setitem__(node, key, wrap({}, node, key))
        node = peek(node, key)
    key, value = write.path[-1], write.value
    old = peek(node, key)
    if write.op == "extend" and isinstance(old, list):
        list.extend(old, [wrap(item, old, "") for item in value])
    elif not isinstance(node, dict) or not isinstance(key, str):
        return
    elif write.op == "delete":
        dict.pop(node, key, None)
    elif write.op != "default" or old is MISSING:
        if write.op == "count" and (old is MISSING or type(old) in (int, float)):
            old = write.start if old is MISSING else old
            value = value if old == write.before else old + value - write.before
        dict.__setitem__(node, key, wrap(value, node, key))


def peek(node: Any, key: Any) -> Any:
    if isinstance(node, dict):
        return dict.get(node, key, MISSING)
    return node[key] if isinstance(node, list) and isinstance(key, int) and key < len(node) else MISSING


def difference(old: Any, new: Any, path: Path = ()) -> list[Write]:
    """The writes that turn one state into another. A session stores these for each turn, and not the whole state."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [Write("delete", (*path, key)) for key in old if key not in new]
        return gone + [w for key, item in new.items() for w in difference(old.get(key, MISSING), item, (*path, key))]
    if isinstance(old, list) and isinstance(new, list) and repr(new[: len(old)]) == repr(old):
        return [Write("extend", path, new[len(old) :])] if len(new) > len(old) else []
    return [] if type(old) is type(new) and repr(old) == repr(new) else [Write("set", path, new)]


def changed(state: dict[str, Any], writes: Iterable[Write]) -> dict[str, Any]:
    """A copy of a state, with the writes made."""
    fresh: dict[str, Any] = copy_json(state)
    for write in writes:
        apply(fresh, write)
    return fresh
