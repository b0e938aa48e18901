"""Stand-ins for the model that check the harness: one plays each task's solution, and one does nothing.

They count a token for every four characters.
"""

import inspect
import json
import uuid

from desk import shop
from desk.tasks import TASKS


def idle(body):
    return _reply(body, {"content": "Sorry, I cannot help."})


def solver():
    """It hands off with whichever tool the framework offers."""
    left = []

    def complete(body):
        if len(messages := [m for m in body["messages"] if m["role"] not in ("system", "developer")]) == 1:
            left[:] = next(task["calls"] for task in TASKS.values() if task["text"] in json.dumps(messages))
        if not left:
            return _reply(body, {"content": "That is done."})
        offered = {tool["function"]["name"] for tool in body["tools"]}
        function = getattr(shop, left[0][0])
        if function.__name__ in offered:
            return _call(
                body, function.__name__, dict(zip(inspect.signature(function).parameters, left.pop(0)[1:], strict=True))
            )
        holder = next(member["name"] for member in shop.MEMBERS if function in member["tools"])
        if "transfer_to_agent" in offered:
            return _call(body, "transfer_to_agent", {"agent_name": holder})
        return _call(body, f"transfer_to_{holder}", {})

    return complete


def _call(body, name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return _reply(body, {"tool_calls": [{"id": uuid.uuid4().hex, "type": "function", "function": function}]})


def _reply(body, message):
    read, written = len(json.dumps([body["messages"], body.get("tools")])) // 4, len(json.dumps(message)) // 4
    ending = "tool_calls" if "tool_calls" in message else "stop"
    return {
        "id": uuid.uuid4().hex,
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [
            {"index": 0, "message": {"role": "assistant", "content": None, **message}, "finish_reason": ending}
        ],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }
