"""The result of a run, a tool or a step, as it is stored and as it comes back."""

from typing import Any

from retinue.core.classes import UnknownClass
from retinue.core.files import File
from retinue.core.objects import Unstorable, is_same, try_unchecked
from retinue.core.validation import validate
from retinue.core.values import HoldsSecret, Keep, freeze, thaw


def freeze_output(value: object, what: str, keep: Keep = "all", files: list[File] | None = None) -> tuple[Any, Any]:
    try:
        return freeze(value, keep, files)
    except HoldsSecret as error:
        raise TypeError(f"{what} cannot be stored: {error}. Pass it as a dependency.") from None
    except Unstorable as error:
        raise TypeError(f"{what} cannot be stored: {error}. Use JSON values, dataclasses or pydantic models.") from None


def freeze_tool_result(result: Any, keep: Keep) -> tuple[Any, Any, tuple[File, ...]]:
    """Its JSON, its shape, and the files in it, which a model is sent as files."""
    parts = result if isinstance(result, list | tuple) else [result]
    if files := [part for part in parts if isinstance(part, File)]:
        rest = [part for part in parts if not isinstance(part, File)]
        result = "\n".join(rest) if all(isinstance(part, str) for part in rest) else rest
    return *freeze_output(result, "Its result", keep, files), tuple(files)


def validated_shape(data: Any, annotation: Any) -> Any:
    """The shape of plain JSON that has been through its type's validators, so that they do not run on it again."""
    return "validated" if type(data) is not annotation and is_same(try_unchecked(data, annotation), data) else None


def restore_output(data: Any, shape: Any, annotation: Any = None) -> Any:
    """A stored value as the classes that it had, or else as its declared type. Raises ValueError or UnknownClass."""
    try:
        if shape is not None or annotation is None or type(data) is annotation:
            return thaw(data, shape, annotation)
    except UnknownClass:
        if annotation is None:
            raise
    return validate(data, annotation)
