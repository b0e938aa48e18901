"""The limits on the size of what passes through a member's run."""

from typing import Any

from retinue.core.errors import ToolError
from retinue.core.files import File
from retinue.core.limits import MAX_ARGUMENT_DEPTH, size_limit
from retinue.core.sizes import is_larger
from retinue.engine.steps.step import Step


def argument_depth(step: Step) -> int:
    return int(min(size_limit("argument_depth", step.frame.size_layers), MAX_ARGUMENT_DEPTH))


def check_result(step: Step, data: Any, files: tuple[File, ...] = ()) -> None:
    """Raises ToolError, for the model, if a tool's result is too large to store."""
    limit = size_limit("result_bytes", step.frame.size_layers)
    if is_larger(data, limit - sum(len(file.data or b"") for file in files) if files else limit):
        raise ToolError(
            f"The call ran, but its result is over the limit of {limit:,} bytes (result_bytes), and was dropped. "
            "If you need it, ask for less at a time."
        )
