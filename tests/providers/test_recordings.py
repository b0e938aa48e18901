"""Real providers' traffic, where ../shared/wire is at hand."""

import json
import random
import re
from pathlib import Path

import pytest
from providers.dialects import forms, says
from providers.server import CLASSES, Recorder, Reply, complete, sse

from retinue import Message, ModelError
from retinue.models.faults import Fault
from retinue.models.framing import Framer

WIRE = Path(__file__).parents[3] / "shared" / "wire"
LLAMA = {"openai-chat": "chat.sse", "openai-responses": "responses.sse", "anthropic": "messages.sse"}
PRIVATE = "signature", "thoughtSignature", "encrypted_content", "reasoning_content"


@pytest.fixture
def cases(api):
    if not WIRE.is_dir():
        pytest.skip("the recordings in ../shared/wire are absent")
    return [json.loads(path.read_text()) for path in sorted((WIRE / api).glob("*.json"))]


def decoded(api, pieces, shown=True):
    deltas = Recorder()
    framer = Framer(CLASSES[api]("m", api_key="dummy", base_url="http://127.0.0.1:9")._codec.decoder(deltas))
    try:
        for piece in filter(None, pieces):
            framer.feed(piece)
        reply = framer.finish()
    except Fault as fault:
        return fault.kind, fault.detail
    assert deltas.said == reply.text or not shown
    # Calls that came with no id get random ones.
    return re.sub(r"call_[0-9a-f]{24}", "", repr(reply)), deltas.thought


def cut(body, rng):
    places = sorted(rng.randrange(len(body)) for _ in range(rng.randrange(1, 40)))
    return [body[start:end] for start, end in zip([0, *places], [*places, len(body)], strict=True)]


def leaves(value, path=""):
    if isinstance(value, dict):
        return [leaf for name, item in value.items() for leaf in leaves(item, f"{path}.{name}")]
    return [leaf for item in value for leaf in leaves(item, path)] if isinstance(value, list) else [(path, value)]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_stream_decodes_the_same_split_at_any_byte(api, newline):
    *events, last = forms(api, "Grüße 🌍\u2028", [("f", {"a": "é"})], secret="abcd")[1]
    lines = [json.dumps(event, ensure_ascii=False) for event in events]
    lines[0] = json.dumps(events[0], indent=1).replace("\n", "\ndata: ")
    body = ("\ufeff: hello\n\n" + sse(*lines, last)).replace("\n", newline).encode()
    expected = decoded(api, [body])
    assert "Grüße 🌍" in expected[0]
    for place in range(len(body)):
        assert decoded(api, [body[:place], body[place:]]) == expected
    assert decoded(api, [bytes([byte]) for byte in body]) == expected


def test_real_replies_decode_the_same_however_they_are_split(api, cases):
    rng = random.Random(2)
    for case in cases:
        body = case["body"].encode()
        expected = decoded(api, [body])
        for _ in range(5):
            assert decoded(api, cut(body, rng)) == expected


def test_real_replies_are_read_as_their_sdks_read_them(server, api, cases):
    for case in cases:
        expect, server.replies = case["expect"], [Reply(case["body"], case["status"])]
        if expect.get("error"):
            with pytest.raises(ModelError):
                complete(server.model(api))
            continue
        reply = complete(server.model(api))
        assert reply.text.strip() == re.sub(r"(?s)^\s*<think>.*?(</think>|$)", "", expect["text"]).strip()
        assert [{"name": call.name, "arguments": call.arguments} for call in reply.tool_calls] == expect["tool_calls"]
        assert reply.reasoning or not expect["has_reasoning"]
        assert reply.usage.input_tokens == (expect["input_tokens"] or 0)
        assert reply.usage.output_tokens == (expect["output_tokens"] or 0)


def test_a_real_reply_goes_back_in_fields_that_providers_accepted_with_its_private_parts(server, api, cases):
    cases = [case for case in cases if not case["expect"].get("error")]
    accepted = {path for case in cases for path, _ in leaves(case["request"])}
    # No recorded request has these. The SDKs' types and OpenRouter's manual do.
    unrecorded = r"\.store|\.input\.(status|phase|content\.annotations)|\.messages\.(reasoning_details.*|content\.data)"
    free = r".*\.(args|input\.\w+|response)(\..*)?" if api != "openai-responses" else "$^"
    returned = 0
    for case in cases:
        server.replies = [case["body"]]
        reply = complete(server.model(api))
        said = Message("assistant", reply.text, tool_calls=tuple(reply.tool_calls), reasoning=tuple(reply.reasoning))
        results = [Message("tool", "ok", call_id=call.id, tool=call.name) for call in reply.tool_calls]
        server.replies = [says(api, "ok")]
        complete(server.model(api), [Message("user", "go"), said, *results])
        sent = leaves(server.body)
        assert not {path for path, _ in sent if not re.fullmatch(f"{unrecorded}|{free}", path)} - accepted
        if case["body"].startswith("{") and (reply.text or reply.tool_calls):
            private = {value for path, value in leaves(json.loads(case["body"])) if path.endswith(PRIVATE) and value}
            assert private <= {value for _, value in sent}
            returned += len(private)
    assert returned


@pytest.mark.parametrize("api", LLAMA)
def test_llama_cpps_tool_call_is_read_in_each_dialect(server, api, cases):
    (call,) = complete(server.model(api, (WIRE / "llama-cpp" / LLAMA[api]).read_text())).tool_calls
    assert (call.name, call.arguments) == ("lookup_order", {"order_id": "A-1042"})


def damaged(value, rng):
    if rng.random() < 0.06:
        return rng.choice([None, 7, "x", [], {}, [None], [{}], {"a": 1}, True])
    if isinstance(value, dict):
        return {name: damaged(item, rng) for name, item in value.items() if rng.random() > 0.03}
    return [damaged(item, rng) for item in value] if isinstance(value, list) else value


def test_a_damaged_reply_is_read_or_refused_and_never_crashes(api):
    rng = random.Random(3)
    whole, events = forms(api, "Hi", [("f", {})], secret="abcd")
    bodies = [json.dumps(damaged(whole, rng)) for _ in range(500)]
    bodies += [sse(*(damaged(event, rng) for event in events)) for _ in range(500)]
    outcomes = {decoded(api, [body.encode()], shown=False)[0].partition("(")[0] for body in bodies}
    assert {"ModelResponse", "protocol"} <= outcomes
