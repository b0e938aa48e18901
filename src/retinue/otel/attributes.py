"""Spans' names and attributes. Nothing here holds what a person, a model or a tool said."""

from typing import Any

from retinue.core import events
from retinue.core.events import Event
from retinue.core.jsonio import as_text
from retinue.core.messages import FailedModel, ModelRequest, ModelResponse
from retinue.core.usage import Usage

Values = dict[str, Any]

# The providers that the conventions spell differently.
_PROVIDERS = {
    "openai-chat": "openai",
    "azure": "azure.ai.openai",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "bedrock": "aws.bedrock",
    "mistral": "mistral_ai",
}
_AGENT_KINDS = ("agent", "team")


def opening(event: Event, request: ModelRequest | None) -> tuple[str, Values]:
    """The name and first attributes of the span that `event` opens."""
    member = event.path[-1]
    # Metadata comes first: past its limit on attributes, the SDK drops the oldest.
    values: Values = {f"retinue.metadata.{key}": value for key, value in (event.metadata or {}).items()}
    values |= {
        "gen_ai.agent.name": member,
        "gen_ai.conversation.id": event.session_id,
        "user.id": event.user_id,
        "retinue.tenant": event.tenant,
        "retinue.run_id": event.run_id,
        "retinue.root_run_id": event.root_run_id,
        "retinue.path": event.path,
    }
    match event:
        case events.RunStartedEvent():
            operation, subject = "invoke_agent" if event.kind in _AGENT_KINDS else "invoke_workflow", member
            values |= {"retinue.kind": event.kind, "retinue.resumed": event.resumed}
            if operation == "invoke_workflow":
                values["gen_ai.workflow.name"] = member
        case events.ModelCallStartedEvent():
            operation, subject = "chat", event.model
            values |= {
                "gen_ai.provider.name": _PROVIDERS.get(event.provider, event.provider),
                "gen_ai.request.model": event.model,
                "gen_ai.output.type": "json" if request and request.output_schema else None,
                "retinue.purpose": event.purpose,
            }
        case events.ToolCallStartedEvent() | events.ToolCallCompletedEvent():
            operation, subject = "execute_tool", event.tool
            values |= {
                "gen_ai.tool.name": event.tool,
                "gen_ai.tool.call.id": event.call_id,
                "gen_ai.tool.type": "function",
            }
        case _:
            assert isinstance(event, events.StepStartedEvent)
            return encodable(f"step {event.name}"), values
    return encodable(f"{operation} {subject}"), {**values, "gen_ai.operation.name": operation}


def closing(event: Event) -> Values:
    """What is known only when the span ends."""
    match event:
        case events.ModelCallCompletedEvent():
            return {
                "retinue.status": "completed",
                "gen_ai.response.finish_reasons": (finish_reason(event.response),),
                **_call_usage(event.usage),
                "gen_ai.response.model": event.response.model or None,  # often with a version that the request lacked
            }
        case events.ToolCallCompletedEvent():
            return {"retinue.status": "completed" if event.status == "ok" else event.status}
        case events.CallFailedEvent():
            return {"retinue.status": "failed", **(_call_usage(event.usage) if event.usage else {})}
        case events.CallInterruptedEvent():
            return {"retinue.status": "paused" if event.paused else "cancelled"}
    if not isinstance(event, events.RUN_ENDINGS):
        return {"retinue.status": "completed"}
    status = event.reason if isinstance(event, events.RunCancelledEvent) else event.type.removeprefix("run_")
    # Not gen_ai.usage.*, which a dashboard would add to that of the model calls beneath.
    totals = ("model_calls", "tool_calls", "input_tokens", "output_tokens", "cost")
    return {"retinue.status": status, **{f"retinue.usage.{name}": getattr(event.usage, name) for name in totals}}


def finish_reason(response: ModelResponse) -> str:
    if response.finish_reason == "refusal":
        return "content_filter"
    return "tool_call" if response.tool_calls and response.finish_reason == "stop" else response.finish_reason


def _call_usage(usage: Usage) -> Values:
    answered: Values = {}
    for charge in usage._charges:  # with a Fallback, it may not be the model that was asked first
        provider = _PROVIDERS.get(charge.provider, charge.provider)
        answered = {"gen_ai.provider.name": provider, "gen_ai.response.model": charge.model}
    return {
        **answered,
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        # Both spellings are in use.
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "retinue.cost": usage.cost,
    }


def failed_model(failed: FailedModel) -> Values:
    return {
        "gen_ai.provider.name": _PROVIDERS.get(failed.provider, failed.provider),
        "gen_ai.request.model": failed.model,
        "error.type": failed.kind,
        "http.response.status_code": failed.status,
    }


def span_event(event: Event) -> tuple[str, Values] | None:
    """The name and attributes of a moment that is worth marking on the span around it."""
    match event:
        case events.HandoffEvent():
            values: Values = {"retinue.source": event.source, "retinue.target": event.target}
        case events.InputRequestedEvent(request=request):
            values = {"retinue.request.id": request.id, "retinue.request.kind": request.kind}
            values["gen_ai.tool.name"] = request.tool
        case events.FailureContainedEvent():
            values = {"error.type": event.error.type, "retinue.action": event.action, "retinue.path": event.error.path}
        case events.CustomEvent():
            values = {"retinue.name": event.name}
        case events.HistoryCondensedEvent():
            values = {"retinue.kept": event.kept}
        case events.HistoryShortenedEvent():
            values = {"retinue.messages": len(event.handles), "retinue.characters": event.characters}
        case _:
            return None
    return f"retinue.{event.type}", values


def clean(values: Values) -> Values:
    """`values` in the types that every exporter takes. One that it cannot encode would cost a whole batch."""
    return {encodable(key): _clean(value) for key, value in values.items() if value is not None}


def _clean(value: object) -> object:
    if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return tuple(map(encodable, value))
    return encodable(as_text(value))


def encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
