"""The providers known by name: where they are, where their keys are, and how they depart from the API they speak."""

from typing import Literal

from msgspec import Struct


class Host(Struct, frozen=True, kw_only=True):
    url: str = ""
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    # When a reply can be held to a schema. "alone": only with no tools on offer. "json": to JSON, but to no schema.
    schemas: Literal["always", "alone", "json"] = "always"
    alternates: bool = False  # two messages in a row may not have the same role


HOSTS = {
    "openai": Host(
        url="https://api.openai.com/v1", url_variables=("OPENAI_BASE_URL",), key_variables=("OPENAI_API_KEY",)
    ),
    "anthropic": Host(
        url="https://api.anthropic.com", url_variables=("ANTHROPIC_BASE_URL",), key_variables=("ANTHROPIC_API_KEY",)
    ),
    "gemini": Host(
        url="https://generativelanguage.googleapis.com",
        url_variables=("GEMINI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"),
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
    "azure": Host(url_variables=("AZURE_OPENAI_ENDPOINT",), key_variables=("AZURE_OPENAI_API_KEY",)),
    "ollama": Host(
        url="http://localhost:11434/v1",
        url_variables=("OLLAMA_BASE_URL", "OLLAMA_HOST"),
        key_variables=("OLLAMA_API_KEY",),
        schemas="alone",
    ),
    "vllm": Host(
        url="http://localhost:8000/v1",
        url_variables=("VLLM_BASE_URL",),
        key_variables=("VLLM_API_KEY",),
        schemas="alone",
        alternates=True,
    ),
    "openrouter": Host(
        url="https://openrouter.ai/api/v1",
        url_variables=("OPENROUTER_BASE_URL",),
        key_variables=("OPENROUTER_API_KEY",),
    ),
    "groq": Host(
        url="https://api.groq.com/openai/v1",
        url_variables=("GROQ_BASE_URL",),
        key_variables=("GROQ_API_KEY",),
        schemas="alone",
    ),
    "deepseek": Host(
        url="https://api.deepseek.com",
        url_variables=("DEEPSEEK_BASE_URL",),
        key_variables=("DEEPSEEK_API_KEY",),
        schemas="json",
        alternates=True,
    ),
    "mistral": Host(
        url="https://api.mistral.ai/v1",
        url_variables=("MISTRAL_BASE_URL",),
        key_variables=("MISTRAL_API_KEY",),
        schemas="alone",
        alternates=True,
    ),
    "bedrock": Host(
        url_variables=("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"),
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
    ),
    "vertex": Host(url_variables=("GOOGLE_VERTEX_BASE_URL",)),
    "local": Host(schemas="alone"),
}
UNLISTED = Host()
