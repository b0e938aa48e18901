"""A model behind HTTP: a codec that writes and reads its API, and the transport."""

import logging
from binascii import b2a_base64
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Unpack
from urllib.parse import SplitResult, parse_qsl, unquote

from msgspec.structs import replace

from retinue.core.errors import ConfigError
from retinue.core.messages import ModelRequest, ModelResponse
from retinue.models.address import find_key, find_url, provider_at, remote_host
from retinue.models.base import Deltas, Model
from retinue.models.codecs.base import Codec
from retinue.models.codecs.schemas import in_words, unfenced
from retinue.models.faults import Fault
from retinue.models.gate import Gate
from retinue.models.settings import Key, Options, checked, json_fields, value_of

if TYPE_CHECKING:
    from retinue.models.transport import Route

_log = logging.getLogger("retinue")

_MOST_SCHEMAS = 64
_SECRET_WORDS = "auth", "key", "token", "secret", "cookie", "password", "sig"


class HostedModel(Model):
    _usual_provider: ClassVar[str]

    def __init__(self, name: str, **options: Unpack[Options]) -> None:
        kind = type(self).__name__
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"{kind} needs the model's name as text.")
        self._settings = settings = checked(kind, options)
        self.name = name
        known = settings.provider or provider_at(settings.base_url)
        self._family = known or self._usual_provider  # whose variables and habits apply
        self.provider = known or remote_host(settings.base_url) or self._usual_provider
        self.price, self.retries = settings.price, settings.retries
        self._label = f"{self.provider}:{name}"
        self._gate = Gate(settings.max_concurrency) if settings.max_concurrency else nullcontext()
        self._routes: dict[bool, Route] = {}
        self._refused_schemas: tuple[dict[str, Any], ...] = ()
        self._codec_class().check(kind, self._family, settings)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, provider={self.provider!r})"

    @staticmethod
    def _codec_class() -> type[Codec]:
        raise NotImplementedError

    # The environment is read at first use, so a model may be defined before a .env file is loaded.
    @cached_property
    def _access(self) -> tuple[SplitResult, Key]:
        url = find_url(self._label, self._family, self._settings)
        return url, find_key(self._label, self._family, self._settings, url)

    @cached_property
    def _codec(self) -> Codec:
        return self._codec_class()(self.name, self._family, self._access[0], self._settings)

    @cached_property
    def _fixed_headers(self) -> dict[str, str] | None:
        key, extra = self._access[1], self._settings.extra_headers
        return None if callable(key) or callable(extra) else self._headers(key, extra or {})

    def check(self) -> None:
        super().check()
        _ = self._fixed_headers

    async def complete(self, request: ModelRequest, deltas: Deltas | None) -> ModelResponse:
        codec, schema = self._codec, request.output_schema
        if callable(extra := self._settings.extra_body):
            codec = codec.with_fields(json_fields(self._label, await value_of(extra)))
        if schema is not None and schema in self._refused_schemas:
            request = in_words(request)
        route = self._routes.get(deltas is not None) or self._open_route(deltas is not None)
        while True:  # until the request is answered, or is refused for something that cannot be left out
            body = codec.encode(request, deltas is not None)
            headers: dict[str, str] = {}
            try:
                async with self._gate:
                    headers = self._fixed_headers or await self._fresh_headers()
                    response = await route.post(body, headers, codec.decoder(deltas), deltas)
                break
            except Fault as fault:
                error, mended = fault.public(self._label, self._secrets(headers, route)), True
                if fault.blames_reasoning and codec.forget_reasoning(request.messages):
                    pass
                elif request.output_schema is not None and fault.blames_schema:
                    request = in_words(request)
                else:
                    mended = False
            if not mended:
                raise error  # outside the handler, so that the unscrubbed fault is not its context
            _log.info("Sending a plainer request: %s", error)
            if deltas is not None:
                deltas.reset()
        if schema is None:
            return response
        if request.output_schema is None and schema not in self._refused_schemas:
            self._refused_schemas = (schema, *self._refused_schemas[:_MOST_SCHEMAS])
        return replace(response, text=unfenced(response.text))

    def _open_route(self, streaming: bool) -> "Route":
        from retinue.models.transport import Route

        url = self._access[0]
        path, _, query = self._codec.path(url.path, streaming).partition("?")
        query = "&".join(filter(None, (query, url.query)))
        url = url._replace(netloc=url.netloc.rpartition("@")[2], path=path, query=query)
        route = self._routes[streaming] = Route(url.geturl(), self._settings)
        return route

    async def _fresh_headers(self) -> dict[str, str]:
        key, extra = await value_of(self._access[1]), await value_of(self._settings.extra_headers or {})
        if not isinstance(key, str) or not isinstance(extra, Mapping):
            raise ConfigError(f"{self._label}: an api_key function must return text, and an extra_headers one a dict.")
        return self._headers(key.strip(), extra)

    def _headers(self, key: str, extra: Mapping[str, str]) -> dict[str, str]:
        headers = {"Content-Type": "application/json", "User-Agent": "retinue", **self._codec.headers(key)}
        if (url := self._access[0]).username:
            login = unquote(f"{url.username}:{url.password or ''}").encode()
            headers["Authorization"] = f"Basic {b2a_base64(login, newline=False).decode()}"
        replaced = {str(name).lower() for name in extra}
        headers = {name: value for name, value in headers.items() if name.lower() not in replaced} | dict(extra)
        for name, value in headers.items():
            if not all(isinstance(text, str) and text.isascii() and text.isprintable() for text in (name, value)):
                raise ConfigError(
                    f"{self._label}: the header {name!r} must be one line of ASCII. Check the key and extra_headers."
                )
        return headers

    def _secrets(self, headers: Mapping[str, str], route: "Route") -> set[str]:
        url = self._access[0]
        named = [*headers.items(), *parse_qsl(url.query), *route.query]
        values = [value for name, value in named if any(word in name.lower() for word in _SECRET_WORDS)]
        tokens = [part.rpartition(" ")[2] for value in values for part in value.split("; ")]
        found = [*tokens, url.password, *route.secrets]
        return {form for secret in found if secret for form in (secret, unquote(secret))}
