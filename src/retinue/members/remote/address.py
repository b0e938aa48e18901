"""Where a remote agent is, and the credentials that it is called with."""

import re
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import urlsplit

from retinue.core.context import Context
from retinue.core.errors import ConfigError
from retinue.core.hooks import can_take, invoke
from retinue.core.limits import is_number

Headers = Mapping[str, str] | Callable[[Context], Mapping[str, str] | Awaitable[Mapping[str, str]]]

_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VALUE = re.compile(r"[\t -~]*")


class Address:
    """No error quotes the URL or a header, as either may hold a credential."""

    def __init__(self, name: str, url: str, headers: Headers | None, timeout: float, max_bytes: int) -> None:
        self.name, self.timeout, self.max_bytes = name, timeout, max_bytes
        try:
            parts = urlsplit(str(url).strip())
            is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_whole = False
        if not is_whole:
            raise ConfigError(f"{name}: url= takes a whole address, such as https://agents.example.com.")
        if "@" in parts.netloc or parts.query:
            raise ConfigError(f"{name}: url= takes no password or query. Put credentials in headers=.")
        if not (is_number(timeout, whole=False) and timeout > 0 and is_number(max_bytes, least=1)):
            raise ConfigError(f"{name}: timeout= and max_result_bytes= take numbers above 0.")
        if callable(headers) and not can_take(headers, 1):
            raise ConfigError(f"{name}: a function for headers= takes only ctx.")
        self.url, self._host = parts._replace(fragment="").geturl().rstrip("/"), parts.netloc
        self._headers = headers if callable(headers) else self._checked(headers or {})

    def __str__(self) -> str:
        return f"The remote agent {self.name!r} at {self._host}"

    async def headers(self, ctx: Context) -> Mapping[str, str]:
        return self._checked(await invoke(self._headers, ctx)) if callable(self._headers) else self._headers

    def _checked(self, headers: object) -> dict[str, str]:
        if not isinstance(headers, Mapping):
            raise ConfigError(f"{self.name}: headers must be a dict, not a {type(headers).__name__}.")
        for name, value in headers.items():
            if not isinstance(name, str) or not _NAME.fullmatch(name):
                raise ConfigError(f"{self.name}: a header's name cannot hold spaces or colons.")
            if not isinstance(value, str) or not _VALUE.fullmatch(value.strip()):
                raise ConfigError(f"{self.name}: the header {name!r} must be one line of ASCII text.")
        return {name: value.strip() for name, value in headers.items()}
