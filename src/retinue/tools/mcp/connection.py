"""One connection to an MCP server, from its start to its end. It is never reopened, and it sends a call only once."""

import asyncio
import contextvars
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar

import anyio
from mcp import Client, ConnectionClosedError, MCPError, SessionNotFoundError, types
from mcp.client.oauth import OAuthError
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from retinue.core.errors import ToolError
from retinue.tools.mcp import transport
from retinue.tools.mcp.calls import Call, Calls, Json, Question
from retinue.tools.mcp.endpoint import Endpoint
from retinue.tools.mcp.faults import Faults
from retinue.tools.mcp.transport import EXCHANGE, Exchange

T = TypeVar("T")

_LEAST_START_SECONDS = 15  # a short timeout for calls should not keep a server from starting
_PROBE_SECONDS = 2
_CLOSE_SECONDS = 5
_MOST_PAGES = 1000
_REQUEST_ERRORS = (MCPError, OAuthError, ValueError, RuntimeError)


@dataclass(eq=False)
class Listing:
    """What a server offers a model. `tools` is None if it does not have that capability."""

    tools: list[types.Tool] | None
    instructions: str

    def same_as(self, other: "Listing") -> bool:
        return (self.tools, self.instructions) == (other.tools, other.instructions)


class _Life(asyncio.Task[None]):
    """A loop that shuts down cancels every task. In the middle of a close, that would leave the server running."""

    closing: asyncio.Event

    def cancel(self, msg: Any = None) -> bool:
        # anyio's own cancels, which bound the close, come with a message.
        return False if msg is None and self.closing.is_set() else super().cancel(msg)


class Connection:
    """Lives in a task of its own, because the SDK's scopes must be left by the task that entered them."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.users = 0
        self.retired = False
        self._endpoint = endpoint
        self._errors = transport.ErrorOutput(endpoint)
        self._faults = Faults(endpoint, self._errors)
        self._calls = Calls()
        self._changes = 1  # how often the tools may have changed
        self._changes_listed = 0
        self._client: Client
        self._connected = False
        self._overdue = False  # a call has timed out, and no probe has been answered since
        self._failure = self._faults.closed_early()
        self._settled = asyncio.Event()
        self._closing = asyncio.Event()
        self._scope = anyio.CancelScope()
        # It outlives the run that opens it, so it takes none of that run's context variables.
        self.task = _Life(self._live(), name=f"mcp {endpoint.label}", context=contextvars.Context())
        self.task.closing = self._closing

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.users += 1
        try:
            yield
        finally:
            self.users -= 1
            if self.retired:
                self.retire()

    def retire(self) -> None:
        """Take no new user, and close when the last has left."""
        self.retired = True
        if not self.users and not self._closing.is_set():
            self._closing.set()
            self._scope.deadline = self.task.get_loop().time() + (_CLOSE_SECONDS if self._connected else 0)

    async def _live(self) -> None:
        endpoint = self._endpoint
        EXCHANGE.set(exchange := Exchange(endpoint))
        limit = max(endpoint.timeout or math.inf, _LEAST_START_SECONDS)
        self._scope.deadline = min(self._scope.deadline, anyio.current_time() + limit)
        try:
            with self._scope:
                await self._connect(exchange)
            if not self._connected and not self._closing.is_set():
                self._failure = await self._faults.started_late(limit)
        except Exception as error:
            if not self._connected:
                self._failure = await self._faults.not_started(_innermost(error), exchange.status)
        finally:
            self.retired = True
            self._settled.set()

    async def _connect(self, exchange: Exchange) -> None:
        """The handshake is tried first, as the probe that replaces it makes many older servers crash or hang."""
        endpoint = self._endpoint
        usual = transport.streamable_http if endpoint.url else partial(transport.stdio, errors=self._errors)
        ways = [(usual, "legacy"), (usual, "auto"), *([(transport.sse, "legacy")] if endpoint.url else [])]
        while True:
            streams, mode = ways.pop(0)
            try:
                return await self._hold(streams(endpoint), mode)
            except Exception as error:
                said_no = type(_innermost(error)) is MCPError and exchange.status in (None, 200)
                if self._connected or not ways or not (said_no or exchange.status in (400, 404, 405)):
                    raise

    async def _hold(self, streams: AbstractAsyncContextManager[transport.Streams], mode: str) -> None:
        def on_end() -> None:
            if self._connected:
                self.retire()

        async with Client(
            transport.watched(streams, on_end, self._note_change),
            client_info=types.Implementation(name="retinue", version=version("retinue")),
            mode=mode,
            elicitation_callback=self._elicit if self._endpoint.elicitation else None,
            read_timeout_seconds=None,
            validate_tool_results=False,  # the call has run, and the model can read a result that is off its schema
            cache=None,
        ) as self._client:
            self._connected = True
            if not self._closing.is_set():
                self._scope.deadline = math.inf
            self._settled.set()
            await self._closing.wait()

    async def _elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
        if reply := await self._calls.ask(_request_json(params)):
            return types.ElicitResult(**reply)
        message = "The client cannot tell which call this question is about, so nobody was asked. Call the tool again."
        return types.ErrorData(code=types.INTERNAL_ERROR, message=message)

    @contextmanager
    def _exchange(self) -> Iterator[Exchange]:
        token = EXCHANGE.set(exchange := Exchange(self._endpoint))
        try:
            yield exchange
        finally:
            EXCHANGE.reset(token)

    async def usable(self) -> bool:
        """Wait for a new connection, or check an old one. Raises if it could not be made."""
        if not self._settled.is_set():
            await self._settled.wait()
            if not self._connected:
                raise type(self._failure)(*self._failure.args) from self._failure.__cause__  # a copy for each waiter
            return True
        if not await self._answers():
            self.retire()
            return False
        return True

    async def _answers(self) -> bool:
        session = self._client.session
        modern = self._is_modern
        if modern and self._endpoint.url:
            return True  # each request stands alone, so there is no session to lose
        with self._exchange() as exchange, anyio.move_on_after(_PROBE_SECONDS) as wait:
            try:
                await (session.send_discover(session.protocol_version or "") if modern else session.send_ping())
            except (ConnectionClosedError, SessionNotFoundError):
                return False
            except (MCPError, OAuthError, ValueError):
                if exchange.status == 400:  # what many servers say of a session that they do not know
                    return False
        if wait.cancelled_caught:
            return not self._overdue  # a silent server may only be busy, unless it has also let a call time out
        self._overdue = False
        return True

    @property
    def _is_modern(self) -> bool:
        return self._client.protocol_version in MODERN_PROTOCOL_VERSIONS

    def _note_change(self) -> None:
        self._changes += 1

    @property
    def tools_may_have_changed(self) -> bool:
        return self._connected and self._changes != self._changes_listed

    async def list_tools(self) -> Listing:
        changes = self._changes
        tools = await self.list_all("tools") if self._client.server_capabilities.tools else None
        self._changes_listed = changes
        return Listing(tools, (self._client.instructions or "").strip())

    async def list_all(self, kind: str) -> list[Any]:
        """Every page of "tools", "prompts", "resources" or "resource_templates"."""
        items: list[Any] = []
        cursors: list[str | None] = [None]
        what, timeout = f"list its {kind.replace('_', ' ')}", self._endpoint.timeout
        with self._exchange() as exchange:
            try:
                async with asyncio.timeout(timeout and max(timeout, _LEAST_START_SECONDS)):
                    while len(cursors) <= _MOST_PAGES:
                        page = await getattr(self._client, f"list_{kind}")(cursor=cursors[-1])
                        if cursors[-1] == "" and items and getattr(page, kind)[:1] == items[:1]:
                            return items  # this server writes "" for no cursor, and has started over
                        items += getattr(page, kind)
                        if page.next_cursor in cursors:
                            return items
                        cursors.append(page.next_cursor)
                failure = self._faults.not_given(what, f"it has more than {_MOST_PAGES} pages of them.")
            except TimeoutError:
                failure = self._faults.not_given(what, "it did not answer in time.")
            except _REQUEST_ERRORS as error:
                if type(error) is MCPError and _has_no_more(error, kind, cursors[-1]):
                    return items
                failure = await self._faults.not_listed(what, error, exchange)
        raise failure  # outside the handler: the SDK's error may quote a secret

    async def read(self, what: str, request: Callable[[Client], Awaitable[T]]) -> T:
        """Make a request that has no effect, such as for a resource."""
        late = partial(self._faults.not_given, f"give {what}", "it did not answer in time.")
        call = self._start(partial(request, self._client), None, partial(self._faults.not_read, f"give {what}"), late)
        result: T = await call.outcome(self._endpoint.timeout)
        if isinstance(result, Question):
            await call.cancel()
            raise ToolError(f"The server asks a question before it gives {what}. Only its tools can do that here.")
        return result

    def call_tool(self, run_id: str, name: str, arguments: Json, replies: Json | None, state: str | None) -> Call:
        """Send a call. Its result is the tool's, or a dict with the `requests` that the server ended it with."""

        def timed_out() -> Exception:
            self._overdue = True
            return self._faults.call_timed_out(name)

        request = partial(self._call_tool, name, arguments, replies, state)
        return self._start(request, run_id, partial(self._faults.call_failed, name), timed_out)

    async def _call_tool(self, name: str, arguments: Json, replies: Json | None, state: str | None) -> Any:
        responses: Any = replies and {key: types.ElicitResult(**reply) for key, reply in replies.items()}
        send = partial(self._client.session.call_tool, input_responses=responses, request_state=state)
        if self._is_modern and not self._changes_listed:
            await self.list_all("tools")  # the SDK learns from it which arguments to repeat in headers
        try:
            result = await send(name, arguments, allow_input_required=True)
        except MCPError as error:
            if error.code != types.URL_ELICITATION_REQUIRED or not self._endpoint.elicitation:
                raise
            pages = types.ElicitationRequiredErrorData.model_validate(error.data).elicitations
            return {"requests": {str(n): _request_json(page) for n, page in enumerate(pages)}, "then_retry": True}
        finally:
            # Over HTTP, word of a change may come after the result. A modern server sends none unless it is asked to.
            tools = self._client.server_capabilities.tools
            if tools and tools.list_changed and (self._endpoint.url or self._is_modern):
                self._note_change()
        if not isinstance(result, types.InputRequiredResult):
            return result
        requests = {}
        for key, request in (result.input_requests or {}).items():
            if not (isinstance(request, types.ElicitRequest) and self._endpoint.elicitation):
                raise ToolError(f"The tool needs {request.method}, which this client does not offer.")
            requests[key] = _request_json(request.params)
        return {"requests": requests, "state": result.request_state}

    def _start(
        self,
        request: Callable[[], Awaitable[Any]],
        run_id: str | None,
        explain: Callable[[Exception, Exchange], Awaitable[Exception]],
        timed_out: Callable[[], Exception],
    ) -> Call:
        async def send() -> Any:
            with self._exchange() as exchange:
                try:
                    return await request()
                except _REQUEST_ERRORS as error:
                    if isinstance(error, SessionNotFoundError):
                        self.retire()
                    failure = await explain(error, exchange)
            raise failure  # outside the handler: the SDK's error may quote a secret

        using = ExitStack()
        using.enter_context(self.in_use())
        self._calls.add(call := Call(send(), run_id, timed_out))
        call.task.add_done_callback(lambda _: using.close())
        return call


def _has_no_more(error: MCPError, kind: str, cursor: str | None) -> bool:
    """Whether the server lacks this kind of list, or wrote "" where it meant no cursor."""
    return cursor == "" or (kind != "tools" and error.code == types.METHOD_NOT_FOUND)


def _request_json(params: types.ElicitRequestParams) -> Json:
    return params.model_dump(mode="json", by_alias=True, include={"mode", "message", "url", "requested_schema"})


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
