"""The agent that the A2A compatibility kit expects. The kit names each scenario at the start of a message's id."""

import asyncio
import json

import uvicorn

from retinue import File, Runner, workflow
from retinue.server import create_app

OUTPUTS = {
    "tck-artifact-text": "Generated text content",
    "tck-artifact-file-url": File(media_type="text/plain", url="https://example.com/output.txt", name="output.txt"),
    "tck-artifact-file": File(media_type="text/plain", data=b"Hello", name="output.txt"),
    "tck-artifact-data": {"key": "value", "count": 42},
}


@workflow
async def kit_agent(ctx, input):
    """Acts out the kit's scenarios."""
    scenario = (ctx.metadata or {}).get("scenario", "")
    if scenario.startswith("tck-input-required"):
        while (await ctx.ask("Anything else?")).startswith("TCK history message"):
            pass
    if scenario.startswith("test-resubscribe"):
        await asyncio.sleep(4)
    return next((output for prefix, output in OUTPUTS.items() if scenario.startswith(prefix)), "Hello from TCK")


def with_scenarios(app):
    """A member is not told a message's id, so this copies it into the request's metadata."""

    async def wrapped(scope, receive, send):
        async def labelled():
            event = await receive()
            try:
                call = json.loads(event["body"])
                call["params"]["metadata"] = {"scenario": call["params"]["message"]["messageId"]}
                return {**event, "body": json.dumps(call).encode()}
            except (KeyError, TypeError, ValueError):
                return event

        await app(scope, labelled if scope["type"] == "http" else receive, send)

    return wrapped


if __name__ == "__main__":
    uvicorn.run(with_scenarios(create_app(Runner(kit_agent))), host="127.0.0.1", port=9999)
