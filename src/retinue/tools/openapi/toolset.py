"""The `OpenAPI` toolset: its options, and the tool that it makes of each operation."""

import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import httpx2

from retinue.core.context import Context
from retinue.core.errors import ConfigError, suggestion
from retinue.core.hooks import can_take, invoke
from retinue.core.limits import is_number
from retinue.core.messages import ToolCall
from retinue.tools.base import Tool, safe_name
from retinue.tools.openapi.client import Client, parse_url
from retinue.tools.openapi.document import Document, Source, Unusable
from retinue.tools.openapi.operations import (
    HEADER_NAME,
    IDEMPOTENCY_KEY,
    METHODS,
    PLACEHOLDER,
    Operation,
    read_arguments,
)
from retinue.tools.openapi.requests import HEADER_VALUE, build
from retinue.tools.openapi.schemas import Schemas
from retinue.tools.options import as_approvers
from retinue.tools.toolset import Toolset

logger = logging.getLogger("retinue.openapi")

_Headers = Mapping[str, str]
# What comes of reading a part of a document that has another form than the specification gives it.
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)


class OpenAPI(Toolset):
    """One tool for each operation of an HTTP API. Put it in an agent's `tools`, or in a `ToolSearch`.

    Args:
        document: An OpenAPI 3.0 or 3.1 document in JSON or YAML: its path, its text, or a dict.
        base_url: Where calls go, in place of the document's first server.
        headers: Sent with every call. A dict, or a function of `ctx`, sync or async, that gives this user's.
        include: Operation ids, tags or "GET /pets/*", in which `*` is a wildcard. So is `exclude`.
        prefix: Goes before each tool's name.
        requires_approval: True for every operation that is not read-only, a function of `(ctx, call)` that decides
            for those, or a list like `include`.
        approvers: The roles that may give those approvals.
        timeout: Seconds for each call.
        max_result_bytes: The model is told of a larger answer, and does not get it.
    """

    left_out: Mapping[str, str]
    """Why each operation that could not become a tool was left out, by its method and path."""

    def __init__(
        self,
        document: Source,
        *,
        base_url: str | None = None,
        headers: _Headers | Callable[[Context], _Headers | Awaitable[_Headers]] | None = None,
        include: Collection[str] | None = None,
        exclude: Collection[str] | None = None,
        prefix: str | None = None,
        requires_approval: bool | Collection[str] | Callable[[Context, ToolCall], bool | Awaitable[bool]] = False,
        approvers: Collection[str] = (),
        timeout: float = 60,
        max_result_bytes: int = 8 * 2**20,
    ) -> None:
        if not (is_number(timeout, whole=False) and timeout > 0 and is_number(max_result_bytes, least=1)):
            raise ConfigError("OpenAPI's timeout= and max_result_bytes= take numbers above 0.")
        if callable(headers) and not can_take(headers, 1):
            raise ConfigError("A function for OpenAPI's headers= takes only ctx.")
        if callable(requires_approval) and not can_take(requires_approval, 2):
            raise ConfigError("A function for OpenAPI's requires_approval= takes (ctx, call).")
        self._approvers = as_approvers("OpenAPI", approvers, requires_approval)
        self._base = None if base_url is None else parse_url(base_url)
        if base_url is not None and self._base is None:
            raise ConfigError("OpenAPI's base_url= must be a URL that starts with http:// or https://.")
        self._headers = headers if callable(headers) else _checked(headers or {})
        read = Document(document)
        keys, info = _keys_of(read), read.root.get("info")
        title = str(info.get("title") or "untitled") if isinstance(info, dict) else "untitled"
        self._client = Client(title, timeout, max_result_bytes, {name for _, name in keys})
        fixed = [] if callable(self._headers) else [("header", name) for name in self._headers]
        supplied = {*keys, *fixed, *(("query", name.lower()) for name in (self._base.params if self._base else ()))}

        left_out: dict[str, str] = {}
        operations = _operations(read, left_out)
        chosen = operations if include is None else _matching("include", include, operations)
        unwanted = set(map(str, _matching("exclude", exclude or (), operations)))
        if isinstance(requires_approval, bool) or callable(requires_approval):
            rules = {str(operation): requires_approval for operation in operations if not operation.read_only}
        else:
            rules = dict.fromkeys(map(str, _matching("requires_approval", requires_approval, operations)), True)
        schemas, names, tools = Schemas(read), _names(operations, prefix or ""), []
        for operation in chosen:
            if (key := str(operation)) in unwanted:
                continue
            try:
                parameters = read_arguments(operation, read, schemas, supplied)
                tools.append(self._tool(operation, names[key], parameters, rules.get(key, False)))
            except (Unusable, ConfigError) as error:
                left_out[key] = str(error).rstrip(".")
            except _MALFORMED as error:
                left_out[key] = f"it is malformed ({error})"
        if not tools:
            reasons = [f" {key}: {reason}." for key, reason in left_out.items()][:3]
            raise ConfigError(f"The API {title!r} has no operation that can become a tool.{''.join(reasons)}")
        for key, reason in left_out.items():
            logger.warning("The API %r: %r is left out: %s.", title, key, reason)
        self._tools, self.left_out = tuple(tools), left_out

    async def tools(self, ctx: Context) -> Sequence[Tool]:
        return self._tools

    def __repr__(self) -> str:
        return f"OpenAPI({self._client.title!r})"

    def _tool(self, operation: Operation, name: str, parameters: dict[str, Any], rule: Any) -> Tool:
        def decide(*, ctx: Context, arguments: dict[str, Any]) -> Any:
            return rule(ctx, ToolCall(name, arguments))

        return Tool.from_schema(
            name=name,
            description=operation.description,
            parameters=parameters,
            function=partial(self._call, operation, self._base or _server_of(operation)),
            read_only=operation.read_only,
            requires_approval=decide if callable(rule) else rule,
            approvers=self._approvers if rule else (),
        )

    async def _call(self, operation: Operation, base: httpx2.URL, ctx: Context, arguments: dict[str, Any]) -> Any:
        parts = build(operation, arguments)
        if operation.takes_idempotency_key:
            parts.headers[IDEMPOTENCY_KEY] = ctx.idempotency_key
        headers = _checked(await invoke(self._headers, ctx)) if callable(self._headers) else self._headers
        return await self._client.call(operation, base, parts, headers)


def _checked(headers: object) -> dict[str, str]:
    """The headers by lower-case name. No error quotes one, as it may be a credential."""
    if not isinstance(headers, Mapping):
        raise ConfigError(f"OpenAPI's headers must be a dict, not a {type(headers).__name__}.")
    for name, value in headers.items():
        if not isinstance(name, str) or not HEADER_NAME.fullmatch(name):
            raise ConfigError("A header's name cannot hold spaces or colons. Write {'Name': 'value'}.")
        if not isinstance(value, str) or not HEADER_VALUE.fullmatch(value.strip()):
            raise ConfigError(f"The header {name!r} must be one line of ASCII text.")
    return {name.lower(): value.strip() for name, value in headers.items()}


def _keys_of(document: Document) -> set[tuple[str, str]]:
    """The place and lower-case name of each API key."""
    try:
        schemes = list(map(document.resolve, document.root["components"]["securitySchemes"].values()))
    except (Unusable, *_MALFORMED):
        return set()
    return {(str(s.get("in")), str(s.get("name")).lower()) for s in schemes if s.get("type") == "apiKey"}


def _operations(document: Document, left_out: dict[str, str]) -> list[Operation]:
    found = []
    for path, reference in document.root["paths"].items():
        try:
            item = {} if path.startswith("x-") else document.resolve(reference)
        except Unusable as error:
            left_out[path] = str(error)
            continue
        for method in filter(METHODS.__contains__, item):
            try:
                node = document.resolve(item[method])
                parameters = [*(item.get("parameters") or ()), *(node.get("parameters") or ())]
                servers = node.get("servers") or item.get("servers") or document.root.get("servers")
                found.append(Operation(method.upper(), path, {**node, "parameters": parameters, "servers": servers}))
            except (Unusable, *_MALFORMED) as error:
                left_out[f"{method.upper()} {path}"] = str(error)
    return found


def _matching(option: str, patterns: object, operations: list[Operation]) -> list[Operation]:
    """A pattern that matches nothing is refused: it would leave a tool offered, or unapproved, in silence."""
    patterns = [patterns] if isinstance(patterns, str) else patterns
    if not isinstance(patterns, Collection) or not all(isinstance(pattern, str) for pattern in patterns):
        raise ConfigError(
            f'OpenAPI\'s {option}= takes a list of operation ids, tags or patterns such as "GET /pets/*".'
        )
    matched = set()
    for pattern in patterns:
        found = [o for o in operations if any(label == pattern or fnmatchcase(label, pattern) for label in o.labels)]
        if not found:
            hint = suggestion(pattern, [label for operation in operations for label in operation.labels])
            raise ConfigError(f"OpenAPI's {option}= has {pattern!r}, which matches no operation.{hint[:300]}")
        matched |= set(map(str, found))
    return [operation for operation in operations if str(operation) in matched]


def _names(operations: list[Operation], prefix: str) -> dict[str, str]:
    """Each operation's tool name. A repeated id is numbered, whichever operations are included."""
    owners: dict[str, str] = {}
    prefix += "_" if prefix and not prefix.endswith(("_", "-")) else ""
    for operation in operations:
        name, number = safe_name(f"{prefix}{operation.name}"), 1
        while name in owners:
            name = safe_name(f"{prefix}{operation.name}_{(number := number + 1)}")
        owners[name] = str(operation)
    return {key: name for name, key in owners.items()}


def _server_of(operation: Operation) -> httpx2.URL:
    server = (operation.node["servers"] or [{"url": ""}])[0]
    variables = server.get("variables") or {}
    text = PLACEHOLDER.sub(lambda found: str(variables.get(found[1], {}).get("default", found[0])), server["url"])
    if "{" in text or (url := parse_url(text)) is None:
        raise Unusable("the document gives no whole URL for its server. Pass base_url=")
    return url
