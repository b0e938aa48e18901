"""A stateless, scripted Chat Completions server on loopback. It prints its base URL.

It answers from the request alone, following the first `[[rig key=value ...]]` in a system message:

    rounds=N         call a tool until N results follow the last user message, then answer
    tool=NAME        the tool to call; if it is not offered, the first one that is
    arg.NAME=V       a string argument; others are made up from the tool's schema
    expect=TEXT      reply 400 unless the latest tool result contains TEXT
    deltas=N say=W   the answer is "W0 W1 ...": N words, one in each delta
    history=1        end the answer with the numbers of user and tool messages received
    delay=S gap=S    seconds before the reply, and between deltas
"""

import asyncio
import re
import socket
import sys
import uuid

from aiohttp import web
from msgspec.json import decode, encode

DIRECTIVE = re.compile(r"\[\[rig ([^\]]*)\]\]")
SAMPLES = {"string": "abc", "integer": 3, "number": 1.5, "boolean": True, "array": [], "object": {}}
USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}


def tool_call(script, offered):
    """Call `tool`, or else the first tool offered, with arguments made up from its schema."""
    fn = next((t for t in offered if t["function"]["name"] == script.get("tool")), offered[0])["function"]
    schema = fn["parameters"]
    args = {
        name: script.get(f"arg.{name}", SAMPLES[schema["properties"][name].get("type", "string")])
        for name in schema.get("required") or schema["properties"]
    }
    return {
        "id": f"call_{uuid.uuid4().hex[:24]}",
        "type": "function",
        "function": {"name": fn["name"], "arguments": encode(args).decode()},
    }


def decide(body):
    """Return (script, tool call or None, words)."""
    messages = body["messages"]
    system = " ".join(str(m["content"]) for m in messages if m["role"] in ("system", "developer"))
    script = dict(pair.split("=") for pair in DIRECTIVE.search(system)[1].split())
    users = [i for i, m in enumerate(messages) if m["role"] == "user"]
    results = [m for m in messages[users[-1] :] if m["role"] == "tool"]
    if results and script.get("expect", "") not in str(results[-1]["content"]):
        raise ValueError(f"wrong tool result: {results[-1]['content']!r:.300}")
    if len(results) < int(script.get("rounds", 0)):
        return script, tool_call(script, body["tools"]), []
    words = [f"{script.get('say', 'w')}{i} " for i in range(int(script.get("deltas", 5)))]
    if "history" in script:
        words.append(f"users={len(users)} tools={sum(m['role'] == 'tool' for m in messages)}")
    return script, None, words


async def completions(request):
    if request.headers.get("x-stainless-retry-count", "0") != "0":
        print("warning: the client retried a request", file=sys.stderr)
    try:
        body = decode(await request.read())
        script, call, words = decide(body)
    except Exception as error:
        return web.json_response({"error": {"message": f"rig: {error!r}"}}, status=400)
    await asyncio.sleep(float(script.get("delay", 0)))
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1700000000, "model": body["model"]}
    finish = "tool_calls" if call else "stop"

    if not body.get("stream"):
        message = {"content": None, "tool_calls": [call]} if call else {"content": "".join(words)}
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
        reply = {**head, "object": "chat.completion", "choices": [choice], "usage": USAGE}
        return web.Response(body=encode(reply), content_type="application/json")

    def event(**fields):
        return b"data: " + encode({**head, "object": "chat.completion.chunk", **fields}) + b"\n\n"

    def delta(value, finish=None):
        return event(choices=[{"index": 0, "delta": value, "finish_reason": finish}])

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(delta({"role": "assistant", "content": None if call else ""}))
    if call:
        await response.write(delta({"tool_calls": [{"index": 0, **call}]}))
    gap = float(script.get("gap", 0))
    for word in words:  # one HTTP chunk per event
        await response.write(delta({"content": word}))
        if gap:
            await asyncio.sleep(gap)
    await response.write_eof(delta({}, finish) + event(choices=[], usage=USAGE) + b"data: [DONE]\n\n")
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=64 << 20)
    app.router.add_post("/v1/chat/completions", completions)
    sock = socket.create_server(("127.0.0.1", 0), backlog=2048)
    print(f"http://127.0.0.1:{sock.getsockname()[1]}/v1", flush=True)
    web.run_app(app, sock=sock, backlog=2048, access_log=None, print=None)
