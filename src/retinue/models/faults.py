"""What went wrong with a call, whether to try again, and what the user can do about it."""

import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from retinue.core.errors import ModelError, ModelErrorKind
from retinue.core.jsonio import as_text, loads

_LONGEST_DETAIL = 1000
_ADVICE: dict[ModelErrorKind, str] = {
    "authentication": "Check the API key, and that it may use this model.",
    "bad_request": "Check the model's name and options. extra_body={'name': None} leaves a field out.",
    "connection": "Check base_url, the network and any proxy, and that the server is running.",
    "context_window": "The conversation is too long for this model. Send it less, with shorter instructions, inputs, "
    "tool results or history=, or use a model with a larger context window.",
    "overloaded": "The provider is overloaded. Try later, raise retries=, or add a Fallback.",
    "protocol": "Check that base_url serves the API that this model class speaks.",
    "rate_limit": "This is a rate limit. Set max_concurrency=, raise retries=, or add a Fallback.",
    "refusal": "The provider's content filter refused the request. Change the input or the instructions.",
    "server": "The fault is the provider's. Try later, raise retries=, or add a Fallback.",
    "timeout": "Raise timeout= if the model needs longer, or add a Fallback.",
    "too_large": "The request is too large. Send fewer or smaller files.",
}
_SLIP = "The provider threw away what the model wrote. Simplify the tools or output type, or use a stronger model."
_NO_CREDIT = "The account is out of credit, or has reached a spending limit. Check its plan and billing."

_CONTEXT = (
    r"context[ _](length|window|size|limit)|maximum context|(prompt|input) (is )?too long|too large for model"
    r"|(input|prompt) token count.*exceeds|reduce the length of the messages|maximum (prompt|model) length"
    r"|exceeded model token limit|prompt exceeds max|(range of|maximum allowed) input length"
)
_CREDIT = (
    r"insufficient[_ ](quota|balance|credits)|credit[_ ]balance|billing_(error|hard_limit|not_active)"
    r"|spend(ing)?[_ ](limit|cap)|usage_limit|specified (workspace )?api usage limits|budget[_ ](has been )?exceeded"
)
_FILTER = (
    r"content[_ ]filter|(content|bio|cyber)_policy|policy_violation|content management policy|invalid_prompt"
    r"|requires moderation"
)
_STALE = (
    r"invalid .?signature|thought.signature|encrypted.content|of type 'reasoning'|thinking.* cannot be modified"
    r"|reasoning input|\breasoning'? is (not |un)supported"
)
_SCHEMA = r"schema|grammar|response.(format|mime)|structured output|output_?config"
_SLIPS = r"tool_use_failed|json_validate_failed|output_parse_failed"
# The status that an error inside a 200 reply would have had, going by its type.
_IMPLIED = (
    (r"rate_limit|too_many_requests|resource_exhausted", 429),
    (r"overloaded|unavailable", 503),
    (r"authentication|unauthenticated|permission|invalid_api_key", 401),
    (r"(?<!file_)not_found", 404),
    (r"too_large", 413),
    (r"invalid_|failed_precondition|unsupported_|_mismatch|image_|_image", 400),
)


class Fault(Exception):
    """A failed attempt. Its text may echo a key, so only `public` errors leave this package."""

    def __init__(
        self,
        kind: ModelErrorKind,
        detail: str,
        *,
        status: int | None = None,
        advice: str = "",
        retry: bool | None = None,
    ) -> None:
        super().__init__(kind)
        self.kind = kind
        self.detail = detail
        self.status = status
        self.advice = advice or _ADVICE[kind]
        self.retry = retry  # None leaves it to the kind
        self.wait: float | None = None
        self.before_reply = False  # whether the HTTP status was the refusal, so that none of a reply was read

    def public(self, model: str, secrets: Iterable[str]) -> ModelError:
        detail = self.detail
        for secret in sorted(secrets, key=len, reverse=True):
            # A short key is a placeholder such as "x": hiding it inside other words would garble the message.
            pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<![\w-]){re.escape(secret)}(?![\w-])"
            detail = re.sub(pattern, "[hidden]", detail)
        cut = "..." if len(detail) > _LONGEST_DETAIL else ""
        detail = " ".join("".join(c if c.isprintable() else " " for c in detail[:_LONGEST_DETAIL]).split())
        facts = [f"HTTP {self.status}"] if self.status else []
        facts += [f"asked to wait {self.wait:.0f} s"] if self.wait and self.wait >= 1 else []
        aside = f" ({', '.join(facts)})" if facts else ""
        message = f"{model} failed{aside}: {detail.rstrip('.')}{cut or '.'} {self.advice}"
        return ModelError(message, status=self.status, kind=self.kind, retryable=self.retry, retry_after=self.wait)


def complaint(error: ModelError) -> str:
    """The provider's own words in a `public` error, without the model's name before them."""
    return str(error.args[0]).partition(" failed")[2].lower()


def blames_reasoning(error: ModelError) -> bool:
    """Whether the provider refused its own earlier reasoning, as it may once the prompt or model has changed."""
    return re.search(_STALE, complaint(error)) is not None


def blames_schema(error: ModelError) -> bool:
    """Whether the provider may have refused to enforce the output's schema."""
    return re.search(_SCHEMA, complaint(error)) is not None


def ended_early() -> Fault:
    return Fault("connection", "the reply ended before it was complete")


def slip(detail: str, status: int | None = None) -> Fault:
    """The provider threw away a tool call that its model got wrong. Another sample may be right."""
    return Fault("protocol", detail, status=status, advice=_SLIP, retry=True)


def proxy_refused(status: int) -> Fault:
    advice = "Check that the proxy allows this host, and the user:password@ in its URL." if status < 500 else ""
    return Fault("connection", f"the proxy answered {status}", advice=advice, retry=status >= 500 or status == 429)


def refused(status: int, body: bytes, headers: Mapping[str, str]) -> Fault:
    """The fault in a reply whose status is not a success."""
    if status < 400:
        detail = f"the server redirects to {headers.get('location', 'another address').partition('?')[0]}"
        return Fault("protocol", detail, status=status, advice="Keys do not follow redirects. Correct base_url.")
    text = body.decode(errors="replace").strip()
    try:
        error = loads(text.partition("data:")[2] if text.startswith(("data:", "event:")) else text)
    except (ValueError, RecursionError):
        error = text or "the reply was empty"
    fault = reported(error, status)
    if (wait := _retry_after(headers)) is not None:
        fault.wait = wait
    if (advised := headers.get("x-should-retry")) in ("true", "false") and fault.advice != _NO_CREDIT:
        fault.retry = advised == "true"
    fault.before_reply = True
    return fault


def reported(error: Any, status: int | None = None) -> Fault:
    """The fault in a provider's error object, which may have come with a status or inside a 200 reply."""
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    fields = error if isinstance(error, dict) else {}
    detail = as_text(
        fields.get("message") or fields.get("Message") or fields.get("error") or fields.get("detail") or error
    )
    if isinstance(fields.get("metadata"), dict) and (upstream := fields["metadata"].get("raw")):
        detail += f": {as_text(upstream)}"  # OpenRouter's own message says only that its provider failed
    if isinstance(param := fields.get("param"), str) and param not in detail:
        detail = f"{detail.rstrip('.')} (in {param})"
    labels = [str(fields.get(name)) for name in ("status_code", "code", "status", "type")]
    if isinstance(fields.get("details"), dict):
        labels.append(str(fields["details"].get("error_code")))
    label = " ".join(labels).lower()
    status = status or next((int(text) for text in labels if re.fullmatch(r"[45]\d\d", text)), None)
    code = status or next((code for pattern, code in _IMPLIED if re.search(pattern, label)), 500)
    fault = _classified(code, f"{label} {detail[:4000].lower()}", detail)
    fault.status = status
    if delay := re.search(r'"retryDelay":"(\d+(?:\.\d+)?)s"', as_text(fields.get("details"))):
        fault.wait = float(delay[1])
    return fault


def _classified(code: int, words: str, detail: str) -> Fault:
    if code == 402 or re.search(_CREDIT, words):
        return Fault("rate_limit", detail, advice=_NO_CREDIT, retry=False)
    if code == 429:
        return Fault("rate_limit", detail)
    if re.search(_CONTEXT, words):
        return Fault("context_window", detail)
    if re.search(_FILTER, words):
        return Fault("refusal", detail)
    if re.search(_SLIPS, words):
        return slip(detail)
    if code in (401, 403) or re.search(r"api key (not valid|expired)", words):
        return Fault("authentication", detail)
    if code in (498, 503, 529) or re.search(r"overloaded|over.capacity", words):
        return Fault("overloaded", detail)
    if code in (408, 504):
        return Fault("timeout", detail, advice=_ADVICE["server"])
    if code == 407:
        return proxy_refused(code)
    if code == 413:
        return Fault("too_large", detail)
    if code == 404:
        return Fault("bad_request", detail, advice="Check the model's name and base_url.")
    return Fault("server" if code >= 500 or code in (409, 424) else "bad_request", detail)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(value)
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
