"""Amazon Bedrock on loopback, with dummy credentials. botocore's own client is the reference."""

import json
import os
import struct
import sys
import zlib
from base64 import b64decode
from datetime import datetime

import botocore.session
import pytest
from programs import ROOT
from providers.server import Recorder, Reply, complete

from retinue import Agent, ConfigError, File, Message, ModelError, ToolCall
from retinue.core.messages import ProviderTool, ToolSpec
from retinue.models import Bedrock
from retinue.tools import OpenAPI

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc"
DOCUMENTS = ROOT.parent / "shared" / "data" / "openapi"
TOKEN = "dummy/session+token=="
USAGE = {"inputTokens": 600, "outputTokens": 50, "totalTokens": 1050, "cacheReadInputTokens": 400}
TOOL = ToolSpec("weigh", "", {"type": "object", "properties": {"kg": {"type": "integer"}}})


@pytest.fixture(autouse=True)
def aws(monkeypatch, server, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    variables = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials"),
        "BOTO_CONFIG": str(tmp_path / "boto"),
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": server.url,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "AKIDDUMMY",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_SESSION_TOKEN": TOKEN,
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def frame(kind, payload, message_type="event"):
    fields = {":message-type": message_type, f":{message_type}-type": kind, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode()) for k, v in fields.items()
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(headers) + len(data) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
    return message + struct.pack(">I", zlib.crc32(message))


def frames(blocks, reason):
    yield frame("messageStart", {"role": "assistant"})
    for index, block in enumerate(blocks):
        ((kind, value),) = block.items()
        if kind in ("toolUse", "toolResult"):
            start = {name: item for name, item in value.items() if name not in ("input", "content")}
            yield frame("contentBlockStart", {"contentBlockIndex": index, "start": {kind: start}})
        if kind == "toolUse":
            deltas = [{kind: {"input": piece}} for piece in json.dumps(value["input"])]
        elif kind == "toolResult":
            deltas = [{kind: value["content"]}]
        elif kind == "reasoningContent":
            deltas = [{kind: {name: item}} for name, item in value.get("reasoningText", value).items()]
        elif kind == "citationsContent":
            deltas = [*value["content"], *({"citation": source} for source in value["citations"])]
        else:
            deltas = [{"text": piece} for piece in value]
        yield from (frame("contentBlockDelta", {"contentBlockIndex": index, "delta": delta}) for delta in deltas)
        yield frame("contentBlockStop", {"contentBlockIndex": index})
    yield frame("messageStop", {"stopReason": reason})
    yield frame("metadata", {"usage": USAGE, "metrics": {"latencyMs": 1}})


def says(*blocks, reason="end_turn"):
    data = b"".join(frames(blocks, reason))
    whole = {"output": {"message": {"role": "assistant", "content": blocks}}, "stopReason": reason, "usage": USAGE}
    return lambda seen: tuple(data[n : n + 97] for n in range(0, len(data), 97)) if seen.streams else whole


def with_bytes(value):
    if isinstance(value, dict):
        binary = {k for k in ("bytes", "redactedContent") if isinstance(value.get(k), str)}
        return {k: b64decode(v) if k in binary else with_bytes(v) for k, v in value.items()}
    return [with_bytes(item) for item in value] if isinstance(value, list) else value


def assert_botocore_agrees(server, name, region="us-east-1"):
    """botocore validates the last request's body and sends it again. Returns what it read of the reply."""
    ours = server.requests[-1]
    client = botocore.session.Session().create_client("bedrock-runtime", region_name=region)
    reply = (client.converse_stream if ours.streams else client.converse)(modelId=name, **with_bytes(ours.body))
    read = list(reply["stream"]) if ours.streams else reply
    client.close()
    theirs = server.requests.pop()
    assert (theirs.path, theirs.body) == (ours.path, ours.body)
    return read


@pytest.mark.parametrize(("name", "region"), [(CLAUDE, "us-east-1"), (ARN, "eu-west-1")])
def test_a_request_is_signed_as_botocores_client_signs_it(server, monkeypatch, name, region):
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: datetime(2030, 1, 2))
    server.replies = [says({"text": "Hi"})]
    complete(Bedrock(name))
    ours = server.requests[0]
    client = botocore.session.Session().create_client("bedrock-runtime", region_name=region)
    client.meta.events.register("before-sign", lambda request, **_: setattr(request, "data", ours.raw))
    client.converse(modelId=name, **ours.body)
    client.close()
    theirs = server.requests[1]
    assert (ours.path, ours.headers["Authorization"]) == (theirs.path, theirs.headers["Authorization"])
    assert ours.headers["X-Amz-Security-Token"] == TOKEN


def test_an_agent_calls_a_tool_and_claudes_thinking_goes_back(server, stream):
    def weigh(kg: int) -> str:
        """Weigh it."""
        return f"{kg} kg"

    blocks = [
        {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "c2ln"}}},
        {"reasoningContent": {"redactedContent": "c2VjcmV0"}},
        {"toolUse": {"toolUseId": "t1", "name": "weigh", "input": {"kg": 3}}},
    ]
    server.replies = [says(*blocks, reason="tool_use"), says({"text": "Héavy."})]
    agent = Agent(name="a", instructions="Be brief.", tools=[weigh], model=Bedrock(CLAUDE, reasoning="low"))
    result = agent.run("go", stream=stream)
    if stream:
        assert "".join(e.text for e in result if e.type == "text_delta") == "Héavy."
        result = result.result
    assert (result.output, result.usage.input_tokens, result.usage.cached_tokens) == ("Héavy.", 2000, 800)
    assert result.usage.cost > 0 and server.body["messages"][1]["content"] == blocks
    assert server.body["messages"][2]["content"][0] == {
        "toolResult": {"toolUseId": "t1", "content": [{"text": "3 kg"}]}
    }
    assert server.body["additionalModelRequestFields"] == {"thinking": {"type": "enabled", "budget_tokens": 2048}}
    read = assert_botocore_agrees(server, CLAUDE)
    blocks = (
        [e["contentBlockDelta"]["delta"] for e in read if "contentBlockDelta" in e]
        if stream
        else read["output"]["message"]["content"]
    )
    assert "".join(block["text"] for block in blocks) == "Héavy."


PDF, PNG = File(media_type="application/pdf", data=b"%PDF", name="a.b.pdf"), File(media_type="image/png", data=b"png")
HISTORY = [
    Message("assistant", "Hello."),
    Message("user", files=(PDF, PDF, PNG, File(media_type="image/png", url="https://example.com/a.png"))),
    Message("assistant", " ", tool_calls=(ToolCall("weigh", {"kg": 1}, "functions.weigh/0"),)),
    Message("tool", "", call_id="functions.weigh/0", tool="weigh", is_error=True, files=(PDF,)),
]
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}


@pytest.mark.parametrize("name", [CLAUDE, "meta.llama3-70b-instruct-v1:0"])
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"tools": (TOOL,), "tool_choice": "none"},
        {"tools": (TOOL,), "tool_choice": "weigh", "output_schema": SCHEMA},
    ],
)
def test_an_awkward_history_makes_a_valid_request(server, name, fields):
    server.replies = [says({"text": "Hi"})]
    extra = {"guardrailConfig": {"guardrailIdentifier": "g", "guardrailVersion": "1"}}
    complete(Bedrock(name, temperature=0, stop="END", extra_body=extra), HISTORY, **fields)
    assert_botocore_agrees(server, name)
    raw, turns = server.requests[-1].raw, server.body["messages"]
    assert [turn["role"] for turn in turns] == ["user", "assistant"] * 2 + ["user"]
    assert (b"toolUse" in raw) == ("toolConfig" in server.body) == (fields.get("tool_choice") == "weigh")
    assert all(b'"name":"%d a b pdf"' % n in raw for n in (1, 2, 3))
    assert (b"cachePoint" in raw) == (name == CLAUDE)


def test_novas_own_search_gives_citations_and_goes_back(server, stream):
    work = [
        {"toolUse": {"toolUseId": "s1", "name": "nova_grounding", "input": {"q": "tide"}, "type": "server_tool_use"}},
        {"toolResult": {"toolUseId": "s1", "status": "success", "content": [{"text": "[HIDDEN]"}]}},
    ]
    cited = {"content": [{"text": "noon"}], "citations": [{"location": {"web": {"url": "https://example.com"}}}]}
    server.replies = [says(*work, {"text": "At "}, {"citationsContent": cited})]
    model, search = Bedrock(name := "us.amazon.nova-2-lite-v1:0"), (ProviderTool("web_search"),)
    response = complete(model, provider_tools=search, deltas=Recorder() if stream else None)
    (citation,) = response.citations
    assert (response.text[citation.start : citation.end], citation.url) == ("noon", "https://example.com")
    complete(model, [Message("assistant", response.text, reasoning=tuple(response.reasoning))], provider_tools=search)
    assert not response.tool_calls and server.body["messages"][1]["content"][:2] == work
    assert_botocore_agrees(server, name)


STARTED = b"".join(list(frames([{"text": "Hi"}], "end_turn"))[:3])


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ((STARTED, frame("throttlingException", {"message": "Slow."}, "exception")), "rate_limit"),
        ((frame("validationException", {"message": "Input is too long."}, "exception"),), "context_window"),
        ((STARTED, frame("modelStreamErrorException", {"message": "Oops."}, "exception")), "server"),
        ((STARTED,), "connection"),
        ((STARTED.replace(b'"H"', b'"J"'),), "connection"),
        ("<html>This is a proxy's page.</html>", "connection"),
        (says({"text": "Hi"}, reason="malformed_tool_use"), "protocol"),
        (Reply({"Message": f"The signature over {TOKEN} does not match."}, 403), "authentication"),
    ],
)
def test_a_failure_has_its_kind_and_shows_no_credentials(server, reply, kind):
    server.replies = [reply]
    with pytest.raises(ModelError) as caught:
        complete(Bedrock(CLAUDE, retries=0), deltas=Recorder())
    assert caught.value.kind == kind and TOKEN not in str(caught.value)


def test_a_profiles_expiring_credentials_are_refreshed_and_shared(server, tmp_path, monkeypatch):
    (tmp_path / "login.py").write_text(f"""
import datetime, json, pathlib
log = pathlib.Path({str(tmp_path / "log")!r})
log.write_text(calls := (log.read_text() if log.exists() else "") + "x")
ends = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=1 if len(calls) < 3 else 60)
print(json.dumps({{"Version": 1, "AccessKeyId": calls, "SecretAccessKey": "s", "Expiration": ends.isoformat()}}))
""")
    profile = f"[profile team]\nregion = ap-south-1\ncredential_process = {sys.executable} -S {tmp_path / 'login.py'}\n"
    (tmp_path / "config").write_text(profile)
    monkeypatch.delenv("AWS_REGION")
    server.replies = [says({"text": "Hi"})]
    for _ in range(3):
        complete(Bedrock(CLAUDE, profile="team"))
    scopes = [seen.headers["Authorization"].partition("=")[2].split("/")[:3:2] for seen in server.requests]
    assert scopes == [["xx", "ap-south-1"], ["xxx", "ap-south-1"], ["xxx", "ap-south-1"]]


def test_an_api_key_takes_the_place_of_a_signature(server, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "dummy-key")
    server.replies = [says({"text": "Hi"})]
    assert Agent(name="a", model=f"bedrock:{CLAUDE}").run("go").output == "Hi"
    assert server.requests[0].headers["Authorization"] == "Bearer dummy-key"


def test_what_is_missing_is_named(server, monkeypatch):
    for name in "AWS_ACCESS_KEY_ID", "AWS_REGION":
        monkeypatch.delenv(name)
    with pytest.raises(ConfigError, match="Set AWS_REGION"):
        Bedrock(CLAUDE).check()
    with pytest.raises(ConfigError, match="absent"):
        Bedrock(CLAUDE, profile="absent").check()
    with pytest.raises(ModelError, match="no AWS credentials"):
        complete(Bedrock(CLAUDE, region="us-east-1"))
    assert not server.requests


@pytest.mark.slow
@pytest.mark.skipif(not DOCUMENTS.exists(), reason="needs the public documents")
@pytest.mark.parametrize(("file", "count"), [("petstore.yaml", 19), ("openai.json.gz", 288)])
def test_the_tools_of_a_public_openapi_document_make_a_valid_request(server, file, count):
    server.replies = [says({"text": "Hi"})]
    Agent(name="a", model=Bedrock(CLAUDE), tools=[OpenAPI(DOCUMENTS / file, base_url=server.url)]).run("go")
    assert sum("toolSpec" in tool for tool in server.body["toolConfig"]["tools"]) == count
    assert_botocore_agrees(server, CLAUDE)
