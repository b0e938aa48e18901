"""AG-UI clients: the real one from npm, and plain requests. Every event is checked against the official types."""

import json
import os
import subprocess
from pathlib import Path

from ag_ui.core import Event
from programs import TOOLS, missing, need
from pydantic import TypeAdapter
from serving.hosting import TOKENS, frames, served

MODULES = TOOLS / "node" / "node_modules"
EVENTS = TypeAdapter(list[Event])


def play(member, *turns, **options):
    """What the real client, which checks every event against the protocol, saw in each turn."""
    if not (MODULES / "@ag-ui" / "client").exists():
        missing("@ag-ui/client is not installed; see scripts/install-tools")
    with served(member, tokens=TOKENS, **options) as api:
        command = [need("node"), Path(__file__).parent / "agui_client.cjs", f"{api.url}/ag-ui", json.dumps(turns)]
        done = subprocess.run(command, env={**os.environ, "NODE_PATH": str(MODULES)}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    for turn in (reports := json.loads(done.stdout)):
        EVENTS.validate_python(turn["events"])
    return reports


def of_type(turn, type):
    return [event for event in turn["events"] if event["type"] == type]


def said(turn):
    return [(m["name"], m["content"]) for m in turn["messages"] if m["role"] == "assistant" and m.get("content")]


def post(api, run_id, text="refund", path="/ag-ui", **fields):
    messages = [{"id": "m", "role": "user", "content": text}]
    return api.post(path, json={"threadId": "t", "runId": run_id, "messages": messages, **fields})


def sent(response):
    events = [frame["data"] for frame in frames(response.raise_for_status())]
    EVENTS.validate_python(events)
    return events
