"""Fixed bearer tokens: reading them, and checking a request's. No error repeats an entry, which holds a secret."""

import hashlib
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from starlette.requests import Request

from retinue.core.callers import Caller
from retinue.core.errors import ConfigError

VARIABLE = "RETINUE_TOKENS"
_TOKEN = re.compile(r"[!-~]+")


def bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


class Tokens:
    def __init__(self, tokens: Mapping[str, str | Caller]) -> None:
        if not tokens:
            raise ConfigError("tokens is empty, so nobody could call. Give a token, or leave it out.")
        for token, owner in tokens.items():
            if not (isinstance(token, str) and _TOKEN.fullmatch(token) and isinstance(owner, str | Caller) and owner):
                raise ConfigError("tokens maps each token, in ASCII with no spaces, to a user id or a Caller.")
        # Looked up by digest, so that the time which a lookup takes tells nothing about a token.
        self._callers = {_digest(t): Caller(who) if isinstance(who, str) else who for t, who in tokens.items()}

    def caller(self, request: Request) -> Caller | None:
        token = bearer_token(request)
        return self._callers.get(_digest(token)) if token else None


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


def read_tokens(file: Path | None) -> dict[str, Caller] | None:
    """Each token's caller, from the file's lines and the variable's comma-separated entries."""
    sources = {}
    if VARIABLE in os.environ:
        # Taken out of the environment, so that no tool's subprocess inherits it.
        sources[VARIABLE] = re.split(r"[,\n]", os.environ.pop(VARIABLE))
    if file is not None:
        try:
            sources[str(file)] = file.read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "It is not UTF-8"
            raise ConfigError(f"Cannot read the file given to --tokens: {reason}.") from None
    tokens: dict[str, Caller] = {}
    for source, entries in sources.items():
        for position, entry in enumerate(map(str.strip, entries), 1):
            if not entry or entry.startswith("#"):
                continue
            token, caller = _read_entry(entry, f"{source}: entry {position}")
            if tokens.setdefault(token, caller) != caller:
                raise ConfigError(f"{source}: entry {position} has another user's token. Give each their own.")
    if sources and not tokens:
        raise ConfigError(f"{' and '.join(sources)}: there is no token. Add USER:TOKEN, or leave the setting out.")
    return tokens or None


def _read_entry(entry: str, place: str) -> tuple[str, Caller]:
    """Reads `USER:TOKEN tenant=NAME roles=A,B`. A user or a role may have a colon, so the settings come off first."""
    parts = re.fullmatch(r"(.*?:\s*\S+)(\s+(?:#|\w+\s*=|(?i:tenant|role)).*)?", entry)
    user_id, _, token = map(str.strip, (parts[1] if parts else "").rpartition(":"))
    if not (parts and user_id and _TOKEN.fullmatch(token)):
        raise ConfigError(f"{place} is not USER:TOKEN.")
    mistake = ConfigError(f"{place}: after the token, write only tenant=NAME and roles=NAME,NAME.")
    try:
        settings = shlex.split(re.sub(r",\s+", ",", re.split(r"\s#", parts[2] or "")[0]))
    except ValueError:
        raise mistake from None
    tenant, roles = None, []
    for name, _, value in (setting.partition("=") for setting in settings):
        if name == "tenant" and value and tenant is None:
            tenant = value
        elif name in ("role", "roles") and all(value.split(",")):
            roles += value.split(",")
        else:
            raise mistake
    return token, Caller(user_id, tenant=tenant, roles=roles)
