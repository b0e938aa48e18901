"""Gemini and Claude at Google Vertex AI. google-auth finds the credentials and refreshes their tokens."""

import asyncio
import os
import re
import threading
from functools import cached_property, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import SplitResult, quote

from retinue.core.errors import ConfigError, missing_extra
from retinue.core.messages import ModelRequest, ModelResponse
from retinue.models.address import find_key, find_url
from retinue.models.base import Deltas
from retinue.models.codecs.base import Codec
from retinue.models.faults import Fault
from retinue.models.hosted import HostedModel
from retinue.models.settings import Key, Options

if TYPE_CHECKING:
    from retinue.models.transport import Route

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_SIGN_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."


class Vertex(HostedModel):
    """A Gemini or Claude model at Google Vertex AI.

    It signs in with Application Default Credentials, or with the google-auth `credentials` that you give. An `api_key`
    is an access token to send instead. `project` defaults to the credentials' own, and `location` to "global".
    """

    _usual_provider = "vertex"
    _signs_requests = True

    def __init__(
        self,
        name: str,
        *,
        project: str | None = None,
        location: str | None = None,
        credentials: object = None,
        **options: Unpack[Options],
    ) -> None:
        options["provider"] = self._usual_provider  # also at a private endpoint
        super().__init__(name, **options)
        if not isinstance(project, str | None) or not isinstance(location, str | None):
            raise ConfigError("Vertex: project and location must be text.")
        if credentials is not None and not (hasattr(credentials, "refresh") and hasattr(credentials, "apply")):
            raise ConfigError("Vertex: credentials must be an object from google-auth, not a path or a dict.")
        self._project, self._location, self._credentials = project, location, credentials

    def _codec_class(self) -> type[Codec]:
        from retinue.models.codecs.vertex import VertexClaudeCodec, VertexGeminiCodec

        return VertexClaudeCodec if "claude" in self.name else VertexGeminiCodec

    @cached_property
    def _login(self) -> "_Login":
        return _shared_login(self._credentials, os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"))

    @cached_property
    def _place(self) -> tuple[SplitResult, str]:
        """The server's address, and the location."""
        location = self._location or _variable("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION") or "global"
        if not re.fullmatch(r"[a-z0-9-]+", location):
            raise ConfigError(f"{self._label}: {location!r} is not a location, such as 'global' or 'us-east5'.")
        host = "aiplatform" if location == "global" else f"{location}-aiplatform"
        host = f"aiplatform.{location}.rep" if location in ("us", "eu") else host
        return find_url(self._label, self._family, self._settings, f"https://{host}.googleapis.com"), location

    @cached_property
    def _access(self) -> tuple[SplitResult, Key]:
        url, location = self._place
        version = "v1" if "claude" in self.name else "v1beta1"  # as each maker's own SDK asks
        root = re.sub(r"/v1(beta1)?$", "", url.path)
        url = url._replace(path=f"{root}/{version}/projects/{quote(self._project or '')}/locations/{location}")
        return url, find_key(self._label, self._family, self._settings, url)

    def _check_access(self) -> None:
        _ = self._place
        if not self._settings.api_key:
            try:
                import_module("google.auth")
            except ImportError:
                raise missing_extra("vertex", "Google Vertex AI") from None

    def _account(self) -> object:
        return self._project

    async def complete(self, request: ModelRequest, deltas: Deltas | None) -> ModelResponse:
        if not self._project:  # it is part of the address
            self._project = (
                _variable("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID") or await self._own_project()
            )
        return await super().complete(request, deltas)

    async def _own_project(self) -> str:
        try:
            if not self._settings.api_key:
                await self._login.headers()
        except Fault as fault:
            raise fault.public(self._label, ()) from None
        if not self._login.project:
            raise ConfigError(f"{self._label} needs a project. Set GOOGLE_CLOUD_PROJECT or pass project=.")
        return self._login.project

    async def _signed(self, headers: dict[str, str], route: "Route", body: bytes) -> dict[str, str]:
        given = {name.lower() for name in headers}
        if "authorization" in given:
            return headers
        return headers | {name: value for name, value in (await self._login.headers()).items() if name not in given}


class _Login:
    """Credentials, and a token that one thread at a time refreshes."""

    def __init__(self, credentials: Any) -> None:
        self._given = credentials
        self._credentials: Any = None
        self._lock = threading.Lock()
        self.project: str | None = None

    async def headers(self) -> dict[str, str]:
        if self._credentials is None or not self._credentials.valid:
            await asyncio.to_thread(self._refresh)
        headers: dict[str, str] = {}
        self._credentials.apply(headers)
        return headers

    def _refresh(self) -> None:
        google_auth: Any = import_module("google.auth")
        transport: Any = import_module("google.auth.transport.requests")
        try:
            with self._lock:
                if self._credentials is None:
                    found, project = (self._given, None) if self._given else google_auth.default(scopes=_SCOPES)
                    found = found.with_scopes(_SCOPES) if getattr(found, "requires_scopes", False) else found
                    self.project = project or getattr(found, "project_id", None) or found.quota_project_id
                    self._credentials = found
                if not self._credentials.valid:
                    self._credentials.refresh(transport.Request())
        except google_auth.exceptions.GoogleAuthError as error:
            passing = error.retryable or isinstance(error, google_auth.exceptions.TransportError)
            detail = f"cannot sign in to Google Cloud: {error.args[0] if error.args else ''}"
            raise Fault("authentication", detail, advice=_SIGN_IN, retry=passing) from None


@lru_cache(maxsize=256)
def _shared_login(credentials: Any, key_file: str | None) -> _Login:
    """One for all model objects, so that a new one does not fetch a new token."""
    return _Login(credentials)


def _variable(*names: str) -> str | None:
    return next((os.environ[name] for name in names if os.environ.get(name)), None)
