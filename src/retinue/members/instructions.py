"""An agent's instructions: a template, or a function of `ctx`."""

import re
from collections.abc import Awaitable, Callable

from retinue.core.context import Context
from retinue.core.errors import ConfigError
from retinue.core.hooks import can_take, invoke
from retinue.core.jsonio import as_text
from retinue.core.log import log
from retinue.core.values import copy_json

Source = str | Callable[[Context], str | Awaitable[str]]

_PLACEHOLDER = re.compile(r"\{\{[^\W\d]\w*\}\}|\{([^\W\d]\w*)\}")  # a name in doubled braces is some other template's


class Instructions:
    def __init__(self, owner: str, source: Source) -> None:
        if not isinstance(source, str) and not callable(source):
            raise ConfigError(f"{owner}: instructions= takes text or a function of ctx, not a {type(source).__name__}.")
        self._owner, self._source = owner, source
        self._takes_ctx = callable(source) and can_take(source, 1)
        if callable(source) and not (self._takes_ctx or can_take(source, 0)):
            raise ConfigError(f"{owner}: an instructions function takes only ctx, as in `def instructions(ctx)`.")
        self._is_template = isinstance(source, str) and any(match[1] for match in _PLACEHOLDER.finditer(source))
        self._warned: set[str] = set()

    async def render(self, ctx: Context) -> str:
        if isinstance(self._source, str):
            return (
                _PLACEHOLDER.sub(lambda match: self._fill(match, ctx), self._source)
                if self._is_template
                else self._source
            )
        # What a function returns is not filled, as it may hold a user's own words.
        text = await invoke(self._source, *[ctx][: self._takes_ctx])
        if not isinstance(text, str):
            raise ConfigError(f"{self._owner}: its instructions function returned a {type(text).__name__}, not text.")
        return text

    def _fill(self, match: re.Match[str], ctx: Context) -> str:
        if (name := match[1]) is None:
            return match[0]
        if name in ctx.dependencies:
            return str(ctx.dependencies[name])
        if name in ctx.state:
            return as_text(copy_json(ctx.state[name]))
        if name not in self._warned:
            self._warned.add(name)
            log.warning(
                "%s: nothing in the dependencies or the state fills {%s}, so it stays as written.", self._owner, name
            )
        return match[0]
