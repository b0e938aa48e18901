"""A stdio MCP server with no SDK in it, so that it starts at once and can misbehave. Arguments switch faults on."""

import json
import os
import signal
import sys
import time

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
NEWEST = "2026-07-28"
NAMES = ["pid", "echo", "getenv", "refuse", "reject", "crash", "hang", "media", "structured", "a.b", "a/b", "a_b", "读"]


def text(value, **more):
    return {"result": {"content": [{"type": "text", "text": str(value)}], **more}}


def record(line):
    with open(os.environ.get("CALL_LOG", os.devnull), "a") as log:
        print(line, file=log)


def list_tools(cursor):
    if cursor == "" and "blank-refused" in sys.argv:
        return {"error": {"code": -32602, "message": "Invalid cursor"}}
    start = 5 if cursor == "" and "blank-cursor" in sys.argv else int(cursor or 0)
    tools = [
        {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name == "pid"}}
        for name in NAMES[start : start + 5]
    ]
    if "sloppy" in sys.argv:
        tools[0] |= {"inputSchema": {}, "outputSchema": {"description": "Anything."}}
        del tools[1]["inputSchema"]
    following = str(start + 5) if start + 5 < len(NAMES) else None
    if (start == 0 and "blank-cursor" in sys.argv) or (not following and {"blank-end", "blank-refused"} & {*sys.argv}):
        following = ""
    return {"result": {"tools": tools, **({} if following is None else {"nextCursor": following})}}


def call_tool(name, arguments):
    record(name)
    token = os.environ.get("TOKEN")
    match name:
        case "pid":
            return text(os.getpid())
        case "echo":
            return text(arguments["text"])
        case "getenv":
            return text(os.environ.get(arguments["name"]))
        case "refuse":
            return text(f"no such order for {token}", isError=True)
        case "reject":
            return {"error": {"code": -32602, "message": "order must be a number"}}
        case "crash":
            sys.exit(f"out of disk, with {token}")
        case "hang":
            time.sleep(arguments.get("seconds", 0))
            return None
        case "structured" if arguments:
            return text(arguments["text"], structuredContent=arguments["data"])
        case "structured":
            return {
                "result": {"structuredContent": {"degrees": 21}} | ({} if "sloppy" in sys.argv else {"content": []})
            }
        case "media":
            report = {"uri": "file:///report.pdf", "mimeType": "application/pdf", "blob": "JVBERi0="}
            content = [
                {"type": "text", "text": "Here:"},
                {"type": "image", "mimeType": "image/png", "data": PIXEL},
                {"type": "resource", "resource": report},
                {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
            ]
            return {"result": {"content": content}}
    return text(f"this is {name}")


def answer(method, params):
    match method:
        case "server/discover" if "old" in sys.argv:
            sys.exit("expected initialize")
        case "server/discover" if "new" in sys.argv:
            return {"result": {"supportedVersions": [NEWEST], "capabilities": {"tools": {}}}}
        case "initialize" if "new" in sys.argv:
            versions = {"supported": [NEWEST], "requested": params["protocolVersion"]}
            return {"error": {"code": -32022, "message": "Unsupported protocol version", "data": versions}}
        case "initialize":
            info = {"name": "fake", "version": "1"}
            return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
        case "tools/list":
            return list_tools(params.get("cursor"))
        case "tools/call":
            return call_tool(params["name"], params.get("arguments") or {})
    return {"error": {"code": -32601, "message": "Method not found"}}


def main():
    record(f"started {os.getpid()}")
    if "broken" in sys.argv:
        sys.exit(f"cannot log in with {os.environ.get('TOKEN')}")
    if "chatty" in sys.argv:
        print(f"starting with {os.environ.get('TOKEN')}", flush=True)
        print(f"starting with {os.environ.get('TOKEN')}", file=sys.stderr, flush=True)
    for line in sys.stdin:
        message = json.loads(line)
        if message.get("method") == "notifications/cancelled":
            record("cancelled")
        if "id" not in message or "mute" in sys.argv:
            continue
        if reply := answer(message["method"], message.get("params") or {}):
            if "new" in sys.argv and "result" in reply:
                reply["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
    if "stubborn" in sys.argv:
        signal.alarm(60)  # so that a failing test leaves nothing behind for long
        time.sleep(60)


main()
