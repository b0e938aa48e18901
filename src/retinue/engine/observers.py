"""The seam for tracing. Unlike a subscriber, an observer runs inline, in the context of the step that it sees."""

from collections.abc import Callable

from retinue.core.events import Event
from retinue.core.messages import ModelRequest

Observer = Callable[[Event, ModelRequest | None], None]

# Each factory is called once for each attempt at a tree.
OBSERVERS: list[Callable[[], Observer]] = []
