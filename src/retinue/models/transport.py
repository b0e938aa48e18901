"""One HTTP exchange with a provider. The only module here that imports aiohttp, and it is imported on first use."""

import asyncio
import io
import math
import os
import ssl
import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cache
from time import monotonic
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from retinue.core.errors import ConfigError
from retinue.core.loop_local import LoopLocal
from retinue.core.messages import ModelResponse
from retinue.models.address import is_loopback
from retinue.models.base import Sink
from retinue.models.codecs.base import Decoder
from retinue.models.faults import Fault, refused
from retinue.models.framing import Framer
from retinue.models.settings import Settings

_LARGEST_ERROR = 1 << 16
_LARGEST_WRITE = 1 << 20  # aiohttp warns about more than this in one piece
_LINGER = 0.5  # seconds to wait for the end of a body whose last event has come, so as to reuse the connection
_MOST_RESENDS = 3

_reused = ContextVar("reused", default=False)  # whether the task's last request went out on a kept connection


class _Connector(aiohttp.TCPConnector):
    def __init__(self) -> None:
        super().__init__(limit=0)
        self._used: weakref.WeakSet[Any] = weakref.WeakSet()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        _reused.set(False)
        connection = await super().connect(*args, **kwargs)
        if connection.protocol in self._used:
            _reused.set(True)
        else:
            self._used.add(connection.protocol)
        return connection

    def __del__(self, _warnings: object = None) -> None:
        pass


class _Pool:
    """One loop's connections. A loop that is dropped without a shutdown cannot close them, and that is no fault of
    the user's, so aiohttp is kept from complaining."""

    def __init__(self) -> None:
        self._connector = _Connector()
        self.session = aiohttp.ClientSession(connector=self._connector, cookie_jar=aiohttp.DummyCookieJar())
        weakref.finalize(self, self.session.detach)

    async def close(self) -> None:
        await self._connector.close()


_POOLS = LoopLocal(_Pool, _Pool.close)


class Route:
    """How to reach one URL. The environment is read once: aiohttp's trust_env would take a thread for each request."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._url = URL(url)
        self._settings = settings
        self._timeout = aiohttp.ClientTimeout(total=None, connect=settings.connect_timeout)
        self._proxy = _proxy_for(self._url)
        self._tls = _trusted() if self._url.scheme == "https" else True
        self.secrets = [self._proxy.password, self._proxy.raw_password] if self._proxy else []

    async def post(self, body: bytes, headers: Mapping[str, str], decoder: Decoder, sink: Sink | None) -> ModelResponse:
        """Raises Fault."""
        pool = await _POOLS.get()
        framer = Framer(decoder)
        room = self._settings.max_reply_bytes
        reply = None
        try:
            async with _Silence(self._settings.timeout) as silence:
                reply = await self._send(pool, body, headers)
                silence.since = monotonic()
                content = reply.content
                if reply.status >= 300:
                    raise refused(reply.status, await _start_of(content), reply.headers)
                while chunk := await content.readany():
                    if (room := room - len(chunk)) < 0:
                        raise self._too_large()
                    framer.feed(chunk)
                    if sink is not None:
                        silence.since = math.inf  # a slow reader is not a silent provider
                        await sink.drain()
                    silence.since = monotonic()
                    if decoder.closed:
                        if not content.is_eof():
                            silence.allow(_LINGER)
                            await content.readany()
                        break
        except (aiohttp.ClientError, OSError) as error:
            if not decoder.closed:
                raise self._broken(error) from None
        finally:
            if reply is not None:
                reply.release()  # closes the connection unless the body was read to its end
        return framer.finish()

    async def _send(self, pool: _Pool, body: bytes, headers: Mapping[str, str]) -> aiohttp.ClientResponse:
        """A server may drop a kept connection just as it is reused. That does not count as an attempt."""
        resends = 0
        while True:
            try:
                return await pool.session.request(
                    "POST",
                    self._url,
                    data=body if len(body) < _LARGEST_WRITE else io.BytesIO(body),
                    headers=headers,
                    allow_redirects=False,
                    proxy=self._proxy,
                    ssl=self._tls,
                    timeout=self._timeout,
                )
            except aiohttp.ClientConnectionError:
                if not _reused.get() or (resends := resends + 1) > _MOST_RESENDS:
                    raise

    def _too_large(self) -> Fault:
        detail = f"the reply is larger than {self._settings.max_reply_bytes:,} bytes"
        return Fault("too_large", detail, advice="Set max_tokens=, or raise max_reply_bytes=.")

    def _broken(self, error: Exception) -> Fault:
        place = f"{self._url.host}:{self._url.port}"
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            detail = f"no connection to {place} within {self._settings.connect_timeout} s"
            return Fault("timeout", detail, advice="Check base_url and the network, or raise connect_timeout=.")
        if isinstance(error, TimeoutError) and error.errno is None:
            return Fault("timeout", f"{place} sent nothing for {self._settings.timeout} s")
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            detail = f"the certificate of {place} is not trusted: {error.certificate_error}"
            return Fault("connection", detail, advice="Name your CA bundle in SSL_CERT_FILE.", retry=False)
        if isinstance(error, aiohttp.ClientConnectorError):
            cause = error.os_error
            reason = "connection refused" if isinstance(cause, ConnectionRefusedError) else cause.strerror or cause
            proxy = f" through the proxy {self._proxy.host}:{self._proxy.port}" if self._proxy else ""
            return Fault("connection", f"cannot connect to {place}{proxy}: {reason}")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return Fault("connection", f"the proxy answered {error.status} {error.message}")
        detail = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
        return Fault("connection", f"the connection to {place} broke: {detail}")


class _Silence:
    """Raises TimeoutError after a silence. A read only notes the time; the one timer looks at it when it is due."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._scope = asyncio.timeout(None)
        self._timer: asyncio.TimerHandle | None = None
        self.since = monotonic()

    async def __aenter__(self) -> "_Silence":
        await self._scope.__aenter__()
        if self._seconds is not None:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self._look, self._seconds)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        if self._timer is not None:
            self._timer.cancel()
        await self._scope.__aexit__(kind, error, None)

    def allow(self, seconds: float) -> None:
        if not self._scope.expired():
            self._scope.reschedule(asyncio.get_running_loop().time() + seconds)

    def _look(self, seconds: float) -> None:
        if (left := self.since + seconds - monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(min(left, seconds), self._look, seconds)
        else:
            self.allow(0)


async def _start_of(content: aiohttp.StreamReader) -> bytes:
    body = b""
    try:
        while len(body) < _LARGEST_ERROR and (chunk := await content.readany()):
            body += chunk
    except aiohttp.ClientError:
        pass  # the status says enough
    return body


def _proxy_for(url: URL) -> URL | None:
    if is_loopback(url.host or ""):
        return None
    proxies = getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    try:
        proxy = URL(address if "://" in address else f"http://{address}")
    except ValueError:
        proxy = URL()
    if proxy.scheme not in ("http", "https") or not proxy.host:
        raise ConfigError(
            f"Only HTTP proxies work. Set {url.scheme.upper()}_PROXY to one, or list the host in NO_PROXY."
        )
    return proxy


def _trusted() -> ssl.SSLContext | bool:
    names = "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"
    bundle = next((os.environ[name] for name in names if os.environ.get(name)), None)
    folder = os.environ.get("SSL_CERT_DIR") or None
    return _tls_context(bundle, folder) if bundle or folder else True


@cache
def _tls_context(bundle: str | None, folder: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=bundle, capath=folder)
    except OSError as error:
        raise ConfigError(
            f"Cannot load the CA bundle {bundle or folder!r} that the environment names: {error}"
        ) from None
