"""`ctx.state`: one real dict that a whole tree shares, and that remembers which step wrote what.

- Every change is a `Write`, which is handed to the step that made it and stored with that step's result.
- When a step fails, its writes are undone.
- When a resume passes over a finished step, its writes are applied again.
"""

import bisect
import threading
import weakref
from collections.abc import Callable, Collection, Iterable
from operator import attrgetter
from typing import Any, Protocol, Self

from retinue.core.context import current_step
from retinue.core.errors import ConfigError
from retinue.core.readonly import read_only
from retinue.core.values import copy_json
from retinue.engine.execution.counting import plain, remembering, sources_of
from retinue.engine.format.writes import MISSING, Path, Write, apply, peek

_by_tick = attrgetter("tick")


class Writer(Protocol):
    """A step, as the state sees it."""

    stopped: bool
    writes: list[Write] | None
    keys_read: set[tuple[int, str]] | None

    @property
    def children(self) -> Collection["Writer"]: ...
    def writes_to(self, state: "State") -> bool: ...
    def may_read_undone_writes(self) -> bool: ...


class State:
    on_change: Callable[[], None] | None = None

    def __init__(self, base: dict[str, Any], roots: Collection[Writer]) -> None:
        self.base = {"state": base, "scratch": {}}
        self.root: _Dict = self.track(self.base, None, "")
        self.lock = threading.RLock()
        self.counted_from: dict[tuple[int, str], Any] = {}  # each number's value before its present run of counts
        self._roots = roots
        self._thread: threading.local | None = None
        self._log: list[Write] = []
        self._replayed: set[Write] = set()
        self._clock = 0

    def writer(self) -> Writer | None:
        """The step whose code is running. None once the run has ended."""
        step: Writer | None = current_step.get()
        if step is not None and step.writes_to(self):
            return step
        # A thread that users' code started has no current step, so take the innermost that it must be working for.
        noted = getattr(self._thread, "step", None)
        step = noted and noted()
        if step is None or step.stopped:
            step = next(iter(list(self._roots)), None)
        while step and len(inner := list(step.children)) == 1:
            step = inner[0]
        return step

    def note_thread(self, step: Writer) -> None:
        """This thread has no current step, but it has reached the state through this step's `ctx`."""
        with self.lock:
            self._thread = self._thread or threading.local()
            self._thread.step = weakref.ref(step)

    def record(self, write: Write) -> None:
        write.tick = self._clock = self._clock + 1
        self._log.append(write)
        if self.on_change:
            self.on_change()
        if writer := self.writer():
            writer.writes = writer.writes or []
            writer.writes.append(write)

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
        """Work out afresh, from the base and the log, each top-level key that these writes touch."""
        if self.on_change:
            self.on_change()
        for area, key in {write.path[:2] for write in changed}:
            base = self.base[str(area)]
            fresh: dict[Any, Any] = {area: {key: copy_json(base[key])} if key in base else {}}
            for write in self._log:
                if write.path[:2] == (area, key):
                    apply(fresh, write)
            self._restore(self.root[str(area)], key, fresh[area].get(key, MISSING))

    def _restore(self, parent: dict[Any, Any], key: Any, value: Any) -> None:
        """Change a value in place where possible, as a workflow may be holding a reference to it."""
        old: Any = peek(parent, key)
        if value is MISSING:
            dict.pop(parent, key, None)
        elif isinstance(old, dict) and isinstance(value, dict):
            for inner in [*old, *value]:
                self._restore(old, inner, value.get(inner, MISSING))
        elif isinstance(old, list) and isinstance(value, list):
            if old != value:
                list.__setitem__(old, slice(None), [self.track(item, old, "") for item in value])
        else:
            dict.__setitem__(parent, key, self.track(value, parent, key))

    def track(self, value: Any, parent: Any, key: Any) -> Any:
        """A copy of a value whose dicts and lists record their changes."""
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
        if peek(self._parent, key) is not self or (path := self._parent._path()) is None:
            return None
        return (*path, key)

    def _record(self, op: Any, tail: Path, value: Any = None, before: Any = None, start: Any = 0) -> None:
        if (path := self._path()) is not None:
            self._state.record(Write(op, path + tail, value, 0, before, start))

    def __reduce__(self) -> tuple[Any, ...]:
        plain = copy_json(self)
        return type(plain), (plain,)  # so a copy is an ordinary container


class _Dict(_Node, dict[str, Any]):
    __slots__ = ("_key", "_parent", "_state")

    def __getitem__(self, key: str) -> Any:
        return self._read(key, dict.__getitem__(self, key))

    def get(self, key: str, default: Any = None) -> Any:
        return self._read(key, dict.get(self, key, default))

    def _read(self, key: str, value: Any) -> Any:
        if (reader := self._state.writer()) is None:
            return value
        if type(value) in (int, float):
            return remembering(value, {(id(self), key): value}) if reader.may_read_undone_writes() else value
        reader.keys_read = reader.keys_read or set()
        reader.keys_read.add((id(self), key))
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"ctx.state has the key {key!r}. JSON keys must be text.")
        state, place = self._state, (id(self), key)
        with state.lock:
            old = dict.get(self, key, MISSING)
            if value is old and isinstance(value, _Node):
                return  # `state[key] += [...]`, which the list has recorded
            number_read, value = sources_of(value).get(place), _as_json(plain(value), key)
            was_read = (writer := state.writer()) and place in (writer.keys_read or ())
            start, items = state.counted_from.pop(place, number_read), [] if old is MISSING else old
            if number_read is not None and old in (MISSING, number_read):
                state.counted_from[place] = start
                self._record("count", (key,), value, number_read, start)
            elif was_read and isinstance(value, list) and isinstance(items, list) and value[: len(items)] == items:
                self._record("extend", (key,), value[len(items) :])
            elif old is MISSING and value in ({}, []):
                self._record("default", (key,), value)
            else:
                self._record("set", (key,), value)
            dict.__setitem__(self, key, state.track(value, self, key))

    def __delitem__(self, key: str) -> None:
        with self._state.lock:
            dict.__delitem__(self, key)
            self._record("delete", (key,))

    def setdefault(self, key: str, default: Any = None) -> Any:
        with self._state.lock:
            if key not in self:
                self[key] = self.get(key, default)
            return self[key]

    def pop(self, key: str, default: Any = MISSING) -> Any:
        with self._state.lock:
            if key not in self and default is not MISSING:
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
