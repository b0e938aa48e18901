"""The SDK's client, with limits of time and size, errors that say what is known, and no credential in what it gives."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, TypeVar, cast

import httpx2
from a2a import types as a2a
from a2a.client import A2ACardResolver, A2AClientError, Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.extensions.common import HTTP_EXTENSION_HEADER, find_extension_by_uri
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict, MessageToJson, Parse
from google.protobuf.message import Message

from retinue.a2a import CARD_PATH
from retinue.a2a.extension import POSITION_HEADER, URI
from retinue.core.context import Context
from retinue.core.errors import suggestion
from retinue.core.failures import describe
from retinue.core.jsonio import dumps
from retinue.members.remote.address import Address
from retinue.models.address import is_loopback

M = TypeVar("M", bound=Message)
Updates = AsyncGenerator[a2a.StreamResponse, None]

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_CREDENTIAL = re.compile(r"(?i)auth|key|token|secret|cookie|passw|session|sig|credential")
_SHORTEST_SECRET = 6  # shorter text would match by chance
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_ERROR_LENGTH = 500


class Fault(Exception):
    """A request that went wrong. Its text follows the agent's name.

    `had_no_effect` is true if the request is known not to have been carried out. `may_pass` says to try again.
    `refusal` is the class of the A2A error that the server answered with.
    """

    def __init__(self, text: str, *, had_no_effect: bool = False, may_pass: bool = False, refusal: type | None = None):
        super().__init__(text if text.endswith((".", "?", "!")) else f"{text}.")
        self.had_no_effect, self.may_pass, self.refusal = had_no_effect, may_pass, refusal


class _Counted(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, connection: "Connection") -> None:
        self._stream, self._connection = stream, connection

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._connection.count(len(chunk))
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class Connection:
    """For one run, so that no two users share a connection or a cookie. Each method raises Fault."""

    is_retinue = streams = False

    def __init__(self, address: Address, ctx: Context) -> None:
        self._address, self._ctx = address, ctx
        self._http: httpx2.AsyncClient | None = None
        self._client: Client | None = None
        self._secrets: set[str] = set()
        self._unread = 0  # bytes since the last whole answer or update

    async def close(self) -> None:
        if self._http:
            await self._http.aclose()

    async def open(self) -> Client:
        """Read the agent card, once."""
        if self._client is None:
            headers, address = await self._headers(), self._address
            self._http = http = self._http or httpx2.AsyncClient(
                headers={"Accept-Encoding": "identity", "User-Agent": "retinue"},  # so that its size can be counted
                timeout=httpx2.Timeout(address.timeout, connect=min(10, address.timeout / 2)),
                trust_env=not is_loopback(httpx2.URL(address.url).host),
                event_hooks={"response": [self._check]},
            )
            with self._faults("gave no agent card: it "):
                async with asyncio.timeout(address.timeout):
                    base, _, path = (
                        address.url if address.url.endswith(".json") else address.url + CARD_PATH
                    ).rpartition("/")
                    card = await A2ACardResolver(http, base, path).get_agent_card(http_kwargs={"headers": headers})
                self._choose_interfaces(card, has_credentials=bool(headers))
                config = ClientConfig(httpx_client=http, polling=True, supported_protocol_bindings=_BINDINGS)
                self._client, self.streams = ClientFactory(config).create(card), card.capabilities.streaming
        return self._client

    def _choose_interfaces(self, card: a2a.AgentCard, *, has_credentials: bool) -> None:
        name, own = self._address.name, httpx2.URL(self._address.url)
        offered = [each for each in card.supported_interfaces if each.protocol_binding in _BINDINGS]
        if not offered:
            raise Fault(f"has a card that offers neither {' nor '.join(_BINDINGS)}")
        if extension := find_extension_by_uri(card, URI):
            self.is_retinue, members = True, MessageToDict(extension.params)["members"]
            if len(members) > 1:
                if name not in members:
                    raise Fault(f"has no member {name!r}.{suggestion(name, members)} Or end url= with /a2a/MEMBER.")
                offered[0].url = members[name]
        for interface in offered:
            url = own.join(interface.url)
            is_local = is_loopback(own.host) and (is_loopback(url.host) or url.host == "0.0.0.0")
            # Behind a proxy that ends TLS, a server takes itself for http.
            if (url.host == own.host or is_local) and url.port == own.port:
                url = url.copy_with(scheme=own.scheme, host=own.host)
            elif has_credentials:
                there = url.netloc.decode()
                raise Fault(f"has a card that points to {there}, which is not sent your headers. Put that host in url=")
            interface.url = str(url)

    async def call(self, method: str, request: Message) -> a2a.Task:
        client, context = await self.open(), await self._context(0)
        with self._faults():
            async with asyncio.timeout(self._address.timeout):
                return self._cleared(cast(a2a.Task, await getattr(client, method)(request, context=context)))

    async def updates(self, method: str, request: Message, position: int) -> Updates:
        client, context = await self.open(), await self._context(position)
        with self._faults():
            async with aclosing(getattr(client, method)(request, context=context)) as updates:
                async for update in updates:
                    self._unread = 0
                    yield self._cleared(update)

    async def _headers(self) -> dict[str, str]:
        """Asked for each request, as a token may not last as long as a task."""
        headers = dict(await self._address.headers(self._ctx))
        for name, value in headers.items():
            pieces = [value, value.partition(" ")[2], *(piece.partition("=")[2] for piece in value.split(";"))]
            self._secrets |= {each for each in pieces if len(each) >= _SHORTEST_SECRET and _CREDENTIAL.search(name)}
        return headers

    async def _context(self, position: int) -> ClientCallContext:
        extension = {HTTP_EXTENSION_HEADER: URI, POSITION_HEADER: str(position)} if self.is_retinue else {}
        return ClientCallContext(service_parameters={**await self._headers(), **extension})

    async def _check(self, response: httpx2.Response) -> None:
        self._unread, response.stream = 0, _Counted(response.stream, self)
        if response.headers.get("content-encoding", "identity") != "identity":
            raise Fault("compressed its answer, though it was asked not to")

    def count(self, size: int) -> None:
        self._unread += size
        self.check_size(self._unread)

    def check_size(self, size: int) -> None:
        if size > self._address.max_bytes:
            raise Fault(f"answered with over {self._address.max_bytes:,} bytes (max_result_bytes)")

    def _hidden(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "[hidden]").replace(dumps(secret).decode()[1:-1], "[hidden]")
        return text

    def _cleared(self, message: M) -> M:
        """Servers echo credentials."""
        data = message.SerializeToString() if self._secrets else b""
        if any(secret.encode() in data for secret in self._secrets):
            return Parse(self._hidden(MessageToJson(message)), type(message)())
        return message

    @contextmanager
    def _faults(self, opening: str = "") -> Iterator[None]:
        try:
            yield
        except Fault:
            raise
        except Exception as error:  # the SDK's parsers raise all kinds
            fault = self._fault_of(error)
            fault.args = (opening + self._hidden(str(fault))[:_ERROR_LENGTH],)
            raise fault from None  # the original holds the request, with its headers

    def _fault_of(self, error: Exception) -> Fault:
        cause = error.__cause__ or error
        if isinstance(cause, _NOT_SENT):
            return Fault(f"cannot be reached ({describe(cause)})", had_no_effect=True, may_pass=True)
        if isinstance(error, TimeoutError) or isinstance(cause, httpx2.TimeoutException):
            return Fault(f"did not answer within {self._address.timeout:g} s", may_pass=True)
        if isinstance(cause, httpx2.RequestError):
            return Fault(f"broke off ({describe(cause)})", may_pass=True)
        if isinstance(error, a2a.InternalError | a2a.InvalidAgentResponseError):
            return Fault(f"had an error: {error}", may_pass=True)
        if isinstance(error, A2AError) and not isinstance(error, A2AClientError):
            return Fault(f"refused the request: {error}", had_no_effect=True, refusal=type(error))
        if isinstance(cause, httpx2.HTTPStatusError):
            status, said = cause.response.status_code, " ".join(cause.response.text.split())
            hint = " (check the credentials in headers=)" if status == 401 else ""
            text = f"answered with HTTP {status}{hint}: {said or cause.response.reason_phrase}"
            return Fault(text, had_no_effect=status < 500, may_pass=status >= 500 or status in (408, 429))
        return Fault(f"gave a malformed answer ({describe(cause)})")
