"""One reply, written as each API writes it: whole, or as the events of a stream."""

import json
from itertools import count, zip_longest

from providers.server import sse

_ids = count()


def says(api, text="", calls=(), *, secret=None, ending="stop"):
    """A scripted reply. `calls` are (name, arguments), and `secret` is the private part of its reasoning."""

    def reply(request):
        whole, stream = forms(api, text, calls, secret=secret, ending=ending)
        return sse(*stream) if request.streams else whole

    return reply


def forms(api, text="", calls=(), *, secret=None, ending="stop"):
    write = {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic, "gemini": _gemini}[api]
    return write(text, [(f"call_{next(_ids)}", name, arguments) for name, arguments in calls], secret, ending)


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def _cut(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def _interleaved(series):
    return [event for row in zip_longest(*series) for event in row if event]


def _chat(text, calls, secret, ending):
    finish = {"stop": "tool_calls" if calls else "stop", "length": "length", "refusal": "content_filter"}[ending]
    usage = {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 400}}
    made = [{"id": id, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for id, n, a in calls]
    message = {"role": "assistant", "content": text, "tool_calls": made, "reasoning_content": secret}
    events = [chunk(reasoning_content=piece) for piece in _cut(secret or "")]
    events += [chunk(content=piece) for piece in _cut(text)]
    events += _interleaved(
        [chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name}}])]
        + [chunk(tool_calls=[{"index": index, "function": {"arguments": p}}]) for p in _cut(json.dumps(arguments))]
        for index, (id, name, arguments) in enumerate(calls)
    )
    whole = {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}
    return whole, [*events, chunk(finish), {"choices": [], "usage": usage}, "[DONE]"]


def _responses(text, calls, secret, ending):
    output = []
    if secret:
        summary = [{"type": "summary_text", "text": "Hm."}]
        output.append({"type": "reasoning", "id": f"rs_{next(_ids)}", "summary": summary, "encrypted_content": secret})
    if text:
        content = [{"type": "output_text", "text": text}]
        output.append({"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "content": content})
    for id, name, arguments in calls:
        fields = {"id": f"fc_{id}", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
        output.append({"type": "function_call", **fields})
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(ending)
    whole = {
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "output": output,
        "usage": {"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": {"cached_tokens": 400}},
    }
    events = [{"type": "response.reasoning_summary_text.delta", "delta": "Hm."}] if secret else []
    events += [{"type": "response.output_text.delta", "delta": piece} for piece in _cut(text)]
    events += [{"type": "response.output_item.done", "item": item} for item in output]
    return whole, [*events, {"type": f"response.{whole['status']}", "response": whole}]


def _anthropic(text, calls, secret, ending):
    blocks = []  # each block whole, as it starts, and its deltas
    if secret:
        deltas = [{"type": "thinking_delta", "thinking": "Hm."}, {"type": "signature_delta", "signature": secret}]
        start = {"type": "thinking", "thinking": "", "signature": ""}
        blocks.append(({**start, "thinking": "Hm.", "signature": secret}, start, deltas))
    if text:
        deltas = [{"type": "text_delta", "text": piece} for piece in _cut(text)]
        blocks.append(({"type": "text", "text": text}, {"type": "text", "text": ""}, deltas))
    for id, name, arguments in calls:
        start = {"type": "tool_use", "id": id, "name": name, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *_cut(json.dumps(arguments))]]
        blocks.append(({**start, "input": arguments}, start, deltas))
    reason = {"stop": "tool_use" if calls else "end_turn", "length": "max_tokens", "refusal": "refusal"}[ending]
    usage = {"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 1}
    events = [{"type": "message_start", "message": {"content": [], "usage": usage}}, {"type": "ping"}]
    for index, (_, start, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 50}})
    whole = {"content": [block[0] for block in blocks], "stop_reason": reason, "usage": {**usage, "output_tokens": 50}}
    return whole, [*events, {"type": "message_stop"}]


def _gemini(text, calls, secret, ending):
    parts = [{"text": piece} for piece in _cut(text)]
    made = [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in calls]
    if secret:
        made = made or [{"text": ""}]
        made[0]["thoughtSignature"] = secret
        parts.insert(0, {"text": "Hm.", "thought": True})
    counts = {"promptTokenCount": 1000, "cachedContentTokenCount": 400, "candidatesTokenCount": 30}
    reason = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[ending]

    def reply(parts, **fields):
        candidate = {"content": {"role": "model", "parts": parts}, **fields}
        return {"candidates": [candidate], "usageMetadata": {**counts, "thoughtsTokenCount": 20}}

    events = [reply([part]) for part in parts + made]
    return reply(parts + made, finishReason=reason), [*events, reply([], finishReason=reason)]


# Replies with exactly the blocks and the ending that a test gives.


def claude(blocks, reason="end_turn", **more):
    usage = {"input_tokens": 7, "output_tokens": 3}

    def reply(seen):
        if not seen.streams:
            return {"content": blocks, "stop_reason": reason, "usage": usage, **more}
        events = [{"type": "message_start", "message": {"content": [], "usage": usage}}]
        for index, block in enumerate(blocks):
            start, deltas = block, []
            if block["type"] == "text":
                start, deltas = {"type": "text", "text": ""}, [{"citation": c} for c in block.get("citations", ())]
                deltas.append({"text": block["text"]})
            elif "input" in block:
                start, deltas = {**block, "input": {}}, [{"partial_json": json.dumps(block["input"])}]
            elif block["type"] == "compaction":
                start, deltas = {"type": "compaction", "content": None}, [block]
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        return sse(
            *events, {"type": "message_delta", "delta": {"stop_reason": reason, **more}}, {"type": "message_stop"}
        )

    return reply


def gemini(text, reason, **more):
    candidate = {"content": {"parts": [{"text": text}]}, "finishReason": reason, **more}
    body = {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3}}
    return lambda seen: sse(body) if seen.streams else body


def text_block(words, **more):
    return {"type": "text", "text": words, **more}


SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
