"""Sign-in with JWTs from an OpenID Connect issuer."""

import asyncio
import json
import math
import time
import urllib.request
from collections.abc import Collection
from http.client import HTTPException
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from starlette.requests import Request

from retinue.core.callers import Caller
from retinue.core.errors import ConfigError, missing_extra
from retinue.server.addresses import is_loopback
from retinue.server.problems import Problem, log, unauthenticated
from retinue.server.tokens import bearer_token

if TYPE_CHECKING:
    from jwt import PyJWK

# Only those with a public key: with a shared-secret one, the issuer's published key would sign tokens too.
_ALGORITHMS = {"RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"), "EC": ("ES256", "ES384", "ES512")}
_ALGORITHMS["OKP"] = ("EdDSA",)
_CLOCK_SKEW_SECONDS = 30
_REFRESH_SECONDS = 300  # so a key that the issuer has withdrawn stops working
_STALE_SECONDS = 3600  # how long the keys outlast an issuer that cannot be reached
_FETCH_GAP_SECONDS = 1  # tokens with made-up key ids cannot make the server flood the issuer
_FETCH_TIMEOUT_SECONDS = 5
_LARGEST_DOCUMENT = 1024 * 1024


class OIDC:
    """Checks a request's bearer token, a JWT, against an OpenID Connect issuer. Give it as `authenticate`.

    The token must be signed with one of the issuer's published keys, name the issuer and the audience, and not have
    expired. A claim inside another is named with dots, as in "realm_access.roles".

    Args:
        issuer: The issuer's URL, exactly as its tokens' `iss` has it.
        audience: What `aud` must include. Given a list, one of them.
        user_claim: The claim that holds the user id.
        tenant_claim: The claim that holds the tenant. If it is given, a token without it is refused.
        roles_claim: The claim that holds the roles, as a list or separated by spaces.
    """

    def __init__(
        self,
        issuer: str,
        *,
        audience: str | Collection[str],
        user_claim: str = "sub",
        tenant_claim: str | None = None,
        roles_claim: str | None = None,
    ) -> None:
        try:
            import cryptography  # noqa: F401
            import jwt  # noqa: F401
        except ImportError:
            raise missing_extra("server", "Checking JWTs") from None
        if not _is_secure(issuer):
            raise ConfigError(f"An issuer is an https:// URL (or http:// on loopback), not {issuer!r}.")
        self._audiences = [audience] if isinstance(audience, str) else list(audience or ())
        if not (self._audiences and all(self._audiences)):
            raise ConfigError("OIDC needs an audience. Without one, a token made for any other service would do.")
        if not user_claim or "" in (tenant_claim, roles_claim):
            raise ConfigError("A claim's name cannot be empty.")
        self._issuer = issuer
        self._user_claim, self._tenant_claim, self._roles_claim = user_claim, tenant_claim, roles_claim
        self._keys = _IssuerKeys(issuer)

    async def __call__(self, request: Request) -> Caller | None:
        token = bearer_token(request)
        return self._caller(await self._verified_claims(token)) if token else None

    async def _verified_claims(self, token: str) -> dict[str, Any]:
        import jwt

        try:
            header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, RecursionError):
            raise unauthenticated("The token is wrong: it is not a JWT.") from None
        algorithm = header.get("alg")
        if not any(algorithm in names for names in _ALGORITHMS.values()):
            raise unauthenticated("The token is not signed with a public-key algorithm, such as RS256.")
        for key in await self._keys.find(header.get("kid")):
            if algorithm not in _ALGORITHMS.get(key.key_type or "", ()):
                continue
            try:
                return jwt.decode(
                    token,
                    key.key,
                    algorithms=[str(algorithm)],
                    issuer=self._issuer,
                    audience=self._audiences,
                    leeway=_CLOCK_SKEW_SECONDS,
                    options={"require": ["exp", "iss", "aud"]},
                )
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError):
                continue
            except jwt.ExpiredSignatureError:
                raise unauthenticated("The token has expired. Sign in again.") from None
            except jwt.InvalidAudienceError:
                raise unauthenticated("The token is for another audience.") from None
            except jwt.InvalidIssuerError:
                raise unauthenticated("The token is from another issuer.") from None
            except jwt.PyJWTError as error:
                raise unauthenticated(f"The token is not valid: {str(error).rstrip('.')}.") from None
        raise unauthenticated("The token's signature does not match any of the issuer's keys.")

    def _caller(self, claims: dict[str, Any]) -> Caller:
        roles = (self._roles_claim and _claim(claims, self._roles_claim)) or []
        roles = roles.split() if isinstance(roles, str) else roles
        if not (isinstance(roles, list) and all(isinstance(role, str) and role for role in roles)):
            raise unauthenticated(f"The token's claim {self._roles_claim!r} is not a list of roles.")
        tenant = self._tenant_claim and _id_claim(claims, self._tenant_claim)
        return Caller(_id_claim(claims, self._user_claim), tenant=tenant, roles=roles)


def _claim(claims: Any, name: str) -> Any:
    """A claim's own name may have dots too, as "https://example.com/roles" has."""
    if not isinstance(claims, dict):
        return None
    if name in claims:
        return claims[name]
    outer = max((key for key in claims if name.startswith(f"{key}.")), key=len, default=None)
    return None if outer is None else _claim(claims[outer], name[len(outer) + 1 :])


def _id_claim(claims: dict[str, Any], name: str) -> str:
    value = _claim(claims, name)
    if type(value) not in (str, int) or value == "":
        raise unauthenticated(f"The token needs the claim {name!r}, with one id in it.")
    return str(value)


class _IssuerKeys:
    """The issuer's signing keys. They are fetched again when they are old, or when a token names a new one."""

    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._keys: list[PyJWK] = []
        self._fetched = self._tried = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def find(self, key_id: str | None) -> "list[PyJWK]":
        if self._matching(key_id):
            if time.monotonic() - self._fetched > _REFRESH_SECONDS:
                self._refresh()  # this request need not wait for it
        else:
            await asyncio.shield(self._refresh())
            if not self._matching(key_id) and self._fetched < self._tried:
                message = "The token cannot be checked, as its issuer cannot be used. The server's log says why."
                raise Problem(503, "issuer_unavailable", message, headers={"Retry-After": "1"})
        return self._matching(key_id)

    def _matching(self, key_id: str | None) -> "list[PyJWK]":
        if time.monotonic() - self._fetched > _STALE_SECONDS:
            return []
        return [key for key in self._keys if key_id in (None, key.key_id)]

    def _refresh(self) -> asyncio.Task[None]:
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        import jwt

        await asyncio.sleep(max(0, self._tried + _FETCH_GAP_SECONDS - time.monotonic()))
        self._tried = time.monotonic()
        try:
            self._keys, self._fetched = await asyncio.to_thread(self._download), self._tried
        except (OSError, HTTPException, ValueError, jwt.PyJWTError) as error:
            log.error("Cannot get the signing keys of %s: %s", self._issuer, error)

    def _download(self) -> "list[PyJWK]":
        import jwt

        described = _get_json(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
        if described.get("issuer") != self._issuer:
            raise ValueError(f"it calls itself {described.get('issuer')!r}, so give exactly that as the issuer")
        if not _is_secure(described.get("jwks_uri")):
            raise ValueError("its jwks_uri is not an https:// URL")
        keys = jwt.PyJWKSet.from_dict(_get_json(described["jwks_uri"])).keys
        return [key for key in keys if key.public_key_use in (None, "sig")]


def _is_secure(url: object) -> bool:
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
    except ValueError:
        return False
    return bool(parts.hostname) and (
        parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
    )


def _get_json(url: str) -> dict[str, Any]:
    # Some firewalls in front of issuers refuse urllib's own User-Agent.
    request = urllib.request.Request(url, headers={"Accept": "application/json", "User-Agent": "retinue"})
    with urllib.request.urlopen(request, timeout=_FETCH_TIMEOUT_SECONDS) as reply:
        if not _is_secure(reply.url):
            raise ValueError(f"{url} redirects to a URL that is not https://")
        document = json.loads(reply.read(_LARGEST_DOCUMENT))
    if not isinstance(document, dict):
        raise ValueError(f"{url} is not a JSON object")
    return document
