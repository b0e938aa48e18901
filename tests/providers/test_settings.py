"""Model strings, variables and options."""

import pytest
from providers.dialects import says

from retinue import Agent, ConfigError
from retinue.models import Anthropic, Fallback, Gemini, OpenAIChat, OpenAIResponses

BEARER = "Authorization", "Bearer k"


@pytest.mark.parametrize(
    ("text", "api", "url_variable", "key_variable", "path", "header"),
    [
        ("openai:m", "openai-responses", "OPENAI_BASE_URL", "OPENAI_API_KEY", "/responses", BEARER),
        ("openai-chat:m", "openai-chat", "OPENAI_BASE_URL", "OPENAI_API_KEY", "/chat/completions", BEARER),
        ("anthropic:m", "anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "/v1/messages", ("x-api-key", "k")),
        ("gemini:m", "gemini", "GEMINI_BASE_URL", "GOOGLE_API_KEY", "/v1beta/models/m:", ("x-goog-api-key", "k")),
        (
            "azure:m",
            "openai-chat",
            "AZURE_OPENAI_ENDPOINT",
            "AZURE_OPENAI_API_KEY",
            "/openai/v1/chat",
            ("api-key", "k"),
        ),
        ("ollama:m:8b", "openai-chat", "OLLAMA_HOST", "OLLAMA_API_KEY", "/v1/chat", BEARER),
        ("vllm:org/m", "openai-chat", "VLLM_BASE_URL", "VLLM_API_KEY", "/v1/chat", BEARER),
        ("openrouter:org/m", "openai-chat", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY", "/api/v1/chat", BEARER),
        ("groq:m", "openai-chat", "GROQ_BASE_URL", "GROQ_API_KEY", "/openai/v1/chat", BEARER),
        ("deepseek:m", "openai-chat", "DEEPSEEK_BASE_URL", "DEEPSEEK_API_KEY", "/chat", BEARER),
        ("mistral:m", "openai-chat", "MISTRAL_BASE_URL", "MISTRAL_API_KEY", "/v1/chat", BEARER),
    ],
)
def test_a_string_finds_its_provider(server, monkeypatch, text, api, url_variable, key_variable, path, header):
    agent = Agent(name="a", model=text)
    monkeypatch.setenv(url_variable, server.url.removeprefix("http://" if url_variable == "OLLAMA_HOST" else ""))
    monkeypatch.setenv(key_variable, "k\n")
    server.replies = [says(api, "Hello")]
    assert agent.run("go").output == "Hello"
    (seen,) = server.requests
    assert seen.path.startswith(path) and seen.headers[header[0]] == header[1]
    assert seen.body.get("model", "m") == text.partition(":")[2]


def test_a_server_of_ones_own_needs_no_key_and_keeps_its_query(server):
    model = server.model("openai-chat", says("openai-chat", "Hi"), api_key=None, base_url=f"{server.url}/x/?version=1")
    assert Agent(name="a", model=model).run("go").output == "Hi"
    assert server.requests[0].path == "/x/chat/completions?version=1"
    assert "Authorization" not in server.requests[0].headers


def test_openais_key_is_not_sent_to_another_provider(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai")
    model = server.model("openai-chat", says("openai-chat", "Hi"), api_key=None, provider="ollama")
    Agent(name="a", model=model).run("go")
    assert "Authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: OpenAIResponses("m"), "Set OPENAI_API_KEY"),
        (lambda: OpenAIChat("m", base_url="https://api.groq.com/openai/v1"), "Set GROQ_API_KEY"),
        (lambda: Fallback("ollama:m", "anthropic:m"), "Set ANTHROPIC_API_KEY"),
        (lambda: Fallback("ollama:m", "azure:m"), "Set AZURE_OPENAI_ENDPOINT"),
        (lambda: Fallback("ollama:m", "antropic:m"), "Did you mean 'anthropic'"),
        (lambda: Fallback("ollama:m", "gpt-4o"), "'openai:gpt-4o'"),
        (lambda: Fallback("ollama:m", "openai:"), "'provider:model'"),
        (lambda: Fallback("ollama:m"), "two or more"),
        (lambda: OpenAIChat(""), "name"),
        (lambda: OpenAIChat("m", base_url="localhost:8000"), "starts with http"),
        (lambda: OpenAIChat("m", api_key="a\nb"), "one line of ASCII"),
        (lambda: OpenAIChat("m", temprature=1), "Did you mean 'temperature'"),
        (lambda: OpenAIChat("m", retries=-1), "retries must be"),
        (lambda: OpenAIChat("m", timeout=0), "timeout must be"),
        (lambda: OpenAIChat("m", reasoning="lots"), "low, medium"),
        (lambda: OpenAIChat("m", reasoning=2000), "an effort"),
        (lambda: OpenAIChat("m", extra_body={"a": object()}), "JSON values"),
        (lambda: OpenAIResponses("m", stop="x"), "has no stop"),
        (lambda: Anthropic("m", reasoning=2000, max_tokens=1500), "less than max_tokens"),
        (lambda: Gemini("m", max_concurrency=0), "max_concurrency must be"),
    ],
)
def test_a_wrong_model_says_how_to_mend_it_before_any_call(make, message):
    with pytest.raises(ConfigError, match=message):
        make().check()
