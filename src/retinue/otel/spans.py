"""Turns the events of one attempt at a tree into spans."""

from dataclasses import dataclass

from opentelemetry import context as otel_context
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from retinue.core import events
from retinue.core.events import Event
from retinue.core.failures import Failure
from retinue.core.messages import ModelRequest
from retinue.engine.execution.plugins import Plugin
from retinue.otel import attributes, content

_INNERMOST = otel_context.create_key("retinue.span")

_CALL_STARTS = (events.ModelCallStartedEvent, events.ToolCallStartedEvent, events.StepStartedEvent)
_CALL_ENDINGS = (
    events.ModelCallCompletedEvent,
    events.ToolCallCompletedEvent,
    events.StepCompletedEvent,
    events.CallFailedEvent,
    events.CallInterruptedEvent,
)

_Key = tuple[str, str | None]  # a run's id, and a step's key or None for the run itself


@dataclass(frozen=True)
class _Open:
    span: Span
    inside: Context
    outside: Context


class TreeTracer(Plugin):
    """It sees each event in the task that runs each step, so a step's span can be current for its code."""

    def __init__(self, tracer: Tracer, *, content: bool) -> None:
        self._tracer = tracer
        self._content = content
        self._caller = otel_context.get_current()
        self._open: dict[_Key, _Open] = {}

    def observe(self, event: Event, request: ModelRequest | None) -> None:
        run, step = (event.run_id, None), (event.run_id, event.step)
        if isinstance(event, events.RunStartedEvent):
            self._start(run, self._enclosing(event.parent_run_id, event.step), event, None)
        elif isinstance(event, events.RUN_ENDINGS):
            self._end(run, event)
        elif isinstance(event, _CALL_STARTS):
            self._start(step, self._enclosing(event.run_id, event.step), event, request)
        elif isinstance(event, _CALL_ENDINGS):
            if isinstance(event, events.ToolCallCompletedEvent) and event.status != "failed" and step not in self._open:
                # A call that was denied or malformed never starts, and is what people look for in a trace.
                # One that failed has had its span.
                self._start(step, self._enclosing(event.run_id, event.step), event, None)
            self._end(step, event)
        elif (note := attributes.span_event(event)) and (around := self._enclosing(event.run_id, event.step)):
            name, values = note
            around.span.add_event(name, self._with_content(around.span, values, event, None))

    def _enclosing(self, run_id: str | None, step: str) -> _Open | None:
        if run_id is None:
            return None
        while step and (run_id, step) not in self._open:
            step = step.rpartition("/")[0]
        return self._open.get((run_id, step or None))

    def _start(self, key: _Key, parent: _Open | None, event: Event, request: ModelRequest | None) -> None:
        outside = otel_context.get_current()
        if parent is None:
            above = self._caller
        elif otel_context.get_value(_INNERMOST, outside) is parent.span:
            above = outside  # it may hold a span that the user has opened inside the parent's
        else:
            above = parent.inside
        name, values = attributes.opening(event, request)
        kind = SpanKind.CLIENT if isinstance(event, events.ModelCallStartedEvent) else SpanKind.INTERNAL
        span = self._tracer.start_span(name, above, kind, attributes.clean(values))
        span.set_attributes(self._with_content(span, {}, event, request))
        inside = otel_context.set_value(_INNERMOST, span, set_span_in_context(span, above))
        self._open[key] = _Open(span, inside, outside)
        otel_context.attach(inside)

    def _end(self, key: _Key, event: Event) -> None:
        if (opened := self._open.pop(key, None)) is None:
            return  # it began in an earlier attempt
        span = opened.span
        if otel_context.get_value(_INNERMOST) is span:
            # Not `detach`, which logs an error if its token was made in another copy of the context.
            otel_context.attach(opened.outside)
        try:
            if span.is_recording():
                span.set_attributes(self._with_content(span, attributes.closing(event), event, None))
                if isinstance(event, events.ModelCallCompletedEvent):
                    for failed in event.response.failed_models:
                        span.add_event("retinue.model_failed", attributes.clean(attributes.failed_model(failed)))
                self._set_status(span, event)
        finally:
            span.end()

    def _set_status(self, span: Span, event: Event) -> None:
        if isinstance(event, events.RunFailedEvent | events.CallFailedEvent):
            kind, text = event.error.type, event.error.message if self._content else _without_text(event.error)
        elif isinstance(event, events.ToolCallCompletedEvent) and event.status not in ("ok", "denied"):
            kind = "ToolError" if event.status == "error" else event.status
            text = str(event.result) if self._content else kind
        else:
            return
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, attributes.encodable(text))

    def _with_content(
        self, span: Span, values: attributes.Values, event: Event, request: ModelRequest | None
    ) -> attributes.Values:
        if self._content and span.is_recording():
            values = {**values, **content.of(event, request)}
        return attributes.clean(values)


def _without_text(failure: Failure) -> str:
    """An exception's text often quotes a prompt or an argument."""
    details = [detail for detail in (failure.kind, failure.status and f"HTTP {failure.status}") if detail]
    return f"{failure.type} ({', '.join(details)})" if details else failure.type
