"""Reads a remote task's state and output out of its updates. No I/O."""

from typing import Any

from a2a import types as a2a

from retinue.a2a.parts import joined, value_of
from retinue.core.jsonio import as_text

State = a2a.TaskState

_STOPS = {
    State.TASK_STATE_COMPLETED: "completed",
    State.TASK_STATE_CANCELED: "canceled",
    State.TASK_STATE_FAILED: "failed",
    State.TASK_STATE_REJECTED: "failed",
    State.TASK_STATE_INPUT_REQUIRED: "input_required",
    State.TASK_STATE_AUTH_REQUIRED: "input_required",  # its message says where to sign in
}


def text_of(message: a2a.Message) -> str:
    return "\n".join(
        as_text(value_of(part)) for part in message.parts if part.WhichOneof("content") in ("text", "data")
    )


class KnownTask:
    """A task, as far as its updates have told. `size` is that of its artifacts, in bytes."""

    def __init__(self) -> None:
        self.id = self.context_id = ""
        self.status, self.size = a2a.TaskStatus(), 0
        self._artifacts: dict[str, list[a2a.Part]] = {}
        self._last_said = a2a.Message()

    @property
    def state(self) -> str:
        return _STOPS.get(self.status.state, "working")

    def apply(self, update: a2a.StreamResponse) -> None:
        """Raises ValueError."""
        match update.WhichOneof("payload"):
            case "task":
                task = update.task
                self.id, self.context_id, self.status = task.id, task.context_id, task.status
                self._artifacts = {artifact.artifact_id: list(artifact.parts) for artifact in task.artifacts}
                self.size = sum(artifact.ByteSize() for artifact in task.artifacts)
                self._last_said = a2a.Message()
                if task.history and task.history[-1].role == a2a.Role.ROLE_AGENT:
                    self._last_said = task.history[-1]
            case "message":  # an agent that answers at once may make no task
                self.context_id = update.message.context_id
                self.status = a2a.TaskStatus(state=State.TASK_STATE_COMPLETED, message=update.message)
                return
            case "status_update":
                change = update.status_update
                self.id, self.context_id, self.status = change.task_id, change.context_id, change.status
            case "artifact_update":
                piece = update.artifact_update
                self.id, self.context_id = piece.task_id, piece.context_id
                parts = self._artifacts.setdefault(piece.artifact.artifact_id, [])
                if not piece.append:
                    self.size -= sum(part.ByteSize() for part in parts)
                    parts.clear()
                parts.extend(piece.artifact.parts)
                self.size += sum(part.ByteSize() for part in piece.artifact.parts)
        if not self.id:
            raise ValueError("it names no task")

    def output(self) -> Any:
        """Its artifacts, or if it has none its last message. Raises ValueError."""
        if self._artifacts:
            return joined((joined(map(value_of, parts), "") for parts in self._artifacts.values()), "\n\n")
        return joined(map(value_of, self.status.message.parts or self._last_said.parts), "\n")
