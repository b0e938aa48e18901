"""`ctx.state`: one real dict that a whole tree shares, and that remembers who wrote what.

Every change is a `Write`, handed to the activity that made it, which stores it with its result. So the state is
always its base plus the writes that stand: a failed step's are undone, and a finished step's are applied again when
a resume reaches that step.
"""

import bisect
import threading
import weakref
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, Literal, Protocol, Self, cast

from msgspec import Struct

from retinue.core.context import current_step
from retinue.core.errors import ConfigError
from retinue.core.readonly import read_only
from retinue.core.values import copy_json

Path = tuple[str | int, ...]
_MISSING: Any = object()
_by_tick = attrgetter("tick")


class Write(Struct, array_like=True, eq=False):
    """One change. `tick` is a logical clock, so that writes replay in the order that they were made.

    "count" is a number that its writer first read. Without some other writer's change, only its difference applies.
    """

    op: Literal["set", "delete", "extend", "count", "default"]
    path: Path
    value: Any = None
    tick: int = 0
    before: Any = None


class Writer(Protocol):
    @property
    def store(self) -> "State | None": ...
    def wrote(self, write: Write) -> None: ...
    def reads(self) -> set[tuple[int, str]]: ...


class _Nobody:
    """Stands for the writer after the run has ended."""

    store = None
    children = ()

    def wrote(self, write: Write) -> None:
        pass

    def reads(self) -> set[tuple[int, str]]:
        return set()


current_writer = current_step


class State:
    def __init__(self, base: dict[str, Any], fallback: Any) -> None:
        self.base = {"state": base, "scratch": {}}
        self.root: _Dict = self.track(self.base, None, "")
        self.lock = threading.RLock()
        self._fallback: Any = fallback or _Nobody()
        self._lent: threading.local | None = None
        self._log: list[Write] = []
        self._replayed: set[Write] = set()
        self._clock = 0

    def writer(self) -> Writer:
        writer: Writer | None = current_writer.get()
        return writer if writer is not None and writer.store is self else self._writer_of_thread()

    def lend(self, step: Any) -> None:
        """A thread that users' code started has no context, but has reached the state through this step's `ctx`."""
        with self.lock:
            self._lent = self._lent or threading.local()
            self._lent.step = weakref.ref(step)

    def _writer_of_thread(self) -> Writer:
        """The innermost step that is sure to be the one that a thread with no context works for."""
        lent = getattr(self._lent, "step", None)
        step = lent and lent()
        writer: Any = self._fallback if step is None or step.stopped else step
        while len(inner := list(writer.children)) == 1:
            writer = inner[0]
        return cast(Writer, writer)

    def record(self, write: Write) -> None:
        write.tick = self._clock = self._clock + 1
        self._log.append(write)
        self.writer().wrote(write)

    def replay(self, writes: Iterable[Write]) -> None:
        with self.lock:
            late = []
            for write in sorted(set(writes) - self._replayed, key=_by_tick):
                self._replayed.add(write)
                bisect.insort(self._log, write, key=_by_tick)
                if write.tick < self._clock:
                    late.append(write)
                else:
                    self._clock = write.tick
                    apply(self.root, write, self.track)
            self._rebuild(late)

    def undo(self, writes: list[Write]) -> None:
        with self.lock:
            gone = set(writes)
            self._replayed -= gone
            self._log = [write for write in self._log if write not in gone]
            self._clock = self._log[-1].tick if self._log else 0
            self._rebuild(writes)

    def _rebuild(self, changed: list[Write]) -> None:
        for area, key in {write.path[:2] for write in changed}:
            base = self.base[str(area)]
            fresh: dict[Any, Any] = {area: {key: copy_json(base[key])} if key in base else {}}
            for write in self._log:
                if write.path[:2] == (area, key):
                    apply(fresh, write)
            self._become(self.root[str(area)], key, fresh[area].get(key, _MISSING))

    def _become(self, parent: dict[Any, Any], key: Any, value: Any) -> None:
        """Change a value in place where possible, as a workflow may be holding a reference to it."""
        old: Any = _peek(parent, key)
        if value is _MISSING:
            dict.pop(parent, key, None)
        elif isinstance(old, dict) and isinstance(value, dict):
            for inner in [*old, *value]:
                self._become(old, inner, value.get(inner, _MISSING))
        elif isinstance(old, list) and isinstance(value, list):
            if old != value:
                list.__setitem__(old, slice(None), [self.track(item, old, "") for item in value])
        else:
            dict.__setitem__(parent, key, self.track(value, parent, key))

    def track(self, value: Any, parent: Any, key: Any) -> Any:
        tracked: _Dict | _List
        if isinstance(value, dict):
            tracked = dict.__new__(_Dict)
            dict.update(tracked, {k: self.track(item, tracked, k) for k, item in value.items()})
        elif isinstance(value, list):
            tracked = list.__new__(_List)
            list.extend(tracked, [self.track(item, tracked, "") for item in value])
        else:
            return value
        tracked._state, tracked._parent, tracked._key = self, parent, key
        return tracked


def apply(root: dict[Any, Any], write: Write, track: Callable[..., Any] = lambda value, *_: copy_json(value)) -> None:
    """Make a write, as far as it still can be made without the writes that were lost around it."""
    node: Any = root
    for key in write.path[:-1]:
        if _peek(node, key) is _MISSING and isinstance(node, dict) and isinstance(key, str):
            dict.__setitem__(node, key, track({}, node, key))
        node = _peek(node, key)
    key, value = write.path[-1], write.value
    old = _peek(node, key)
    if write.op == "extend" and isinstance(old, list):
        list.extend(old, [track(item, old, "") for item in value])
    elif not isinstance(node, dict) or not isinstance(key, str):
        return
    elif write.op == "delete":
        dict.pop(node, key, None)
    elif write.op != "default" or old is _MISSING:
        if write.op == "count" and (old is _MISSING or _is_number(old)):
            old = 0 if old is _MISSING else old
            value = value if old == write.before else old + value - write.before
        dict.__setitem__(node, key, track(value, node, key))


def _peek(node: Any, key: Any) -> Any:
    if isinstance(node, dict):
        return dict.get(node, key, _MISSING)
    return node[key] if isinstance(node, list) and isinstance(key, int) and key < len(node) else _MISSING


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def changes(old: Any, new: Any, path: Path = ()) -> list[Write]:
    """The writes that turn one state into another, so that a session stores each turn's difference alone."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [Write("delete", (*path, key)) for key in old if key not in new]
        return gone + [w for key, item in new.items() for w in changes(old.get(key, _MISSING), item, (*path, key))]
    if isinstance(old, list) and isinstance(new, list) and repr(new[: len(old)]) == repr(old):
        return [Write("extend", path, new[len(old) :])] if len(new) > len(old) else []
    return [] if type(old) is type(new) and repr(old) == repr(new) else [Write("set", path, new)]


def changed(state: dict[str, Any], writes: Iterable[Write]) -> dict[str, Any]:
    fresh: dict[str, Any] = copy_json(state)
    for write in writes:
        apply(fresh, write)
    return fresh


def _as_json(value: object, key: object) -> Any:
    try:
        return copy_json(read_only(value, f"ctx.state[{key!r}]"))
    except ConfigError as error:
        raise TypeError(str(error)) from None


class _Node:
    __slots__ = ()
    _state: State
    _parent: Any
    _key: Any

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """`type(value)(items)`, which is how `dataclasses.asdict` copies, gives an ordinary container."""
        return (dict if issubclass(cls, dict) else list)(*args, **kwargs)

    def _path(self) -> Path | None:
        """Where this container is in the state, or None once it has been taken out."""
        if self._parent is None:
            return ()
        key = self._key
        if isinstance(self._parent, list):
            key = next((i for i, item in enumerate(self._parent) if item is self), None)
        if _peek(self._parent, key) is not self or (path := self._parent._path()) is None:
            return None
        return (*path, key)

    def _record(self, op: Any, tail: Path, value: Any = None, before: Any = None) -> None:
        if (path := self._path()) is not None:
            self._state.record(Write(op, path + tail, value, 0, before))

    def __reduce__(self) -> tuple[Any, ...]:
        plain = copy_json(self)
        return type(plain), (plain,)  # so a copy is an ordinary container


class _Dict(_Node, dict[str, Any]):
    __slots__ = ("_key", "_parent", "_state")

    def __getitem__(self, key: str) -> Any:
        self._state.writer().reads().add((id(self), key))
        return dict.__getitem__(self, key)

    def get(self, key: str, default: Any = None) -> Any:
        self._state.writer().reads().add((id(self), key))
        return dict.get(self, key, default)

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"ctx.state has the key {key!r}. JSON keys must be text.")
        with self._state.lock:
            old = dict.get(self, key, _MISSING)
            if value is old and isinstance(value, _Node):
                return  # `state[key] += [...]`, which the list has recorded
            value = _as_json(value, key)
            was_read = (id(self), key) in self._state.writer().reads()
            if was_read and _is_number(value) and (old is _MISSING or _is_number(old)):
                self._record("count", (key,), value, 0 if old is _MISSING else old)
            elif isinstance(value, list) and old is _MISSING:
                self._record("extend", (key,), value)
            elif was_read and isinstance(value, list) and isinstance(old, list) and value[: len(old)] == old:
                self._record("extend", (key,), value[len(old) :])
            elif old is _MISSING and value == {}:
                self._record("default", (key,), value)
            else:
                self._record("set", (key,), value)
            dict.__setitem__(self, key, self._state.track(value, self, key))

    def __delitem__(self, key: str) -> None:
        with self._state.lock:
            dict.__delitem__(self, key)
            self._record("delete", (key,))

    def setdefault(self, key: str, default: Any = None) -> Any:
        with self._state.lock:
            if key not in self:
                self.get(key)
                self[key] = default
            return self[key]

    def pop(self, key: str, default: Any = _MISSING) -> Any:
        with self._state.lock:
            if key not in self and default is not _MISSING:
                return default
            value = self[key]
            del self[key]
            return value

    def popitem(self) -> tuple[str, Any]:
        key = next(reversed(self), "")
        return key, self.pop(key)

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def __ior__(self, other: Any) -> Self:  # type: ignore[override, misc]
        self.update(other)
        return self


def _rewriting(method: Callable[..., Any]) -> Any:
    """A list method whose effect is recorded as a new value for the whole list."""

    def rewrite(self: "_List", *args: Any, **kwargs: Any) -> Any:
        with self._state.lock:
            trial = list(self)
            result = method(trial, *args, **kwargs)
            items = [item if isinstance(item, _Node) and item._parent is self else self._adopt(item) for item in trial]
            list.__setitem__(self, slice(None), items)
            outer: Any = self
            while isinstance(outer._parent, list):  # a write's path ends at a dict's key
                outer = outer._parent
            outer._record("set", (), copy_json(outer))
            return self if result is trial else result

    return rewrite


class _List(_Node, list[Any]):
    __slots__ = ("_key", "_parent", "_state")

    def _adopt(self, item: object) -> Any:
        return self._state.track(_as_json(item, self._key), self, "")

    def extend(self, items: Iterable[Any]) -> None:
        with self._state.lock:
            adopted = [self._adopt(item) for item in items]
            list.extend(self, adopted)
            self._record("extend", (), copy_json(adopted))

    def append(self, item: Any) -> None:
        self.extend([item])

    def __iadd__(self, items: Iterable[Any]) -> Self:  # type: ignore[misc]
        self.extend(items)
        return self

    __setitem__ = _rewriting(list.__setitem__)
    __delitem__ = _rewriting(list.__delitem__)
    __imul__ = _rewriting(list.__imul__)
    clear = _rewriting(list.clear)
    insert = _rewriting(list.insert)
    pop = _rewriting(list.pop)
    remove = _rewriting(list.remove)
    reverse = _rewriting(list.reverse)
    sort = _rewriting(list.sort)
