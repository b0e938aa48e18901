"""The result of a run, a tool or a step, as it is stored and as it comes back."""

from typing import Any

from retinue.core.classes import UnknownClass
from retinue.core.objects import Unstorable
from retinue.core.validation import validate
from retinue.core.values import HoldsSecret, Keep, freeze, thaw


def freeze_output(value: object, what: str, keep: Keep = "all") -> tuple[Any, Any]:
    try:
        return freeze(value, keep)
    except HoldsSecret as error:
        raise TypeError(f"{what} cannot be stored: {error}. Pass it as a dependency.") from None
    except Unstorable as error:
        raise TypeError(f"{what} cannot be stored: {error}. Use JSON values, dataclasses or pydantic models.") from None


def restore_output(data: Any, shape: Any, annotation: Any = None) -> Any:
    """A stored value as the classes that it had, or else as its declared type. Raises ValueError or UnknownClass."""
    try:
        if shape is not None or annotation is None or type(data) is annotation:
            return thaw(data, shape)
    except UnknownClass:
        if annotation is None:
            raise
    return validate(data, annotation)
