"""A model behind HTTP: a codec that writes and reads its API, and the transport."""

import logging
from binascii import b2a_base64
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Unpack
from urllib.parse import SplitResult, parse_qsl, unquote

from msgspec.structs import replace

from retinue.core.errors import ConfigError, ModelError
from retinue.core.messages import ModelRequest, ModelResponse, ToolSpec
from retinue.models.address import find_key, find_url, provider_at, remote_host
from retinue.models.base import Deltas, Model
from retinue.models.calling import LONGEST_WAIT
from retinue.models.codecs.base import Codec, Decoder
from retinue.models.codecs.names import with_real_names, with_sent_names
from retinue.models.codecs.schemas import in_words, unfenced
from retinue.models.faults import Fault, blames_reasoning, blames_schema, complaint
from retinue.models.gate import Gate
from retinue.models.pacing import Pacer, pacer_for
from retinue.models.settings import Key, Options, checked, json_fields, value_of

if TYPE_CHECKING:
    from retinue.models.transport import Route

_log = logging.getLogger("retinue")

_MOST_SCHEMAS = 64
_MOST_CONTINUATIONS = 20
_MOST_REQUEUES = 5
_SECRET_WORDS = "auth", "key", "token", "secret", "cookie", "password", "sig"


class HostedModel(Model):
    _usual_provider: ClassVar[str]
    _signs_requests = False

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
        self._gate = Gate(settings.max_concurrency) if settings.max_concurrency else None
        self._routes: dict[bool, Route] = {}
        self._refused_schemas: tuple[dict[str, Any], ...] = ()
        self._fitting_tools: tuple[ToolSpec, ...] = ()  # the last whose names all fitted
        self._codec_class().check(kind, self._family, settings)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, provider={self.provider!r})"

    def _codec_class(self) -> type[Codec]:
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

    @cached_property
    def _fixed_pacer(self) -> Pacer | None:
        return self._pacer(self._fixed_headers) if self._fixed_headers else None

    def check(self) -> None:
        super().check()
        self._check_access()

    def _check_access(self) -> None:
        _ = self._fixed_headers

    async def complete(self, request: ModelRequest, deltas: Deltas | None) -> ModelResponse:
        rules = self._codec.name_rules
        sent = request if request.tools is self._fitting_tools else with_sent_names(request, rules)
        if sent is request:
            self._fitting_tools = tuple(request.tools)
        if self._gate is None:
            response = await self._negotiate(sent, deltas)
        else:
            async with self._gate:
                response = await self._negotiate(sent, deltas)
        if sent is not request:
            response = with_real_names(response, request, rules)
        return response if request.output_schema is None else replace(response, text=unfenced(response.text))

    async def _negotiate(self, request: ModelRequest, deltas: Deltas | None) -> ModelResponse:
        """Send the request, and change what the provider refuses if it can be done without. Remember what worked."""
        codec = usual = self._codec
        schema, extra = request.output_schema, self._settings.extra_body
        fields = json_fields(self._label, await value_of(extra)) if callable(extra) else None
        if schema is not None and schema in self._refused_schemas:
            request = in_words(request)
        untried: list[Codec] = []
        while True:
            try:
                in_use = codec if fields is None else codec.with_options(extra_body=fields)
                body, decoder = in_use.encode(request, deltas is not None), in_use.decoder(deltas)
                response = await self._post(body, decoder, deltas)
                if continuation := decoder.continuation(body):
                    response = await self._rest_of_turn(response, body, continuation, decoder, deltas)
                break
            except ModelError as error:
                if error.kind != "bad_request":
                    raise
                if blames_reasoning(error) and codec.forget_reasoning(request.messages):
                    pass
                elif untried := usual.after_refusal(complaint(error)) if codec is usual else untried:
                    codec = untried.pop(0)
                elif request.output_schema is not None and blames_schema(error):
                    request = in_words(request)
                else:
                    raise
                _log.info("Sending a plainer request: %s", error)
            if deltas is not None:
                deltas.reset()
        if codec is not usual:
            _log.warning("%s refused its `reasoning` option, and gets the nearest that it accepts.", self._label)
            self._codec = codec
        if schema is not None and request.output_schema is None and schema not in self._refused_schemas:
            self._refused_schemas = (schema, *self._refused_schemas[:_MOST_SCHEMAS])
        return response

    async def _rest_of_turn(
        self, response: ModelResponse, first_body: bytes, body: bytes, decoder: Decoder, deltas: Deltas | None
    ) -> ModelResponse:
        """A provider may pause a long turn, and go on with it in another request."""
        for _ in range(_MOST_CONTINUATIONS):
            used, response = response.usage, await self._post(body, decoder, deltas)
            response = replace(response, usage=used + response.usage)
            if not (body := decoder.continuation(first_body) or b""):
                break
        return response

    async def _post(self, body: bytes, decoder: Decoder, deltas: Deltas | None) -> ModelResponse:
        route = self._routes.get(deltas is not None) or self._open_route(deltas is not None)
        requeues = 0
        while True:
            headers = self._fixed_headers or await self._fresh_headers()
            # With no retries, the user wants a quick failure, as for the first model of a Fallback, and no pause.
            pacer = (self._fixed_pacer or self._pacer(headers)) if self.retries else Pacer()
            answered_before, answered = pacer.answered, False
            sent_in = pacer.enter_now() or await pacer.enter()
            try:
                if self._signs_requests:
                    headers = await self._signed(headers, route, body)
                response, answered = await route.post(body, headers, decoder, deltas), True
                return response
            except Fault as fault:
                error = fault.public(self._label, self._secrets(headers, route))
                limited = error.kind == "rate_limit" and error.retryable and (fault.wait or 0) <= LONGEST_WAIT
                if limited:
                    pacer.refused(sent_in, fault.wait)
                # While other calls get through, a refusal only means that this one's turn has not come.
                requeue = limited and fault.before_reply and pacer.answered > answered_before
            finally:
                pacer.leave(answered)
            if not requeue or (requeues := requeues + 1) > _MOST_REQUEUES:
                raise error  # outside the handler, so that the unscrubbed fault is not its context

    def _pacer(self, headers: Mapping[str, str]) -> Pacer:
        url = self._access[0]
        credentials = [value for name, value in headers.items() if _is_secret(name)]
        return pacer_for(url.netloc.rpartition("@")[2], hash((self._account(), url.query, *credentials)))

    def _account(self) -> object:
        """What tells two users of one address apart, where their headers do not."""
        return None

    def _open_route(self, streaming: bool) -> "Route":
        from retinue.models.transport import Route

        url = self._access[0]
        path, _, query = self._codec.path(url.path, streaming).partition("?")
        query = "&".join(filter(None, (query, url.query)))
        url = url._replace(netloc=url.netloc.rpartition("@")[2], path=path, query=query)
        route = self._routes[streaming] = Route(url.geturl(), self._settings)
        return route

    async def _signed(self, headers: dict[str, str], route: "Route", body: bytes) -> dict[str, str]:
        """The headers, with whatever a cloud's sign-in adds to each request."""
        raise NotImplementedError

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
        values = [value for name, value in named if _is_secret(name)]
        tokens = [part.rpartition(" ")[2] for value in values for part in value.split("; ")]
        found = [*tokens, url.password, *route.secrets]
        return {form for secret in found if secret for form in (secret, unquote(secret))}


def _is_secret(name: str) -> bool:
    return any(word in name.lower() for word in _SECRET_WORDS)
