"""An event loop's connections to providers: opening them, directly or through a proxy, and keeping them."""

import asyncio
import contextlib
import contextvars
import ipaddress
import math
import socket
import ssl
import weakref
from binascii import b2a_base64
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from retinue.core.loop_local import LoopLocal
from retinue.models.connection import Connection
from retinue.models.faults import proxy_refused

if TYPE_CHECKING:
    from yarl import URL

_KEPT_SECONDS = 15.0
_ADDRESS_SECONDS = 10.0  # so that a burst of connections looks a name up once
_BUFFER = 1 << 16
_PROBE_SECONDS = 60


class Origin(Struct, frozen=True, cache_hash=True):
    """What two requests must have in common to share a connection."""

    host: str
    port: int
    tls: ssl.SSLContext | None
    proxy: "URL | None"
    proxy_tls: ssl.SSLContext | None


def authority(host: str, port: int | None) -> str:
    host = f"[{host}]" if ":" in host else host
    return host if port is None else f"{host}:{port}"


def proxy_login(proxy: "URL") -> str:
    """The header line, if the proxy's URL has a user."""
    login = f"{proxy.user}:{proxy.password or ''}".encode()
    return f"Proxy-Authorization: Basic {b2a_base64(login, newline=False).decode()}\r\n" if proxy.user else ""


class Pool:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._buffer = memoryview(bytearray(_BUFFER))
        self._idle: dict[Origin, list[Connection]] = {}
        self._all: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._addresses: dict[tuple[str, int], tuple[float, asyncio.Task[Any]]] = {}

    def kept(self, origin: Origin) -> Connection | None:
        idle = self._idle.get(origin)
        while idle:
            if (connection := idle.pop()).is_open():
                return connection
        return None

    def give_back(self, origin: Origin, connection: Connection) -> None:
        if connection.rest(_KEPT_SECONDS):
            idle = self._idle.setdefault(origin, [])
            if idle and not idle[0].is_open():
                idle[:] = [other for other in idle if other.is_open()]
            idle.append(connection)

    async def open(self, origin: Origin) -> Connection:
        """Raises OSError, or Fault if the proxy refuses."""
        if (proxy := origin.proxy) is None:
            return await self._connect(origin.host, origin.port, origin.tls)
        connection = await self._connect(proxy.raw_host or "", proxy.port or 80, origin.proxy_tls)
        if origin.tls:
            try:
                await self._tunnel(connection, origin, proxy, origin.tls)
            except BaseException:
                connection.close()
                raise
        return connection

    async def _tunnel(self, connection: Connection, origin: Origin, proxy: "URL", tls: ssl.SSLContext) -> None:
        target = authority(origin.host, origin.port)
        connection.send(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{proxy_login(proxy)}\r\n".encode())
        while not connection.status:
            await connection.more(math.inf)
        if connection.status >= 300:
            raise proxy_refused(connection.status)
        secured = await self._loop.start_tls(
            connection.transport, connection, tls, server_hostname=origin.host.rstrip(".")
        )
        if secured is None:
            raise ConnectionResetError("the proxy hung up")
        connection.transport = secured

    async def _connect(self, host: str, port: int, tls: ssl.SSLContext | None) -> Connection:
        place: dict[str, Any] = (
            {"host": host, "port": port} if _is_address(host) else {"sock": await self._dial(host, port)}
        )
        # A socket's callbacks keep the context that they were set up in, which must not keep a finished run alive.
        opening = self._loop.create_connection(
            lambda: Connection(self._loop, self._buffer),
            ssl=tls,
            server_hostname=host.rstrip(".") if tls else None,
            **place,
        )
        task = self._loop.create_task(opening, context=contextvars.Context())
        try:
            _, connection = await task
        except asyncio.CancelledError:  # it may have come just after the task ended, or before it began
            if not task.cancelled() and not task.exception():
                task.result()[1].close()
            elif "sock" in place:
                place["sock"].close()
            raise
        self._all.add(connection)
        return connection

    async def _dial(self, host: str, port: int) -> socket.socket:
        from aiohappyeyeballs import start_connection

        expiry, lookup = self._addresses.get((host, port)) or (0.0, None)
        if (
            lookup is None
            or self._loop.time() > expiry
            or (lookup.done() and (lookup.cancelled() or lookup.exception()))
        ):
            finding = self._loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            lookup = self._loop.create_task(finding, context=contextvars.Context())
            lookup.add_done_callback(lambda task: task.cancelled() or task.exception())  # nobody may be waiting
            self._addresses[host, port] = self._loop.time() + _ADDRESS_SECONDS, lookup
        sock = await start_connection(await asyncio.shield(lookup), happy_eyeballs_delay=0.25)
        _keep_alive(sock)
        return sock

    async def close(self) -> None:
        for connection in list(self._all):
            connection.close()
        for _ in range(3):  # the sockets close on the loop's next turns: one for each layer of TLS, and their own
            await asyncio.sleep(0)


def _keep_alive(sock: socket.socket) -> None:
    """NAT gateways forget a connection that is silent for a few minutes, as it is while a model thinks."""
    with contextlib.suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in "TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL":  # the second is macOS's name for the first
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _PROBE_SECONDS)


def _is_address(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


POOLS = LoopLocal(Pool, Pool.close)
