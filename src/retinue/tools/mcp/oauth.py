"""The `oauth` setting, as one of the SDK's sign-in flows. It is plain data, so that a file can hold it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from retinue.core.errors import ConfigError, suggestion

_GRANTS = ("authorization_code", "client_credentials")


def oauth_for(url: str, setting: object) -> Any:
    """An `httpx2.Auth`, or None if the setting is off."""
    if not isinstance(setting, bool | Mapping):
        raise ConfigError("oauth must be true, false, or settings such as {'scopes': ['read']}.")
    given = setting if isinstance(setting, Mapping) else {"enabled": setting}
    # Other apps spell them clientId and clientSecret, and have more settings, which do not apply here.
    options = {re.sub("(?<=[a-z])(?=[A-Z])", "_", str(key)).lower(): value for key, value in given.items()}
    if str(options.get("enabled", True)).lower() == "false":
        return None
    grant = options.get("grant", _GRANTS[0])
    if grant not in _GRANTS:
        raise ConfigError(f"oauth has no grant {grant!r}.{suggestion(str(grant), _GRANTS)}")
    scopes = options.get("scopes")
    if isinstance(scopes, str):
        scopes = scopes.replace(",", " ").split()
    client = {key: str(options[key]) for key in ("issuer", "client_id", "client_secret") if options.get(key)}
    if grant == "client_credentials" and len(client) < 3:
        raise ConfigError("oauth with the grant client_credentials needs issuer, client_id and client_secret.")
    if "client_id" in client and "issuer" not in client:
        raise ConfigError("oauth needs the issuer that its client_id is registered with, and sends it to no other.")
    try:
        return _flow(url, grant, client, scopes, options.get("redirect_uri"))
    except (ValueError, TypeError) as error:
        raise ConfigError(f"oauth: {error}") from None


def _flow(url: str, grant: str, client: dict[str, Any], scopes: Any, redirect_uri: Any) -> Any:
    from mcp.client import oauth

    if grant == "client_credentials":
        return oauth.ClientCredentialsAuth(url, scopes=scopes or [], **client)
    settings = oauth.ServerSettings(
        client=oauth.RegisteredClient(**client) if "client_id" in client else None,
        issuer=client.get("issuer"),
        scopes=scopes,
        redirect_uri=redirect_uri,
    )
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "retinue" / "oauth"
    store = oauth.FileOAuthStore(folder, encryption_key=None)  # only its owner can read it
    return oauth.BrowserAuth("Retinue", store=store, server_settings={url: settings})
