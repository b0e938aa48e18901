"""Who may call: where a request came from, and whose it is."""

import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Mapping

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from retinue.core.callers import Caller
from retinue.core.errors import ConfigError
from retinue.server.addresses import ip_address, is_loopback
from retinue.server.oidc import OIDC
from retinue.server.problems import Problem, unauthenticated
from retinue.server.tokens import Tokens

Authenticate = Callable[[Request], Awaitable[Caller | str | None] | Caller | str | None]


def _host_name(header: str) -> str:
    return re.sub(r":\d*$", "", header).strip("[]").lower()


class Access:
    def __init__(
        self,
        tokens: Mapping[str, str | Caller] | None,
        authenticate: Authenticate | None,
        hosts: Collection[str] | None,
        origins: Collection[str],
    ) -> None:
        if tokens is not None and not isinstance(authenticate, OIDC | None):
            raise ConfigError("Give tokens or a function to authenticate, not both.")
        if isinstance(hosts, str) or isinstance(origins, str):
            raise ConfigError("allowed_hosts and allowed_origins take a list, not one string.")
        self._tokens = None if tokens is None else Tokens(tokens)
        self._authenticate = authenticate
        self._is_async = isinstance(authenticate, OIDC) or inspect.iscoroutinefunction(authenticate)
        self._is_open = tokens is None and authenticate is None
        self._checks_host = hosts is not None or self._is_open
        self._hosts = {_host_name(host) for host in hosts or ()}
        self.origins = [origin.lower().rstrip("/") for origin in origins]
        for origin in self.origins:
            if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*\s]+", origin):
                raise ConfigError(f"{origin!r} is not an origin. Write one like https://app.example.com.")

    def check_source(self, request: Request) -> None:
        """Keeps out the network if there is no authentication, and other sites' pages in a user's browser."""
        local, port = request.scope.get("server") or ("", None)
        if self._is_open and ip_address(local) and not is_loopback(local):
            message = "This server has no authentication, so it answers on loopback only."
            raise Problem(403, "forbidden_host", message)
        host = request.headers.get("host", "").lower()
        name = _host_name(host)
        # An app called in process, as by a test client, is given a name for its address.
        own = is_loopback(name) or name in self._hosts or (port is not None and name == local)
        if self._checks_host and not own:
            message = f"This server does not answer to the host {name!r}. To allow it, use --allow-host."
            raise Problem(403, "forbidden_host", message)
        origin = request.headers.get("origin", "").lower()
        same = origin.partition("://")[2] == host or request.headers.get("sec-fetch-site") == "same-origin"
        if origin and not same and origin not in self.origins:
            message = f"Pages from {origin!r} may not call this server. To allow them, use --allow-origin."
            raise Problem(403, "forbidden_origin", message)

    async def identify(self, request: Request) -> Caller | None:
        """None, where there is no authentication, is a caller who may see everything."""
        if self._is_open:
            return None
        found = (self._tokens and self._tokens.caller(request)) or await self._ask(request)
        if not found:
            raise unauthenticated("The credentials are missing or wrong. Send the header Authorization: Bearer TOKEN.")
        if not isinstance(found, Caller | str):
            raise TypeError(f"authenticate must return a Caller, a user id or None, not a {type(found).__name__}")
        return Caller(found) if isinstance(found, str) else found

    async def _ask(self, request: Request) -> object:
        authenticate: Callable[[Request], object] | None = self._authenticate
        if authenticate is None:
            return None
        try:
            found = authenticate(request) if self._is_async else await run_in_threadpool(authenticate, request)
            return await found if inspect.isawaitable(found) else found
        except ConfigError as error:  # such as a Caller with no user id: the server's fault, and not the request's
            raise TypeError(f"authenticate failed: {error}") from error
