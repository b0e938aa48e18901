"""The model classes, one for each API. A codec is imported when a model first needs it."""

from retinue.models.codecs.base import Codec
from retinue.models.hosted import HostedModel


class OpenAIChat(HostedModel):
    """A model behind the Chat Completions API, which OpenAI and most other providers serve."""

    _usual_provider = "openai"

    def _codec_class(self) -> type[Codec]:
        from retinue.models.codecs.chat import ChatCodec

        return ChatCodec


class OpenAIResponses(HostedModel):
    """A model behind OpenAI's Responses API. Nothing is stored at the provider."""

    _usual_provider = "openai"

    def _codec_class(self) -> type[Codec]:
        from retinue.models.codecs.responses import ResponsesCodec

        return ResponsesCodec


class Anthropic(HostedModel):
    """A model behind Anthropic's Messages API."""

    _usual_provider = "anthropic"

    def _codec_class(self) -> type[Codec]:
        from retinue.models.codecs.anthropic import AnthropicCodec

        return AnthropicCodec


class Gemini(HostedModel):
    """A model behind Google's Gemini API."""

    _usual_provider = "gemini"

    def _codec_class(self) -> type[Codec]:
        from retinue.models.codecs.gemini import GeminiCodec

        return GeminiCodec
