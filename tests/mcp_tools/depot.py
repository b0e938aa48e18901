"""A server made with the official SDK, on loopback. `newest=True` makes it refuse the older protocol."""

import contextlib
import json
from typing import Annotated, Literal

import anyio
from mcp import MCPError, types
from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.shared.exceptions import UrlElicitationRequiredError
from pydantic import BaseModel, Field
from serving.hosting import hosted
from starlette.responses import JSONResponse


class Confirm(BaseModel):
    sure: bool = Field(title="Go ahead")


class Address(BaseModel):
    city: str
    boxes: int = Field(ge=1)
    speed: Literal["slow", "fast"] = "slow"


def depot(log, **options):
    server = MCPServer("depot", instructions="Weights are in grams.", log_level="CRITICAL", **options)

    @server.tool()
    def whoami(ctx: Context) -> str:
        headers = ctx.request_context.request.headers
        return f"{headers.get('authorization')} in {headers.get('mcp-session-id')}"

    @server.tool()
    async def unlock(ctx: Context) -> str:
        server.add_tool(lambda: "3 g", name="weigh")
        await ctx.session.send_notification(types.ToolListChangedNotification(), ctx.request_id)
        return "unlocked"

    @server.tool()
    def dump(size: int) -> str:
        return "x" * size

    @server.tool()
    async def ship(item: str, ctx: Context) -> str:
        log.append(f"packed {item}")
        reply = await ctx.elicit(f"Where to send the {item}?", Address)
        if reply.action != "accept":
            return reply.action
        log.append(f"shipped {item}")
        return f"{item}: {reply.data.boxes} to {reply.data.city}, {reply.data.speed}"

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    async def quote(ctx: Context) -> str:
        return f"quoted: {(await ctx.elicit('Insured?', Confirm)).data.sure}"

    @server.tool()
    async def hurry(ctx: Context) -> str:
        async with anyio.create_task_group() as group:
            group.start_soon(ctx.elicit, "Gift wrap?", Confirm)
            while "stop waiting" not in log:
                await anyio.sleep(0.01)
            group.cancel_scope.cancel()
        return "sent unwrapped"

    @server.tool()
    async def wire(ctx: Context) -> str:
        await ctx.elicit("Send the money?", Confirm)
        log.append("wired")
        if log == ["wired"]:
            raise MCPError(types.INTERNAL_ERROR, "the bank hung up")
        return "wired"

    @server.tool()
    def pay() -> str:
        if "card added" not in log:
            page = types.ElicitRequestURLParams(message="Add a card.", url="http://127.0.0.1/card", elicitation_id="1")
            raise UrlElicitationRequiredError([page])
        return "paid"

    def first():
        return Elicit("Scrap it?", Confirm)

    def second(once: Annotated[Confirm, Resolve(first)]):
        return Elicit("Really?", Confirm)

    @server.tool()
    def scrap(twice: Annotated[Confirm, Resolve(second)]) -> str:
        log.append("scrapped")
        return f"scrapped: {twice.sure}"

    server.resource("depot://rules", name="rules", description="House rules.")(lambda: "No liquids.")
    server.resource("depot://blank", name="blank")(lambda: "")
    server.resource("depot://map", name="map", mime_type="image/png")(lambda: b"\x89PNG map")
    server.resource("depot://bins/{number}", name="bin")(lambda number: f"Bin {number} is full.")

    @server.prompt()
    def audit(aisle: str):
        """Check an aisle."""
        return [f"Count aisle {aisle}.", Image(data=b"\x89PNG plan", format="png")]

    return server


@contextlib.contextmanager
def running(server, requests=None, *, newest=False):
    """Gives its URL. The method of each request is added to `requests`."""
    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] != "http" or (scope["method"], scope["path"]) != ("POST", "/mcp"):
            return await inner(scope, receive, send)
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        message = json.loads(b"".join(part["body"] for part in parts))
        if requests is not None:
            requests.append(message.get("method"))
        if newest and message.get("method") == "initialize":
            return await JSONResponse({}, 400)(scope, receive, send)

        async def again():
            return parts.pop(0) if parts else await receive()

        await inner(scope, again, send)

    with hosted(app) as url:
        yield f"{url}/mcp"
