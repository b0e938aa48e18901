"""The result of a run."""

from collections.abc import Mapping
from typing import Any, Generic, Literal, cast

from retinue.core.classes import UnknownClass
from retinue.core.context import Output
from retinue.core.errors import PausedError, RunError
from retinue.core.events import public_json
from retinue.core.failures import error_of
from retinue.core.jsonio import loads
from retinue.core.messages import Citation
from retinue.core.pauses import Request
from retinue.core.usage import Usage
from retinue.core.values import copy_json
from retinue.engine.format.outputs import restore_output
from retinue.engine.format.records import RunOutcome, read_request
from retinue.stores.base import RunRow
from retinue.stores.rows import Feedback

RunStatus = Literal["queued", "running", "interrupted", "paused", "completed", "failed", "cancelled"]

_UNREAD: Any = ...  # no output can be this, and it is still itself in a copy of the result


def status_of(row: RunRow) -> RunStatus:
    # A managed run with no owner is about to be taken up, so to its user it is still running.
    return "interrupted" if row.status in ("queued", "running") and not (row.alive or row.managed) else row.status


class RunResult(Generic[Output]):
    """A root run, as it stood when this was made. An "interrupted" run lost its process, and can be resumed."""

    def __init__(
        self,
        row: RunRow,
        outcome: RunOutcome,
        state: dict[str, Any],
        output_type: Any = None,
        raised: Mapping[int, RunError] | None = None,
    ) -> None:
        self._row, self._outcome, self._output_type, self._output = row, outcome, output_type, _UNREAD
        self.run_id: str = row.run_id
        self.status: RunStatus = status_of(row)
        self.member: str = row.member
        self.session_id: str | None = row.session_id
        self.user_id: str | None = row.user_id
        self.tenant: str | None = row.tenant
        self.closed: bool = row.closed  # it can never be resumed
        self.forked_from: str | None = row.forked_from
        self.trial: str | None = row.trial  # the name of the evaluation that it is a trial of
        self.feedback: Feedback | None = row.feedback
        self.metadata: dict[str, Any] | None = loads(row.metadata)
        self.created: float = row.created
        self.updated: float = row.updated
        self.usage: Usage = outcome.usage
        self.citations: list[Citation] = outcome.citations
        self.state: dict[str, Any] = state
        self.pending: list[Request] = outcome.pending if row.status == "paused" else []
        # The original exceptions, where this process has them.
        raised = raised or {}
        self.errors: list[RunError] = [
            raised.get(position) or error_of(failure, row.run_id) for position, failure in enumerate(outcome.errors)
        ]
        self.error: RunError | None = raised.get(-1)
        if row.status == "failed" and outcome.error:
            self.error = self.error or error_of(outcome.error, row.run_id)

    @property
    def input(self) -> Any:
        """As JSON."""
        return read_request(self._row.request).input

    @property
    def output(self) -> Output:
        """Raises PausedError for a paused run, and RunError for any other that has not completed."""
        if self.status == "paused":
            asked = [
                f"{r.kind} {r.id} ({r.question or r.tool})" if r.is_for_person else r.describe_wait()
                for r in self.pending
            ]
            is_for_person = any(request.is_for_person for request in self.pending)
            advice = (
                "Answer with Runner.resume(run_id, answers=...)" if is_for_person else "Runner.wake() goes on with it"
            )
            raise PausedError(f"The run {self.run_id!r} is waiting for: {', '.join(asked[:5])}. {advice}.")
        if self.status != "completed":
            raise self.error or RunError(f"The run is {self.status}, so it has no output.", run_id=self.run_id)
        if self._output is _UNREAD:
            try:
                self._output = restore_output(self._outcome.output, self._outcome.shape, self._output_type)
            except (UnknownClass, ValueError):  # read by a program that does not have its class, or has another now
                self._output = copy_json(self._outcome.output)
        return cast(Output, self._output)

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON values."""
        plain = (
            "run_id",
            "status",
            "member",
            "session_id",
            "user_id",
            "tenant",
            "closed",
            "forked_from",
            "trial",
            "metadata",
            "created",
            "updated",
            "input",
            "state",
        )
        return {
            **{name: getattr(self, name) for name in plain},
            "output": self._outcome.output,
            "usage": self.usage.to_dict(),
            "feedback": public_json(self.feedback),
            "citations": public_json(self.citations),
            "pending": public_json(self.pending),
            "error": public_json(self._outcome.error if self.error else None),
            "errors": public_json(self._outcome.errors),
        }

    def __repr__(self) -> str:
        output = f", output={self.output!r}" if self.status == "completed" else ""
        return f"RunResult(run_id={self.run_id!r}, status={self.status!r}{output})"
