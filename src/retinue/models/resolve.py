"""Turns "provider:model" into a model."""

from retinue.core.errors import ConfigError, suggestion
from retinue.models.apis import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from retinue.models.base import Model
from retinue.models.hosted import HostedModel

_CHAT_PROVIDERS = "azure", "deepseek", "groq", "mistral", "ollama", "openrouter", "vllm"
_PREFIXES: dict[str, tuple[type[HostedModel], str]] = {
    "openai": (OpenAIResponses, "openai"),
    "openai-chat": (OpenAIChat, "openai"),
    "anthropic": (Anthropic, "anthropic"),
    "gemini": (Gemini, "gemini"),
    "google": (Gemini, "gemini"),
    **{provider: (OpenAIChat, provider) for provider in _CHAT_PROVIDERS},
}
_FAMILIES = {"gpt": "openai", "claude": "anthropic", "gemini": "gemini", "deepseek": "deepseek", "mistral": "mistral"}


def resolve_model(text: str) -> Model:
    prefix, colon, name = (part.strip() for part in text.partition(":"))
    if prefix == "local":
        from retinue.models.local import Local

        return Local(path=name or None)
    if prefix == "bedrock" and name:
        from retinue.models.clouds.bedrock import Bedrock

        return Bedrock(name)
    if prefix == "vertex" and name:
        from retinue.models.clouds.vertex import Vertex

        return Vertex(name)
    if prefix in _PREFIXES and name:
        kind, provider = _PREFIXES[prefix]
        return kind(name, provider=provider)
    known = [*_PREFIXES, "bedrock", "vertex", "local"]
    if colon and prefix not in known:
        hint = suggestion(prefix, known)
        raise ConfigError(f"The model {text!r} names the unknown provider {prefix!r}.{hint}")
    family = None if prefix in _PREFIXES else _FAMILIES.get(prefix.partition("-")[0])
    example = f"{family}:{prefix}" if family else "anthropic:claude-sonnet-4-5"
    raise ConfigError(f"The model {text!r} must be 'local' or 'provider:model', such as {example!r}.")
