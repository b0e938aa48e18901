"""The model behind "local" and "local:PATH"."""

import asyncio
import os
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from retinue.core.errors import ConfigError, ModelError, missing_extra
from retinue.core.messages import ModelRequest, ModelResponse
from retinue.core.prices import Price
from retinue.models.apis import OpenAIChat
from retinue.models.base import Deltas, Model
from retinue.models.settings import Body, Options, checked

if TYPE_CHECKING:
    from retinue.models.local.server import Server, Settings

_DEFAULT_NAME = "SmolLM3-3B"
_TO_SERVE = "xllamacpp", "filelock"
_TO_FETCH = "huggingface_hub", "tqdm", "gguf", "safetensors", "numpy", "ml_dtypes"
_LAST_WORDS_SECONDS = 2


class Local(Model):
    """A model that runs on this machine, and costs nothing.

    `path` is a GGUF file, which brings its own chat template. Without one, SmolLM3-3B is downloaded on first use.
    `context` bounds a prompt and its reply together, in tokens. `timeout` is the longest silence, in seconds: a slow
    processor can take many minutes over a long prompt, and calls take turns.
    """

    provider = "local"
    price = Price(input=0, output=0)
    retries = 0  # There is no network to blame, and a second try costs as much as the first.

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        context: int = 16_384,
        threads: int | None = None,
        max_tokens: int = 2048,
        temperature: float = 0,
        seed: int | None = None,
        timeout: float | None = 3600,
        extra_body: Body | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise ConfigError("Local: path must be the path of a GGUF file.")
        for option, value in (("context", context), ("threads", 1 if threads is None else threads)):
            if type(value) is not int or not 0 < value < 2**31:
                raise ConfigError(f"Local: {option} must be a whole number above 0.")
        self._options = Options(
            max_tokens=max_tokens, temperature=temperature, seed=seed, timeout=timeout, extra_body=extra_body
        )
        checked("Local", self._options)
        self._path = None if path is None else Path(os.path.abspath(os.path.expanduser(path)))
        self._context, self._threads = context, threads
        self._connection: tuple[Server, OpenAIChat] | None = None
        self.name = _DEFAULT_NAME if self._path is None else self._path.stem

    def __repr__(self) -> str:
        return "Local()" if self._path is None else f"Local({str(self._path)!r})"

    @cached_property
    def _settings(self) -> "Settings":
        from retinue.models.local.server import Settings

        if not all(map(find_spec, _TO_SERVE if self._path else _TO_SERVE + _TO_FETCH)):
            raise missing_extra("local", "The local model")
        if self._path is not None:
            _check_gguf(self._path)
        path = self._path or _cache_folder() / "models" / f"{_DEFAULT_NAME}.gguf"
        return Settings(os.path.realpath(path), self._path is None, self._context, self._threads)

    def check(self) -> None:
        super().check()
        _ = self._settings

    async def _server(self) -> "Server":
        from retinue.models.local.server import running_server

        return await running_server(self._settings)

    async def complete(self, request: ModelRequest, deltas: Deltas | None) -> ModelResponse:
        server = await self._server()
        try:
            return await self._client(server).complete(request, deltas)
        except ModelError as error:
            if error.kind == "context_window":
                raise ModelError(f"{error} Or raise Local(context=).", status=error.status, kind=error.kind) from None
            if error.kind == "connection":
                with suppress(TimeoutError):  # On loopback this means that the server died, and it knows why.
                    ended = await asyncio.wait_for(asyncio.wrap_future(server.ended), _LAST_WORDS_SECONDS)
                    raise ModelError(str(ended), kind="server") from None
            raise

    def _client(self, server: "Server") -> OpenAIChat:
        from retinue.models.local.dialect import AnyModel, DefaultModel

        connection = self._connection
        if connection is None or connection[0] is not server:
            options: Options = {
                "base_url": f"{server.address.result()}/v1",
                "api_key": server.key,
                "provider": self.provider,
                "extra_headers": {"Connection": "close"},  # llama.cpp drops kept connections without warning.
                "total_timeout": None,  # max_tokens ends a reply, and a slow processor may take hours to get there.
                **self._options,
            }
            client = DefaultModel if self._path is None else AnyModel
            connection = self._connection = server, client(self.name, **options)
        return connection[1]


def _cache_folder() -> Path:
    if chosen := os.environ.get("RETINUE_CACHE"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "retinue"


def _check_gguf(path: Path) -> None:
    advice = 'Give the path of a .gguf model file, or use "local" alone for the default model.'
    try:
        if not path.is_file():
            raise ConfigError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. {advice}")
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. {advice}") from error
    if magic != b"GGUF":
        raise ConfigError(f"{path} is not a GGUF file. {advice}")
