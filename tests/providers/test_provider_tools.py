"""Web search and code execution at the provider, and the citations that come back."""

import pytest
from providers.dialects import SEARCH, claude, gemini, says, text_block
from providers.rules import assert_valid
from providers.server import sse

import retinue
from retinue import Agent, ConfigError, ModelResponse, RunError, Runner, Team
from retinue.models import Citation
from retinue.testing import ScriptedModel, call
from retinue.tools import CodeExecution, WebSearch

URL, ANSWER = "https://example.com/tides", "Café: at noon."
NOTE = {"url": URL, "title": "Tides", "start_index": 6, "end_index": 14}

PAGE = {"type": "web_search_result", "url": URL, "title": "Tides", "encrypted_content": "abc"}
SOURCE = {
    "type": "web_search_result_location",
    "url": URL,
    "title": "Tides",
    "cited_text": "12",
    "encrypted_index": "d",
}
BLOCKS = [
    SEARCH,
    {"type": "web_search_tool_result", "tool_use_id": SEARCH["id"], "content": [PAGE]},
    text_block("Café: "),
    text_block("at noon.", citations=[SOURCE]),
]
PART = {"type": "output_text", "text": ANSWER, "annotations": [{"type": "url_citation", **NOTE}]}
ITEMS = [
    {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"type": "search", "query": "tides"}},
    {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [PART]},
]
GROUNDING = {
    "groundingChunks": [{"web": {"uri": URL, "title": "Tides"}}],
    "groundingSupports": [{"segment": {"startIndex": 7, "endIndex": 15}, "groundingChunkIndices": [0]}],  # in bytes
}


def responses(seen):
    whole = {"status": "completed", "output": ITEMS}
    return sse({"type": "response.completed", "response": whole}) if seen.streams else whole


def chat(seen):
    message = {"content": ANSWER, "annotations": [{"type": "url_citation", "url_citation": NOTE}]}
    body = {"choices": [{"delta" if seen.streams else "message": message, "finish_reason": "stop"}]}
    return sse(body) if seen.streams else body


REPLIES = {
    "anthropic": claude(BLOCKS),
    "gemini": gemini(ANSWER, "STOP", groundingMetadata=GROUNDING),
    "openai-responses": responses,
    "openai-chat": chat,
}


def test_a_search_is_asked_for_and_its_citations_reach_the_stream_the_result_and_the_store(
    server, api, stream, tmp_path
):
    agent = Agent(name="a", tools=[WebSearch()], model=server.model(api, REPLIES[api]))
    with Runner(agent, db=tmp_path / "runs.db") as runner:
        result = runner.run("When?", session_id="s", stream=stream)
        if stream:
            (reply,) = [event.response for event in result if event.type == "model_call_completed"]
            result = result.result
            assert list(reply.citations) == result.citations
    (citation,) = result.citations
    assert (citation.url, citation.title, result.output[citation.start : citation.end]) == (URL, "Tides", "at noon.")
    assert b"earch" in server.requests[0].raw and result.usage.tool_calls == 0
    with Runner(agent, db=tmp_path / "runs.db") as runner:
        assert runner.get(result.run_id).to_dict()["citations"][0]["url"] == URL
        runner.run("Sure?", session_id="s")
    assert_valid(api, server.body)
    if api == "anthropic":
        assert server.body["messages"][1]["content"] == BLOCKS
    if api == "openai-responses":
        assert server.body["input"][1:3] == ITEMS


@pytest.mark.parametrize("api", ["anthropic", "gemini", "openai-responses"])
def test_both_tools_go_beside_an_agents_own_in_the_official_form(server, api):
    def weigh() -> str:
        """Weigh it."""

    search = WebSearch() if api == "gemini" else WebSearch(allowed_domains=["example.com"])
    Agent(name="a", tools=[weigh, search, CodeExecution()], model=server.model(api, says(api, "Hi"))).run("go")
    assert_valid(api, server.body)
    assert len(server.body["tools"]) == 3 and (b"example.com" in server.requests[0].raw) == (api != "gemini")


def test_geminis_code_and_its_result_go_back(server):
    parts = [
        {"executableCode": {"language": "PYTHON", "code": "print(2)"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "2"}},
        {"text": "Two."},
    ]
    model = server.model("gemini", {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]})
    with Runner(Agent(name="a", tools=[CodeExecution()], model=model)) as runner:
        assert [runner.run("go", session_id="s").output for _ in range(2)] == ["Two."] * 2
    assert server.body["contents"][1]["parts"] == parts


@pytest.mark.parametrize(
    ("api", "tool", "lacked"),
    [
        ("openai-chat", CodeExecution(), "code_execution"),
        ("gemini", WebSearch(allowed_domains="a.org"), "allowed_domains"),
    ],
)
def test_what_a_model_lacks_is_an_error_and_nothing_is_sent(server, api, tool, lacked):
    with pytest.raises(RunError, match=f"has no {lacked}"):
        Agent(name="a", tools=[tool], model=server.model(api, says(api, "Hi"))).run("go")
    assert not server.requests


@pytest.mark.parametrize("domains", [[], ["https://example.com"], 3])
def test_wrong_domains_never_come_to_mean_every_site(domains):
    with pytest.raises(ConfigError, match="allowed_domains"):
        WebSearch(allowed_domains=domains)


def test_a_delegates_sources_reach_the_result_and_a_leaders_tool_stays_its_own():
    cited = ModelResponse(text=ANSWER, citations=(Citation(url=URL, start=6, end=14),) * 2)
    inner, outer = ScriptedModel(cited), ScriptedModel(call("ask_finder", task="When?"), "Noon.")
    finder = Agent(name="finder", tools=[WebSearch()], model=inner)
    result = Team(name="lead", members=[finder], tools=[CodeExecution()], model=outer).run("go")
    assert result.citations == [Citation(url=URL)]
    asked = [[tool.name for tool in model.requests[0].provider_tools] for model in (inner, outer)]
    assert asked == [["web_search"], ["code_execution"]]


@pytest.mark.parametrize(
    ("lines", "asked"),
    [
        ("tools: web_search, code_execution", [("web_search", ()), ("code_execution", ())]),
        ("tools:\n  - web_search: {allowed_domains: [a.org, b.org]}", [("web_search", ("a.org", "b.org"))]),
        ("tools: web_search\ndisallowedTools: WebSearch", []),
        ("tools: WebSearch", []),
    ],
)
def test_an_agent_file_names_them(tmp_path, lines, asked):
    (tmp_path / "a.md").write_text(f"---\n{lines}\n---\nHelp.\n")
    retinue.load(tmp_path / "a.md").run("go", model=(model := ScriptedModel("Hi")))
    assert [(tool.name, tool.allowed_domains) for tool in model.requests[0].provider_tools] == asked
