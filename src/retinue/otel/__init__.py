"""OpenTelemetry spans for runs, model calls and tools, by the GenAI semantic conventions."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from retinue.core.errors import missing_extra
from retinue.engine.execution import plugins

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

__all__ = ["instrument", "uninstrument"]

_installed: list[Callable[[], Any]] = []


def instrument(tracer_provider: "TracerProvider | None" = None, *, content: bool = False) -> None:
    """Trace every run that starts from now on, with the global provider unless one is given.

    Prompts, replies, tool arguments, results and error messages are recorded only with `content=True`.
    A second call replaces the first.
    """
    try:
        from opentelemetry import trace
    except ImportError:
        raise missing_extra("otel", "Tracing") from None
    from retinue.otel.spans import TreeTracer

    tracer = trace.get_tracer("retinue", version("retinue"), tracer_provider)
    uninstrument()
    _installed.append(factory := partial(TreeTracer, tracer, content=content))
    plugins.installed.append(factory)


def uninstrument() -> None:
    """Trace no more runs. Those under way finish their spans."""
    while _installed:
        plugins.installed.remove(_installed.pop())
