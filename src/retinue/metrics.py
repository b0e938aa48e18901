"""Prometheus metrics. No label holds a tenant, a user or a run: those are without number, and are not everyone's."""

import os
from collections.abc import Iterable
from typing import Any

from retinue.core import events as e
from retinue.core.errors import ConfigError, missing_extra
from retinue.engine.runner import Runner

try:
    import prometheus_client as prometheus
    from prometheus_client.multiprocess import MultiProcessCollector
except ImportError:
    raise missing_extra("server", "Metrics") from None

_LATENCY_BUCKETS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)
_ENDINGS = {
    e.RunCompletedEvent: "completed",
    e.RunFailedEvent: "failed",
    e.RunPausedEvent: "paused",
    e.RunCancelledEvent: "cancelled",
}
_TOKEN_KINDS = ("input", "output", "cached", "cache_write", "reasoning")


class Metrics:
    """Counts what `runners` do in this process, from their events."""

    def __init__(self, runners: Iterable[Runner[Any]]) -> None:
        self.registry = own = prometheus.CollectorRegistry()
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # the processes of one server add up their counts through files
            self.registry = prometheus.CollectorRegistry()
            MultiProcessCollector(self.registry)  # type: ignore[no-untyped-call]
        self._endings = prometheus.Counter(
            "retinue_run_endings", "Times that a run stopped, by how.", ["member", "status"], registry=own
        )
        self._latency = prometheus.Histogram(
            "retinue_model_call_seconds",
            "From a model call's start to its end, with its retries.",
            ["provider", "model", "outcome"],
            buckets=_LATENCY_BUCKETS,
            registry=own,
        )
        self._tokens = prometheus.Counter(
            "retinue_tokens",
            "Tokens used. Input includes cached, and output includes reasoning.",
            ["provider", "model", "kind"],
            registry=own,
        )
        self._tool_calls = prometheus.Counter(
            "retinue_tool_calls", "Tool calls that got a result.", ["member", "status"], registry=own
        )
        self._calls: dict[tuple[str | None, str], dict[tuple[str, str], e.ModelCallStartedEvent]] = {}
        for runner in runners:
            runner.subscribe(f"retinue.metrics.{id(self)}", self._count)

    def listen(self, address: str) -> int:
        """Answer scrapes at HOST:PORT, from a thread. Returns the port."""
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 2**16):
            raise ConfigError(f"An address for metrics is HOST:PORT, such as 127.0.0.1:9100, not {address!r}.")
        try:
            server, _ = prometheus.start_http_server(int(port), host.strip("[]"), self.registry)
        except OSError as error:
            raise ConfigError(f"Cannot serve metrics at {address}: {error.strerror}.") from None
        return server.server_port

    async def _count(self, event: e.Event) -> None:
        tree, step = (event.tenant, event.root_run_id), (event.run_id, event.step)
        match event:
            case e.ModelCallStartedEvent():
                self._calls.setdefault(tree, {})[step] = event
            case e.ModelCallCompletedEvent() | e.CallFailedEvent() if call := self._calls.get(tree, {}).pop(step, None):
                self._count_model_call(call, event)
            case e.UsageAddedEvent():
                for charge in event.usage._charges:
                    self._count_tokens((charge.provider, charge.model), charge)
            case e.ToolCallCompletedEvent():
                self._tool_calls.labels(event.path[0], event.status).inc()
            case _ if event.parent_run_id is None and (status := _ENDINGS.get(type(event))):
                self._calls.pop(tree, None)
                self._endings.labels(event.path[0], getattr(event, "reason", status)).inc()

    def _count_model_call(
        self, start: e.ModelCallStartedEvent, end: e.ModelCallCompletedEvent | e.CallFailedEvent
    ) -> None:
        model, outcome = (start.provider, start.model), "failed"
        if isinstance(end, e.ModelCallCompletedEvent):  # after a fallback, another model answered
            model, outcome = (end.response.provider or start.provider, end.response.model or start.model), "ok"
        self._latency.labels(*model, outcome).observe(end.time - start.time)
        self._count_tokens(model, end.usage)

    def _count_tokens(self, model: tuple[str, str], usage: object) -> None:
        for kind in _TOKEN_KINDS:
            if count := getattr(usage, f"{kind}_tokens", 0):
                self._tokens.labels(*model, kind).inc(count)
