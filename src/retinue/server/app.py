"""Puts the routes and the gate together."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from retinue.core.callers import Caller
from retinue.core.errors import ConfigError
from retinue.engine.options import as_tenant
from retinue.engine.runner import Runner
from retinue.server import agui, chat, evaluations, memories, operations, pages, runs, schemas, usage, waking
from retinue.server.a2a import routes as a2a
from retinue.server.access import Access, Authenticate
from retinue.server.gate import Gate
from retinue.server.oidc import OIDC
from retinue.server.problems import handle_errors
from retinue.server.service import Service
from retinue.server.visibility import Visibility

# A route needs credentials unless gate.py lists it as public.
_ROUTERS = (
    evaluations.router,  # before the runs, whose ids may hold a slash
    waking.router,
    runs.router,
    usage.router,
    chat.router,
    agui.router,
    a2a.router,
    memories.router,
    operations.router,
    pages.router,
)
_DEEPEST = 200  # deeper JSON would overflow the stack of the code that stores it


def create_app(
    runner: Runner[Any] | Sequence[Runner[Any]],
    *,
    tokens: Mapping[str, str | Caller] | None = None,
    authenticate: Authenticate | None = None,
    tenant: str | None = None,
    hide: Collection[str] = (),
    client_state: Collection[str] = (),
    client_tools: bool = True,
    client_context: bool = True,
    allowed_hosts: Collection[str] | None = None,
    allowed_origins: Collection[str] = (),
    max_body_bytes: int = 4 * 1024 * 1024,
    max_json_depth: int = 64,
    max_runs: int = 1000,
    drain_seconds: float = 25,
    metrics: bool = False,
) -> FastAPI:
    """The API and the inspector for `runner`, as an app to serve or to mount. The runner stays yours to close.

    Args:
        runner: One runner, or a list of runners that share a database, each with a member of its own.
        tokens: Maps each bearer token to a user id or a `Caller`.
        authenticate: An `OIDC`, or a function that takes the Starlette request and returns a `Caller`, a user id or
            None. It may be async. With neither this nor `tokens`, the app answers on loopback only, and every caller
            is an admin.
        tenant: With no authentication, the tenant that every caller is in.
        hide: What only callers with the role "admin" may see: any of "instructions", "state", "tool_results" and
            "errors".
        client_state: The keys of `ctx.state` that an AG-UI client may write.
        client_tools: Offer the model an AG-UI client's own tools.
        client_context: Show the model an AG-UI client's context.
        allowed_hosts: Names to accept in `Host`, besides loopback's. With authentication, the default is any.
        allowed_origins: Other sites whose pages may call the API, such as "https://app.example.com".
        max_body_bytes: A larger body gets 413.
        max_json_depth: A deeper body gets 422.
        max_runs: With this many runs in flight in this process, a new one gets 429.
        drain_seconds: How long a shutdown waits for the runs in flight. The next server takes up the rest.
        metrics: Give Prometheus metrics at /metrics, to callers who have the role "metrics" and no tenant.
    """
    runners: list[Any] = list(runner) if isinstance(runner, list | tuple) and runner else [runner]
    if others := [type(item).__name__ for item in runners if not isinstance(item, Runner)]:
        raise ConfigError(f"create_app takes Runners, not a {others[0]}. Write Runner(member, db=...).")
    if hide and tokens is None and authenticate is None:
        raise ConfigError("With no authentication every caller is an admin, so nothing would be hidden. Add tokens.")
    if min(max_body_bytes, max_json_depth, max_runs) < 1 or not drain_seconds >= 0 or max_json_depth > _DEEPEST:
        raise ConfigError(f"A server's limits must be positive, and max_json_depth at most {_DEEPEST}.")
    if as_tenant(tenant) and (tokens is not None or authenticate is not None):
        raise ConfigError(
            "With authentication, each caller's tenant comes from their credentials. Leave the tenant out."
        )
    access = Access(tokens, authenticate, allowed_hosts, allowed_origins)
    service = Service(runners, Visibility(hide), max_runs, drain_seconds)

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        await service.open()
        try:
            yield
        finally:
            await service.drain()

    app = FastAPI(
        title="Retinue",
        version=version("retinue"),
        description="Start runs, follow them and answer their requests. If the server has tokens, send "
        f"`Authorization: Bearer TOKEN`. A body may have {max_body_bytes:,} bytes (413 beyond that) and "
        f"{max_json_depth} levels (422), and {max_runs:,} runs may be in flight (429).",
        docs_url=None,  # FastAPI's pages load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        responses={"4XX": {"model": schemas.Error, "description": "The request was refused"}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.state.max_json_depth = max_json_depth
    app.state.takes_bearer = bool(tokens) or isinstance(authenticate, OIDC)
    app.state.ag_ui = agui.Allowed(client_state, client_tools, client_context)
    for router in _ROUTERS:
        app.include_router(router)
    if metrics:
        from retinue.server.metrics import metrics_router

        app.include_router(metrics_router(service))
    handle_errors(app)
    app.add_middleware(
        Gate,
        service=service,
        access=access,
        tenant=tenant,
        max_body_bytes=max_body_bytes,
        max_json_depth=max_json_depth,
    )
    if access.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["GET", "POST", "PUT", "PATCH", "DELETE"],
            allow_headers=["*"],
            allow_credentials=True,
            expose_headers=["Retry-After", chat.RUN_HEADER],
        )
    if app.state.takes_bearer:
        _declare_bearer(app)
    return app


def _declare_bearer(app: FastAPI) -> None:
    """The gate checks tokens before FastAPI sees a request, so FastAPI cannot know to describe them."""
    describe = app.openapi

    def openapi() -> dict[str, Any]:
        schema = describe()
        schema["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
        return {**schema, "security": [{"bearer": []}]}

    app.openapi = openapi  # type: ignore[method-assign]
