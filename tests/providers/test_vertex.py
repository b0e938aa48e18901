"""Google Vertex AI on loopback, with dummy credentials and a token server. The makers' SDKs are the reference."""

import asyncio
import json
import os
import threading

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.oauth2.credentials import Credentials
from providers.dialects import says
from providers.rules import assert_valid
from providers.server import Recorder, Reply, complete, request

from retinue import Agent, ConfigError, ModelError
from retinue.models import Vertex, get_reply

CLAUDE, GEMINI = "claude-sonnet-4-5@20250929", "gemini-2.5-pro"


@pytest.fixture(scope="module")
def private_key():
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


@pytest.fixture(autouse=True)
def tokens(monkeypatch, server, other, tmp_path, private_key):
    """The token server of a service account, which is the application's default."""
    for name in [name for name in os.environ if name.startswith(("GOOGLE_", "CLOUD_ML", "ANTHROPIC_", "GCLOUD_"))]:
        monkeypatch.delenv(name)
    account = {"type": "service_account", "project_id": "own", "client_email": "a@example.com", "token_uri": other.url}
    (tmp_path / "account.json").write_text(json.dumps({**account, "private_key": private_key}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    monkeypatch.setenv("GOOGLE_VERTEX_BASE_URL", server.url)
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    other.replies = [lambda _: {"access_token": f"token-{len(other.requests)}", "expires_in": 3600}]
    return other


@pytest.mark.parametrize(("name", "api"), [(CLAUDE, "anthropic"), (GEMINI, "gemini")])
def test_a_string_signs_in_and_an_agent_uses_a_tool(server, tokens, name, api):
    def weigh() -> str:
        """Weigh it."""
        return "3 kg"

    server.replies = [says(api, calls=[("weigh", {})], secret="c2ln"), says(api, "Heavy.")]
    result = Agent(name="a", tools=[weigh], model=f"vertex:{name}").run("go")
    assert result.output == "Heavy." and result.usage.cost > 0 and b"c2ln" in server.requests[1].raw
    assert [seen.headers["Authorization"] for seen in server.requests] == ["Bearer token-1"] * 2
    assert "/projects/own/locations/global/" in server.requests[0].path
    body = dict(server.body)
    if body.pop("anthropic_version", None):
        body["model"] = name
    assert_valid(api, body)


def test_claude_is_called_as_anthropics_sdk_calls_it(server, stream):
    from anthropic import AnthropicVertex

    server.replies = [says("anthropic", "Hi")]
    assert (
        complete(Vertex(CLAUDE, project="p", location="us-east5"), deltas=Recorder() if stream else None).text == "Hi"
    )
    with AnthropicVertex(project_id="p", region="us-east5", access_token="t", base_url=f"{server.url}/v1") as client:
        fields = {name: value for name, value in server.body.items() if name != "anthropic_version"}
        client.messages.with_raw_response.create(model=CLAUDE, **fields).close()
    ours, theirs = server.requests
    # The SDK has moved on to a later version of the API than the one that Retinue speaks.
    assert (ours.path, ours.body) == (theirs.path, {**theirs.body, "anthropic_version": "vertex-2023-10-16"})


def test_gemini_is_called_as_googles_sdk_calls_it(server, stream):
    from google import genai

    server.replies = [says("gemini", "Hi")]
    assert complete(Vertex(GEMINI, project="p", location="eu"), deltas=Recorder() if stream else None).text == "Hi"
    options = {"project": "p", "location": "eu", "http_options": {"base_url": server.url}}
    with genai.Client(vertexai=True, credentials=Credentials("t"), **options) as client:
        list(
            (client.models.generate_content_stream if stream else client.models.generate_content)(
                model=GEMINI, contents="go"
            )
        )
    ours, theirs = server.requests
    assert (ours.path, ours.body["contents"]) == (theirs.path, theirs.body["contents"])


def test_a_token_is_fetched_once_for_many_models_while_the_loop_runs_on(server, tokens):
    asked, seen_by_loop = threading.Event(), threading.Event()
    tokens.replies = [(asked.set, seen_by_loop.wait, {"access_token": "slow", "expires_in": 3600})]
    server.replies = [says("gemini", "Hi")]

    async def main():
        calls = asyncio.gather(*(get_reply(Vertex(GEMINI), request()) for _ in range(3)))
        await asyncio.to_thread(asked.wait)
        seen_by_loop.set()
        return await calls

    assert [reply.text for reply in asyncio.run(main())] == ["Hi"] * 3 and len(tokens.requests) == 1


def test_a_users_expiring_token_is_refreshed_and_their_quota_project_is_sent(server, tokens):
    tokens.replies = [{"access_token": "short", "expires_in": 5}, {"access_token": "long", "expires_in": 3600}]
    server.replies = [says("gemini", "Hi")]
    user = Credentials(None, "dummy", token_uri=tokens.url, client_id="c", client_secret="s", quota_project_id="q")
    for _ in range(3):
        complete(Vertex(GEMINI, project="p", credentials=user))
    assert [seen.headers["Authorization"].split()[1] for seen in server.requests] == ["short", "long", "long"]
    assert server.requests[0].headers["x-goog-user-project"] == "q"


def test_a_failed_sign_in_says_what_to_do_and_an_echoed_token_is_hidden(server, tokens):
    tokens.replies = [Reply({"error": "invalid_grant"}, 400), {"access_token": "ya29.dummy-token", "expires_in": 3600}]
    with pytest.raises(ModelError, match=r"invalid_grant.*gcloud auth") as caught:
        complete(Vertex(GEMINI))
    assert caught.value.kind == "authentication" and not server.requests
    server.replies = [Reply("Bad ya29.dummy-token", 401)]
    with pytest.raises(ModelError, match=r"Bad \[hidden\]"):
        complete(Vertex(GEMINI))


def test_a_wrong_place_is_named():
    with pytest.raises(ConfigError, match="not a location"):
        Vertex(GEMINI, location="example.com/").check()
    with pytest.raises(ConfigError, match="needs a project"):
        complete(Vertex(GEMINI, api_key="token"))
    with pytest.raises(ConfigError, match="not a path"):
        Vertex(GEMINI, credentials="key.json")
