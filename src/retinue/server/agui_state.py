"""Keeps an AG-UI client's copy of the state in step with the run's. No I/O."""

from collections.abc import Iterable, Iterator
from typing import Any

from retinue.core.jsonio import dumps

Wire = dict[str, Any]


class SharedState:
    """The client's copy is the run's state, and any keys that only the client has. Those are left alone."""

    def __init__(self, sent: object, server_keys: Iterable[str]) -> None:
        """`sent` is the client's state as it came, and `server_keys` are those that the thread's runs have had."""
        self._copy = sent
        self._server_keys = set(server_keys)

    def update(self, state: dict[str, Any]) -> Iterator[Wire]:
        self._server_keys.update(state)
        if not self._server_keys:
            return  # a member that keeps no state leaves the client's own alone
        old = self._copy
        kept = (
            {key: value for key, value in old.items() if key not in self._server_keys} if isinstance(old, dict) else {}
        )
        self._copy = kept | state
        if not isinstance(old, dict):
            yield {"type": "STATE_SNAPSHOT", "snapshot": self._copy}
        elif delta := list(_patch(old, self._copy, "")):
            yield {"type": "STATE_DELTA", "delta": delta}

    def finish(self, state: dict[str, Any]) -> Iterator[Wire]:
        """A snapshot also mends a copy that the client changed under a delta."""
        yield from (event for event in self.update(state) if event["type"] == "STATE_DELTA")
        if self._server_keys:
            yield {"type": "STATE_SNAPSHOT", "snapshot": self._copy}


def _patch(old: Any, new: Any, path: str) -> Iterator[Wire]:
    """The JSON Patch (RFC 6902) that turns one value into another."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in new:
                yield {"op": "remove", "path": inner}
            elif key not in old:
                yield {"op": "add", "path": inner, "value": new[key]}
            else:
                yield from _patch(old[key], new[key], inner)
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, item in enumerate(old):
            yield from _patch(item, new[index], f"{path}/{index}")
        yield from ({"op": "add", "path": f"{path}/-", "value": item} for item in new[len(old) :])
    elif dumps(old) != dumps(new):  # in Python, 1 == True
        yield {"op": "replace", "path": path, "value": new}
