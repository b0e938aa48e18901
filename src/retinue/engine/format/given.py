"""`state=` and `frontend=`, as the writes that a caller makes when it starts a run or answers it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from retinue.core.errors import ConfigError
from retinue.core.readonly import read_only
from retinue.core.values import copy_json
from retinue.engine.format.writes import Write
from retinue.tools.frontend import FRONTEND, read_frontend

# A workflow's own writes are not journaled until it ends. A caller's must come after those too.
_TICK_GAP = 1_000_000


def given_writes(options: Mapping[str, Any]) -> list[Write]:
    writes: list[Write] = []
    if (state := options.get("state")) is not None:
        if not isinstance(state, Mapping):
            raise ConfigError(f"state= takes a dict of the keys to set, not a {type(state).__name__}.")
        writes += [Write("set", ("state", key), value) for key, value in copy_json(read_only(state, "state")).items()]
    if options.get("frontend") is not None:
        tools, context = read_frontend(options["frontend"])
        # Tools are added and never taken away: a resume must find the tool of every call that is still open.
        writes += [Write("set", ("scratch", FRONTEND, "tools", tool["name"]), tool) for tool in tools]
        writes.append(Write("set", ("scratch", FRONTEND, "context"), context))
    return writes


def has_frontend(writes: Iterable[Write]) -> bool:
    return any(write.path[:2] == ("scratch", FRONTEND) for write in writes)


def coming_after(earlier: Iterable[Write], writes: Sequence[Write]) -> list[Write]:
    """Copies of the writes, which a replay puts after all the earlier ones."""
    last = max((write.tick for write in earlier), default=0)
    return [Write(write.op, write.path, write.value, tick) for tick, write in enumerate(writes, last + _TICK_GAP)]
