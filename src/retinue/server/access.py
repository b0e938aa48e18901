"""Who may call: where a request came from, and whose it is."""

import hashlib
import hmac
import inspect
import ipaddress
import re
from collections.abc import Awaitable, Callable, Collection, Mapping

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from retinue.core.errors import ConfigError
from retinue.server.problems import Problem

Authenticate = Callable[[Request], Awaitable[str | None] | str | None]


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host.lower() == "localhost" if address is None else address.is_loopback


def _host_name(header: str) -> str:
    return re.sub(r":\d*$", "", header).strip("[]").lower()


def _bearer(tokens: Mapping[str, str]) -> Authenticate:
    if not tokens:
        raise ConfigError("tokens is empty, so nobody could call. Give a token, or leave it out.")
    for token, user_id in tokens.items():
        if not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token) and isinstance(user_id, str) and user_id):
            raise ConfigError("tokens maps each token, in ASCII with no spaces, to a user id that is not empty.")
    # Digests have one length, so a comparison's time tells nothing about a token's.
    known = [(hashlib.sha256(token.encode()).digest(), user_id) for token, user_id in tokens.items()]

    async def authenticate(request: Request) -> str | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        digest = hashlib.sha256(token.strip().encode()).digest()
        users = [user_id for expected, user_id in known if hmac.compare_digest(digest, expected)]
        return users[0] if users and scheme.lower() == "bearer" else None

    return authenticate


class Access:
    def __init__(
        self,
        tokens: Mapping[str, str] | None,
        authenticate: Authenticate | None,
        hosts: Collection[str] | None,
        origins: Collection[str],
    ) -> None:
        if tokens is not None and authenticate is not None:
            raise ConfigError("Give tokens or authenticate, not both.")
        if isinstance(hosts, str) or isinstance(origins, str):
            raise ConfigError("allowed_hosts and allowed_origins take a list, not one string.")
        self._authenticate = authenticate if tokens is None else _bearer(tokens)
        self._checks_host = hosts is not None or self._authenticate is None
        self._hosts = {_host_name(host) for host in hosts or ()}
        self.origins = [origin.lower().rstrip("/") for origin in origins]
        for origin in self.origins:
            if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*\s]+", origin):
                raise ConfigError(f"{origin!r} is not an origin. Write one like https://app.example.com.")

    def check_source(self, request: Request) -> None:
        """Keeps out the network if there is no authentication, and other sites' pages in a user's browser."""
        local, port = request.scope.get("server") or ("", None)
        if self._authenticate is None and _address(local) and not is_loopback(local):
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

    async def identify(self, request: Request) -> str | None:
        """The caller's user id. None, where there is no authentication, is a caller who may see everything."""
        if self._authenticate is None:
            return None
        found: object
        if inspect.iscoroutinefunction(self._authenticate):
            found = self._authenticate(request)
        else:
            blocking: Callable[[Request], object] = self._authenticate
            found = await run_in_threadpool(blocking, request)
        user_id = await found if inspect.isawaitable(found) else found
        if not user_id:
            message = "The credentials are missing or wrong. Send the header Authorization: Bearer TOKEN."
            raise Problem(401, "unauthenticated", message, headers={"WWW-Authenticate": "Bearer"})
        if not isinstance(user_id, str):
            raise TypeError(f"authenticate must return a user id as a str, or None, not a {type(user_id).__name__}")
        return user_id
