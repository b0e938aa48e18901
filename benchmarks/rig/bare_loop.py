"""The least that an agent loop can do, written by hand on msgspec. Each floor runs it on an HTTP client of its own.

A floor supplies `whole(body)`, which posts a request and returns the reply's body, and `pieces(body)`, which yields it.
"""

import msgspec

from rig.settings import BASE_URL, KEY, MODEL, QUESTION

URL = f"{BASE_URL}/chat/completions"
HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list[str]: "array"}


class Function(msgspec.Struct):
    name: str
    arguments: str


class ToolCall(msgspec.Struct):
    id: str
    type: str
    function: Function


class Message(msgspec.Struct, omit_defaults=True):
    role: str | None = None
    content: str | None = None
    tool_calls: list[ToolCall] | None = None


class Choice(msgspec.Struct):
    message: Message | None = None
    delta: Message | None = None
    finish_reason: str | None = None


class Reply(msgspec.Struct):
    choices: list[Choice]
    usage: dict | None = None


encode, decode = msgspec.json.encode, msgspec.json.Decoder(Reply).decode


def schema(tool):
    fields = {name: {"type": TYPES[hint]} for name, hint in tool.__annotations__.items() if name != "return"}
    return {
        "type": "function",
        "function": {
            "name": tool.__name__,
            "description": tool.__doc__,
            "parameters": {"type": "object", "properties": fields, "required": list(fields)},
        },
    }


def opening(prompt):
    return [{"role": "system", "content": prompt}, {"role": "user", "content": QUESTION}]


def plain(whole, prompt, tools):
    schemas, by_name = [schema(t) for t in tools], {t.__name__: t for t in tools}

    async def run():
        messages = opening(prompt)
        while True:
            body = encode({"model": MODEL, "messages": messages, "tools": schemas})
            message = decode(await whole(body)).choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                result = await by_name[call.function.name](**msgspec.json.decode(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    return run


def streamed(pieces, prompt):
    async def run():
        rest = b""
        body = encode({"model": MODEL, "messages": opening(prompt), "stream": True})
        async for piece in pieces(body):
            *lines, rest = (rest + piece).split(b"\n")
            for line in lines:
                if line.startswith(b"data: {"):
                    for choice in decode(line[6:]).choices:
                        yield choice.delta.content

    return run
