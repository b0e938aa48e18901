"""One HTTP exchange with a provider."""

import asyncio
import math
import ssl
import zlib
from collections.abc import Mapping

from yarl import URL

from retinue.core.messages import ModelResponse
from retinue.models.base import Deltas
from retinue.models.codecs.base import Decoder
from retinue.models.connection import Connection, NotHttp, Silence
from retinue.models.faults import Fault, refused
from retinue.models.framing import Framer
from retinue.models.network import proxy_for, trusted
from retinue.models.pool import POOLS, Origin, Pool, authority, proxy_login
from retinue.models.settings import Settings

_LARGEST_ERROR = 1 << 16
_LINGER = 0.5  # seconds to wait for the end of a body whose last event has come, so as to reuse the connection
_MOST_RESENDS = 3
_ANY_ZLIB_HEADER = 32 + zlib.MAX_WBITS


class Route:
    """How to reach one URL. The environment's proxy and CA settings are read once."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._url = parsed = URL(url)
        self._settings = settings
        self._patience = math.inf if settings.timeout is None else settings.timeout
        proxy = proxy_for(parsed)
        tls, proxy_tls = (trusted() if place and place.scheme == "https" else None for place in (parsed, proxy))
        self._origin = Origin(parsed.raw_host or "", parsed.port or 80, tls, proxy, proxy_tls)
        self._last_head: tuple[Mapping[str, str], bytes] = {}, b""
        self.secrets = [proxy.password, proxy.raw_password] if proxy else []
        self.query = [pair.partition("=")[::2] for pair in parsed.raw_query_string.split("&")]  # as it is sent

    async def post(
        self, body: bytes, headers: Mapping[str, str], decoder: Decoder, deltas: Deltas | None
    ) -> ModelResponse:
        """Raises Fault."""
        pool, origin, resends = await POOLS.get(), self._origin, 0
        head = b"%b%d\r\n\r\n" % (self._head(headers), len(body))
        framer = Framer(decoder)
        while True:
            connection = pool.kept(origin) or await self._open(pool)
            try:
                connection.send(head, body)
                await connection.read_head(self._patience)
                await self._read(connection, framer, decoder, deltas)
            except OSError as error:
                # A server may drop a kept connection just as it is reused. That does not count as an attempt.
                dropped = connection.used and not connection.heard and not isinstance(error, Silence)
                if dropped and (resends := resends + 1) <= _MOST_RESENDS:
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
            host = authority(origin.host, None if url.is_default_port() else origin.port)
            target, login = url.raw_path_qs, ""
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

    async def _read(self, connection: Connection, framer: Framer, decoder: Decoder, deltas: Deltas | None) -> None:
        room, patience = self._settings.max_reply_bytes, self._patience
        # Some gateways compress though they were asked not to.
        packed = connection.headers.get(b"content-encoding", b"").lower() in (b"gzip", b"deflate")
        inflater = _Inflater() if packed else None
        if connection.status >= 300:
            headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in connection.headers.items()}
            raise refused(connection.status, await _start_of(connection, inflater, patience), headers)
        while chunk := await connection.read(patience):
            if inflater and not (chunk := inflater.inflate(chunk, room + 1)):
                continue
            if (room := room - len(chunk)) < 0:
                detail = f"the reply is larger than {self._settings.max_reply_bytes:,} bytes"
                raise Fault("too_large", detail, advice="Set max_tokens=, or raise max_reply_bytes=.")
            framer.feed(chunk)
            if deltas is not None:
                await deltas.drain()
            if decoder.closed:
                await connection.read(_LINGER)
                return

    @property
    def _place(self) -> str:
        return authority(self._origin.host, self._origin.port)

    def _broken(self, error: OSError) -> Fault:
        if isinstance(error, Silence):
            return Fault("timeout", f"{self._place} sent nothing for {self._settings.timeout} s")
        return Fault("connection", f"the connection to {self._place} broke: {_reason(error)}")


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


class _Inflater:
    """A gzip body is a series of members. A gateway may make one of each event."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_ANY_ZLIB_HEADER)

    def inflate(self, chunk: bytes, most: int) -> bytes:
        data = bytearray()
        while chunk and len(data) < most:
            if self._member.eof:
                if not (chunk := chunk.lstrip(b"\0\r\n")):  # padding
                    break
                self._member = zlib.decompressobj(_ANY_ZLIB_HEADER)
            try:
                data += self._member.decompress(chunk, most - len(data))
            except zlib.error as error:
                raise NotHttp(f"its reply cannot be decompressed ({error})") from None
            chunk = self._member.unused_data
        return bytes(data)


async def _start_of(connection: Connection, inflater: _Inflater | None, patience: float) -> bytes:
    body = b""
    try:
        while len(body) < _LARGEST_ERROR and (chunk := await connection.read(patience)):
            body += inflater.inflate(chunk, _LARGEST_ERROR) if inflater else chunk
    except OSError:
        pass  # the status says enough
    return body
