import os
import subprocess
import sys

import pytest
from programs import missing
from providers.server import Reply, Server
from retrieval.support import Topics, ids, obedient

from retinue import Agent, ConfigError, LimitError, Limits, ModelError, Runner
from retinue.models import Price
from retinue.testing import call
from retinue.tools import Embedder, Knowledge, Memory, ToolSearch


@pytest.fixture
def server():
    with Server() as server:
        yield server


def openai(request):
    texts = request.body["input"]
    rows = [{"object": "embedding", "index": at, "embedding": row} for at, row in enumerate(Topics()(texts))]
    return {"object": "list", "model": "m", "data": rows[::-1], "usage": {"prompt_tokens": 100, "total_tokens": 100}}


def gemini(request):
    texts = [item["content"]["parts"][0]["text"] for item in request.body["requests"]]
    return {"embeddings": [{"values": row} for row in Topics()(texts)]}


def test_an_openai_compatible_server_embeds_in_batches_and_is_retried(server):
    server.replies += [Reply({"error": {"message": "slow down"}}, 429, {"retry-after": "0"}), openai]
    embedder = Embedder("openai:m", base_url=f"{server.url}/v1", api_key="dummy", extra_body={"dimensions": 4})
    knowledge = Knowledge(embedder=embedder)
    knowledge.add("".join(f"# {n}\nA {'dog' if n == 77 else 'car'}.\n" for n in range(100)), id="a")
    assert [hit.section for hit in knowledge.search("puppy")] == ["77"]
    last = server.requests[-1]
    assert (last.path, last.body) == ("/v1/embeddings", {"model": "m", "input": ["puppy"], "dimensions": 4})
    assert max(len(request.body["input"]) for request in server.requests) == 64


@pytest.mark.parametrize("option", ["temperature", "max_tokens", "dimensions"])
def test_an_option_that_an_embedder_would_ignore_is_refused(option):
    with pytest.raises(ConfigError, match=f"Embedder has no option '{option}'.*extra_body"):
        Embedder("openai:m", **{option: 1})


def test_gemini_is_sent_what_its_own_sdk_sends(server, monkeypatch):
    from google import genai

    server.replies.append(gemini)
    monkeypatch.setenv("GEMINI_BASE_URL", server.url)
    monkeypatch.setenv("GEMINI_API_KEY", "dummy")
    knowledge = Knowledge(embedder="gemini:gemini-embedding-001")
    knowledge.add("A dog.", id="dog")
    assert ids(knowledge.search("puppy")) == ["dog"]
    options = {"base_url": server.url, "api_version": "v1beta"}
    with genai.Client(api_key="dummy", vertexai=False, http_options=options) as sdk:
        sdk.models.embed_content(
            model="gemini-embedding-001", contents="puppy", config={"task_type": "RETRIEVAL_QUERY"}
        )
    document, ours, theirs = server.requests[-3:]
    theirs.body["requests"][0]["content"].pop("role", None)
    assert (ours.path, ours.body, ours.headers["x-goog-api-key"]) == (theirs.path, theirs.body, "dummy")
    assert document.body["requests"][0]["taskType"] == "RETRIEVAL_DOCUMENT"


@pytest.mark.parametrize("reply", [Reply({"error": {"message": "bad key sk-very-secret"}}, 401), {"data": "no"}, "<p>"])
def test_a_refusal_or_nonsense_is_a_model_error_without_the_key(server, reply):
    server.replies.append(reply)
    embedder = Embedder("openai:m", base_url=server.url, api_key="sk-very-secret", retries=0)
    with pytest.raises(ModelError) as raised:
        Knowledge(embedder=embedder).add("A dog.", id="dog")
    assert "sk-very-secret" not in str(raised.value)


@pytest.mark.parametrize("name", ["search_knowledge", "search_tools", "remember", "auto_recall"])
def test_an_embedders_calls_count_in_the_usage_of_a_run(server, name, tmp_path):
    server.replies.append(openai)
    embedder = Embedder("openai:m", base_url=server.url, api_key="dummy", price=Price(input=1, output=0))
    (tmp_path / "a.md").write_text("A dog.")
    memory = Memory(embedder=embedder, auto_recall=name == "auto_recall")
    tools = [Knowledge(tmp_path / "a.md", embedder=embedder), ToolSearch([walk], embedder=embedder), memory]
    asked = call(name, query="puppy") if name.startswith("search") else call("remember", text="Has a dog.")
    with Runner(Agent(name="a", tools=tools, model=obedient(go=asked)), db=tmp_path / "runs.db") as runner:
        results = [runner.run("go", user_id="ada") for _ in range(2)]
        calls = len(server.requests)
        for usages in ([r.usage for r in results], [runner.get(r.run_id).usage for r in results], [runner.usage()]):
            assert sum(usage.input_tokens for usage in usages) == 4 * 10 + 100 * calls
            assert sum(usage.model_calls for usage in usages) == 4 + calls
        with pytest.raises(LimitError, match="tokens"):
            runner.run("go", user_id="ada", limits=Limits(tokens=100))


def walk() -> str:
    """Walk a dog."""
    return "walked"


def test_an_async_function_may_embed():
    async def embed(texts):
        return Topics()(texts)

    knowledge = Knowledge(embedder=embed)
    knowledge.add("A dog.", id="dog")
    assert ids(knowledge.search("puppy")) == ["dog"]


def test_the_embedded_embedder_matches_meaning():
    program = (
        "from retinue.tools import Knowledge; k = Knowledge(embedder='local');"
        "k.add('Our refund policy lasts thirty days.', id='refunds'); k.add('We open at nine. ' * 400, id='hours');"
        "print(k.search('can I get my money back?')[0].id, k.search('business times')[0].id)"
    )
    # The model is kept in the user's own cache, which other tests are kept away from.
    env = {name: value for name, value in os.environ.items() if name != "XDG_CACHE_HOME"}
    env["HF_HUB_DISABLE_TELEMETRY"] = "1"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=env)
    if "Cannot load the embedder" in done.stderr:
        missing("the embedding model could not be downloaded")
    assert done.stdout == "refunds hours\n", done.stderr


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(ConfigError, match="Cannot load the embedder"):
        Knowledge(embedder=f"local:{tmp_path}").add("A dog.", id="dog")
