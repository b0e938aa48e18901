"""The limits on the size of what passes through a member's run."""

from typing import Any

from retinue.core.errors import ToolError
from retinue.core.files import File
from retinue.core.limits import MAX_ARGUMENT_DEPTH, size_limit
from retinue.core.sizes import is_larger
from retinue.engine.steps.frame import RunFrame
from retinue.engine.steps.step import Step


def _limit(step: Step, name: str) -> float:
    layers = [step.execution.bounds]
    frame: RunFrame | None = step.frame
    while frame:
        layers.append(frame.member._bounds)
        frame = frame.parent
    return size_limit(name, layers)


def argument_depth(step: Step) -> int:
    return int(min(_limit(step, "argument_depth"), MAX_ARGUMENT_DEPTH))


def check_result(step: Step, data: Any, files: tuple[File, ...] = ()) -> None:
    """Raises ToolError, for the model, if a tool's result is too large to store."""
    limit = _limit(step, "result_bytes")
    if is_larger(data, limit - sum(len(file.data or b"") for file in files)):
        raise ToolError(
            f"The call ran, but its result is over the limit of {limit:,} bytes (result_bytes), and was dropped. "
            "If you need it, ask for less at a time."
        )
