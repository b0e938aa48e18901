import logging

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from retinue import otel


class Traces(SpanProcessor):
    def __init__(self):
        self.started = 0
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("app").start_as_current_span

    def on_start(self, span, parent_context=None):
        self.started += 1

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def one(self, name):
        (span,) = self.named(name)
        return span

    def outline(self, parent=None, depth=0):
        """The finished spans as indented lines, in the order in which they began."""
        lines = []
        for span in sorted(self.spans, key=lambda span: span.start_time):
            if (span.parent and span.parent.span_id) == parent:
                lines += ["  " * depth + span.name, *self.outline(span.context.span_id, depth + 1)]
        return lines

    def errors(self):
        return {span.name: span.attributes.get("error.type") for span in self.spans if not span.status.is_ok}


@pytest.fixture
def traces(caplog):
    """Tracing is on. Afterwards every span has ended, and nothing has complained."""
    traces = Traces()
    otel.instrument(traces.provider)
    yield traces
    otel.uninstrument()
    assert traces.started == len(traces.spans)
    assert not [
        record.getMessage()
        for record in caplog.get_records("call")
        if record.levelno >= logging.ERROR or record.name.startswith("opentelemetry")
    ]
