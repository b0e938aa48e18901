"""A runner behind an HTTP API, with the OpenAI and AG-UI protocols and an inspector. Needs the `server` extra."""

from importlib.util import find_spec as _find_spec

from retinue.core.errors import missing_extra as _missing_extra

if not (_find_spec("fastapi") and _find_spec("uvicorn")):
    raise _missing_extra("server", "The server")

from retinue.server.app import create_app
from retinue.server.oidc import OIDC

__all__ = ["OIDC", "create_app"]
