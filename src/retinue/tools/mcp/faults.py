"""Words what went wrong with an MCP server: without its secrets, and saying whether a call may have run."""

import os

import httpx2
from mcp import ConnectionClosedError, MCPError, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError

from retinue.core.errors import ConfigError, OutcomeUnknownError, ToolError
from retinue.core.failures import describe
from retinue.tools.mcp.calls import Rejected
from retinue.tools.mcp.convert import too_large
from retinue.tools.mcp.endpoint import Endpoint
from retinue.tools.mcp.transport import ErrorOutput, Exchange

_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout)
_CALLERS_MISTAKES = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
_DOUBT = "The call may have run, so it was not sent again."


class Faults:
    def __init__(self, endpoint: Endpoint, errors: ErrorOutput) -> None:
        self._endpoint = endpoint
        self._errors = errors
        self._title = f"The MCP server {endpoint.label!r}"

    def closed_early(self) -> Exception:
        return ConnectionError(f"{self._title} was closed while it started.")

    async def started_late(self, limit: float) -> Exception:
        late = f"{self._title} did not start within {limit:g} seconds. If it is only slow, raise its timeout."
        return TimeoutError(late + await self._errors.last_words())

    async def not_started(self, error: BaseException, status: int | None) -> Exception:
        endpoint = self._endpoint
        if refused := self._not_authorized(error):
            return refused
        if isinstance(error, httpx2.HTTPStatusError):
            status = error.response.status_code
        if endpoint.url and status in (404, 405):
            reason = f"it answered HTTP {status}. Check the url's path, which often ends in /mcp."
            return ConnectionError(f"{self._title} cannot be reached: {reason}")
        if endpoint.url:
            return ConnectionError(f"{self._title} cannot be reached: {self._reason(error, status)}")
        if endpoint.cwd and not os.path.isdir(endpoint.cwd):
            return ConfigError(f"{self._title} cannot start: its cwd, {endpoint.cwd}, is not a folder.")
        if isinstance(error, OSError):
            advice = "Put its arguments in args." if " " in (endpoint.command or "") else "Is it installed and on PATH?"
            return ConfigError(f"{self._title} cannot start: {endpoint.program!r}: {error.strerror}. {advice}")
        reason = "it exited." if isinstance(error, ConnectionClosedError) else self._reason(error, None)
        return ConnectionError(f"{self._title} did not start: {reason}{await self._errors.last_words()}")

    def not_given(self, what: str, reason: str) -> Exception:
        return ConnectionError(f"{self._title} did not {what}: {reason}")

    async def not_listed(self, what: str, error: Exception, exchange: Exchange) -> Exception:
        reason = self._reason(error, exchange.status) + await self._last_words(error)
        return self._not_authorized(error) or self.not_given(what, reason)

    async def not_read(self, what: str, error: Exception, exchange: Exchange) -> Exception:
        if exchange.too_large:
            return too_large(self._endpoint)
        if type(error) is MCPError and (exchange.status in (None, 200) or error.code == types.INVALID_PARAMS):
            return ToolError(f"{self._title} did not {what}: {self._reason(error, None)}")
        return await self.not_listed(what, error, exchange)

    def call_timed_out(self, name: str) -> Exception:
        return OutcomeUnknownError(
            f"{self._title} did not answer {name!r} within {self._endpoint.timeout:g} s. {_DOUBT}"
        )

    async def call_failed(self, name: str, error: Exception, exchange: Exchange) -> Exception:
        status = exchange.status
        if exchange.too_large:
            return too_large(self._endpoint)
        if refused := self._not_authorized(error):
            return refused
        if type(error) is MCPError and error.code in _CALLERS_MISTAKES and status != 404:
            return Rejected(self._endpoint.redact(error.message))
        if isinstance(error.__cause__, _NOT_SENT) or (status and 400 <= status < 500):
            return self.not_given(f"run {name!r}", self._reason(error, status))
        if isinstance(error, ConnectionClosedError):
            return OutcomeUnknownError(
                f"{self._title} was lost during {name!r}. {_DOUBT}{await self._last_words(error)}"
            )
        return OutcomeUnknownError(f"{self._title} failed during {name!r}: {self._reason(error, status)} {_DOUBT}")

    def _not_authorized(self, error: BaseException) -> Exception | None:
        if not isinstance(error, OAuthError):
            return None
        needs = (
            "needs the user to sign in" if isinstance(error, AuthorizationRequiredError) else "cannot be signed in to"
        )
        refused = PermissionError(f"{self._title} {needs}: {self._endpoint.redact(str(error)).rstrip('.')}.")
        refused.__cause__ = error  # an application starts the sign-in from it
        return refused

    def _reason(self, error: BaseException, status: int | None) -> str:
        if status in (401, 403):
            return f"it answered HTTP {status}. Check the credentials in its headers, or sign in with oauth."
        if isinstance(error.__cause__, _NOT_SENT):
            return f"{self._endpoint.redact(describe(error.__cause__))}. Check that it is running, and its url."
        if isinstance(error, httpx2.HTTPStatusError):
            return f"it answered HTTP {error.response.status_code}."  # its text quotes the URL
        text = str(error) if isinstance(error, MCPError) else describe(error).partition("\n")[0]
        return self._endpoint.redact(text).rstrip(".") + (f" (HTTP {status})." if status and status >= 400 else ".")

    async def _last_words(self, error: Exception) -> str:
        return await self._errors.last_words() if isinstance(error, ConnectionClosedError) else ""
