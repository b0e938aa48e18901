"""Runs the `before_message` hooks, on what a person says to a run that has already begun."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from retinue.core.errors import ConfigError, ForbiddenError
from retinue.core.hooks import invoke
from retinue.engine.execution.checks import walk
from retinue.engine.execution.settings import Runnable, Settings
from retinue.engine.format.records import Decoder
from retinue.stores.base import RunRow


class OutsideContext:
    """The part of a `Context` that there is outside a run's steps."""

    def __init__(self, row: RunRow, metadata: Any, dependencies: Mapping[str, Any]) -> None:
        self.run_id = self.root_run_id = row.run_id
        self.path: tuple[str, ...] = (row.member,)
        self.session_id, self.user_id, self.tenant = row.session_id, row.user_id, row.tenant
        self.metadata, self.dependencies = metadata, MappingProxyType(dependencies)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Outside a run's steps, as in a before_message hook, there is no ctx.{name}.")


class MessageGuard:
    """Nobody knows yet which member will read the message, so the hooks of all of them apply."""

    def __init__(self, member: Runnable[Any], settings: Settings) -> None:
        everyone = list(settings.hooks.all)
        for inner in walk(member):
            everyone += [*inner.hooks, *(hooks for toolset in inner.toolsets for hooks in toolset.hooks)]
        self.hooks = list({id(h.before_message): h.before_message for h in everyone if h.before_message}.values())
        self._dependencies = {**settings.dependencies, **member.dependencies}

    async def check(self, row: RunRow, message: Any, dependencies: Mapping[str, Any], metadata: Any = None) -> Any:
        """What to store in the message's place. Raises ForbiddenError if a hook raises."""
        if not self.hooks:
            return message
        ctx = OutsideContext(row, metadata or Decoder(row).metadata, {**self._dependencies, **dependencies})
        for hook in self.hooks:
            try:
                replacement = await invoke(hook, ctx, message)
            except Exception as error:
                raise ForbiddenError(f"A before_message hook refused the message: {error}") from error
            if replacement is not None and isinstance(message, str) and not isinstance(replacement, str):
                raise ConfigError(
                    f"A before_message hook returned a {type(replacement).__name__}. Return text or None."
                )
            message = message if replacement is None else replacement
        return message
