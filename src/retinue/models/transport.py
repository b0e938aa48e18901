"""One HTTP exchange with a provider."""

import asyncio
import math
import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from urllib.parse import urlsplit

from retinue.core.messages import ModelResponse
from retinue.models.base import Deltas
from retinue.models.codecs.base import Decoder
from retinue.models.compression import Unpack, unpacker
from retinue.models.connection import Connection, Silence
from retinue.models.faults import Fault, refused
from retinue.models.framing import Framer
from retinue.models.network import proxy_for, trusted
from retinue.models.pool import POOLS, Origin, Pool, authority, proxy_login
from retinue.models.settings import Settings

_LARGEST_ERROR = 1 << 16
_LINGER = 0.5  # seconds to wait for the end of a body whose last event has come, so as to reuse the connection
_MOST_RESENDS = 3
_STALE_SECONDS = 0.5  # a connection that the server had already given up fails within a round trip
_ERROR_SECONDS = 10
_USUAL_PORTS = {"http": 80, "https": 443}


class Route:
    """How to reach one URL. The environment's proxy and CA settings are read once."""

    def __init__(self, url: str, settings: Settings) -> None:
        # AWS's path is sent as its SDK spells it, since the signature covers that spelling.
        self.url = _as_sent(url, path_is_encoded=settings.provider == "bedrock")
        self._url = parsed = urlsplit(self.url)
        self._settings = settings
        self._patience = math.inf if settings.timeout is None else settings.timeout
        proxy, port = proxy_for(url), parsed.port or _USUAL_PORTS[parsed.scheme]
        tls, proxy_tls = (trusted() if place and place.scheme == "https" else None for place in (parsed, proxy))
        self._origin = Origin(parsed.hostname or "", port, tls, proxy, proxy_tls)
        self._last_head: tuple[Mapping[str, str], bytes] = {}, b""
        self.secrets = [proxy.password, proxy.raw_password] if proxy else []
        self.query = [pair.partition("=")[::2] for pair in parsed.query.split("&")]  # as it is sent

    async def post(
        self, body: bytes, headers: Mapping[str, str], decoder: Decoder, deltas: Deltas | None
    ) -> ModelResponse:
        """Raises Fault."""
        pool, origin, resends = await POOLS.get(), self._origin, 0
        head = b"%b%d\r\n\r\n" % (self._head(headers), len(body))
        framer = _binary_framer(decoder) if decoder.binary else Framer(decoder)
        while True:
            connection = pool.kept(origin) or await self._open(pool)
            sent = monotonic()
            try:
                connection.send(head, body)
                await self._read(connection, framer, decoder, deltas, sent + (self._settings.total_timeout or math.inf))
            except OSError as error:
                # A server may drop a kept connection just as it is reused. That does not count as an attempt.
                # If it took longer to hang up, it may have worked on the request.
                dropped = connection.used and not connection.heard and not isinstance(error, Silence)
                if dropped and monotonic() - sent < _STALE_SECONDS and (resends := resends + 1) <= _MOST_RESENDS:
                    continue
                if not decoder.closed:
                    raise self._broken(error) from None
            finally:
                pool.give_back(origin, connection)
            return framer.finish()

    def _head(self, headers: Mapping[str, str]) -> bytes:
        """Everything up to the value of Content-Length."""
        last, head = self._last_head
        if last is not headers:
            url, origin = self._url, self._origin
            host = authority(origin.host, None if origin.port == _USUAL_PORTS[url.scheme] else origin.port)
            target, login = f"{url.path}?{url.query}" if url.query else url.path, ""
            if origin.proxy and not origin.tls:
                target, login = f"http://{host}{target}", proxy_login(origin.proxy)
            usual = {"Host": host, "Accept": "*/*", "Accept-Encoding": "identity"}
            fields = {name.lower(): f"{name}: {value}\r\n" for name, value in (*usual.items(), *headers.items())}
            lines = "".join(
                line for name, line in fields.items() if name not in ("content-length", "transfer-encoding")
            )
            head = f"POST {target} HTTP/1.1\r\n{lines}{login}Content-Length: ".encode()
            self._last_head = headers, head
        return head

    async def _open(self, pool: Pool) -> Connection:
        origin, deadline = self._origin, asyncio.timeout(self._settings.connect_timeout)
        try:
            async with deadline:
                return await pool.open(origin)
        except ssl.SSLCertVerificationError as error:
            detail = f"the certificate of {self._place} is not trusted: {error}"
            raise Fault("connection", detail, advice="Name your CA bundle in SSL_CERT_FILE.", retry=False) from None
        except (OSError, UnicodeError) as error:
            if deadline.expired():
                detail = f"no connection to {self._place} within {self._settings.connect_timeout} s"
                raise Fault(
                    "timeout", detail, advice="Check base_url and the network, or raise connect_timeout=."
                ) from None
            reason = "connection refused" if isinstance(error, ConnectionRefusedError) else _reason(error)
            proxy = f" through the proxy {origin.proxy.host}:{origin.proxy.port}" if origin.proxy else ""
            raise Fault("connection", f"cannot connect to {self._place}{proxy}: {reason}") from None

    async def _read(
        self, connection: Connection, framer: Framer, decoder: Decoder, deltas: Deltas | None, deadline: float
    ) -> None:
        room, patience = self._settings.max_reply_bytes, self._patience
        while not connection.status:
            await connection.more(min(patience, deadline - monotonic()))
        unpack = unpacker(encoding) if (encoding := connection.headers.get(b"content-encoding")) else None
        if connection.status >= 300:
            headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in connection.headers.items()}
            raise refused(
                connection.status, await _start_of(connection, unpack, min(patience, _ERROR_SECONDS)), headers
            )
        now = monotonic()
        while connection.chunks or not connection.complete:
            if not connection.chunks:
                await connection.more(min(patience, deadline - now))
                continue
            chunk = connection.take()
            if (now := monotonic()) > deadline:
                raise self._too_slow()
            if unpack and not (chunk := unpack(chunk, room + 1)):
                continue
            if (room := room - len(chunk)) < 0:
                detail = f"the reply is larger than {self._settings.max_reply_bytes:,} bytes"
                raise Fault("too_large", detail, advice="Set max_tokens=, or raise max_reply_bytes=.")
            framer.feed(chunk)
            if deltas is not None:
                await deltas.drain()
                deadline += (later := monotonic()) - now  # a slow reader's time is not the provider's
                now = later
            if decoder.closed:
                await connection.read(_LINGER)
                return

    def _too_slow(self) -> Fault:
        detail = f"the reply from {self._place} was not complete after {self._settings.total_timeout} s"
        return Fault("timeout", detail, advice="Raise total_timeout= if the model needs longer.", retry=False)

    @property
    def _place(self) -> str:
        return authority(self._origin.host, self._origin.port)

    def _broken(self, error: OSError) -> Fault:
        if isinstance(error, Silence):
            if error.seconds < self._patience:
                return self._too_slow()
            return Fault("timeout", f"{self._place} sent nothing for {self._settings.timeout} s")
        return Fault("connection", f"the connection to {self._place} broke: {_reason(error)}")


def _as_sent(url: str, *, path_is_encoded: bool) -> str:
    """With its host in ASCII, and its path and query percent-encoded."""
    if re.fullmatch(r"[\w:/.?&=-]+", url, re.ASCII) and "/." not in url:
        return url  # as nearly all are, and yarl is slow to import
    from yarl import URL

    return str(URL(url, encoded=path_is_encoded))


def _binary_framer(decoder: Decoder) -> Framer:
    from retinue.models.event_stream import EventStreamFramer

    return EventStreamFramer(decoder)


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


async def _start_of(connection: Connection, unpack: Unpack | None, seconds: float) -> bytes:
    body = b""
    with suppress(OSError):  # the status says enough
        async with asyncio.timeout(seconds):
            while len(body) < _LARGEST_ERROR and (chunk := await connection.read(math.inf)):
                body += unpack(chunk, _LARGEST_ERROR) if unpack else chunk
    return body
