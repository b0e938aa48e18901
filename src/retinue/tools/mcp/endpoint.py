"""Where an MCP server is, and which parts of that are secret."""

import os
import re
from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urlsplit

from retinue.core.errors import ConfigError

_SHORTEST_SECRET = 6  # hiding values such as "1" or "true" would garble a message and protect nothing
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")


@dataclass(frozen=True, kw_only=True, repr=False)
class Endpoint:
    """A command or a URL. Arguments and URLs often carry keys too, so messages name a server by `label` alone."""

    name: str | None
    command: str | None
    args: tuple[str, ...]
    env: Mapping[str, str]
    cwd: str | None
    url: str | None
    headers: Mapping[str, str]
    auth: Any  # an httpx2.Auth
    elicitation: bool
    timeout: float | None
    max_result_bytes: int
    _tokens: deque[str] = field(init=False, default_factory=lambda: deque(maxlen=8))  # the latest that `auth` sent

    def __post_init__(self) -> None:
        if self.timeout is not None and (type(self.timeout) not in (int, float) or not self.timeout > 0):
            raise ConfigError("timeout must be a number of seconds above 0, or None.")
        if type(self.max_result_bytes) is not int or self.max_result_bytes < 1:
            raise ConfigError("max_result_bytes must be a whole number above 0.")
        if self.auth is not None and not hasattr(self.auth, "async_auth_flow"):
            raise ConfigError(f"auth must be an httpx2.Auth, not {type(self.auth).__name__}. A token goes in headers.")
        if bool(self.command) == bool(self.url):
            raise ConfigError("An MCP server takes either a command to start or a url to connect to.")
        if self.url:
            self._check_http(self.url)
        elif self.headers or self.auth:
            raise ConfigError("headers go with a url. Give a command its settings in env.")
        elif any("\0" in text for text in (self.command or "", *self.args, *self.env, *self.env.values())):
            raise ConfigError("An MCP server's command, args and env cannot hold a NUL character.")

    def _check_http(self, url: str) -> None:
        if self.args or self.env or self.cwd:
            raise ConfigError("args, env and cwd go with a command. Give a url its settings in headers.")
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
        except ValueError:
            valid = False
        if not valid:
            raise ConfigError("An MCP server's url must look like http://host:port/mcp or https://host/mcp.")
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise ConfigError("A header's name cannot hold spaces or colons. Write {'Name': 'value'}.")
            if not _HEADER_VALUE.fullmatch(value):
                raise ConfigError(f"The header {name!r} holds a line break or a character that is not ASCII.")

    @property
    def has_credentials(self) -> bool:
        parts = urlsplit(self.url or "")
        return bool(self.headers or self.auth or parts.query or "@" in parts.netloc)

    @cached_property
    def credentials(self) -> Hashable:
        """Equal for two endpoints of one server only if they sign in as the same account."""
        auth = self.auth
        if hasattr(auth, "user_id") and hasattr(auth, "account"):  # the SDK's UserAuth, which is made for each use
            auth = auth.user_id, auth.account
        return frozenset(self.headers.items()), auth

    @cached_property
    def label(self) -> str:
        if self.name:
            return self.name
        if self.url:
            parts = urlsplit(self.url)
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        return self.program

    @property
    def program(self) -> str:
        # A whole command line may have been given by mistake, keys and all.
        command = self.command or ""
        return os.path.basename(command if os.path.exists(command) else command.strip().partition(" ")[0])

    @cached_property
    def _secrets(self) -> list[tuple[str, str]]:
        named = [*self.env.items(), *self.headers.items()]
        named += [(name, value.partition(" ")[2]) for name, value in self.headers.items()]  # after "Bearer"
        named += [(name, line) for name, value in self.env.items() for line in value.splitlines()]
        parts = urlsplit(self.url or "")
        in_url = [("password", parts.password or ""), *(pair.partition("=")[::2] for pair in parts.query.split("&"))]
        named += [*in_url, *((name, unquote(value)) for name, value in in_url)]
        return sorted({pair for pair in named if len(pair[1]) >= _SHORTEST_SECRET}, key=lambda pair: -len(pair[1]))

    def note_token(self, token: str) -> None:
        if len(token) >= _SHORTEST_SECRET and token not in self._tokens:
            self._tokens.append(token)

    def redact(self, text: str) -> str:
        """`text` with each secret value replaced by its name."""
        for name, value in [*self._secrets, *(("token", token) for token in self._tokens.copy())]:
            text = text.replace(value, f"<{name}>")
        return text
