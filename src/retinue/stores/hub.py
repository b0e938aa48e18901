"""Tells watchers in this process what has been committed. Delivery is best effort: a watcher also polls."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

Watcher = Callable[[Sequence[Any]], None]


class Hub:
    def __init__(self) -> None:
        self._watchers: dict[str, tuple[Watcher, ...]] = {}
        self._lock = threading.RLock()

    @contextmanager
    def watch(self, topic: str, watcher: Watcher) -> Iterator[None]:
        """`watcher` is called from any thread. It must be quick, and must not raise."""
        with self._lock:
            self._watchers[topic] = (*self._watchers.get(topic, ()), watcher)
        try:
            yield
        finally:
            with self._lock:
                if rest := tuple(other for other in self._watchers[topic] if other is not watcher):
                    self._watchers[topic] = rest
                else:
                    del self._watchers[topic]

    def watched(self, topic: str) -> bool:
        return topic in self._watchers

    def publish(self, topic: str, entries: Sequence[Any]) -> None:
        for watcher in self._watchers.get(topic, ()):
            watcher(entries)
