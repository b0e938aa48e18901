"""The tool through which a model gives a task to a member."""

from typing import Any

from retinue.core.context import Callee
from retinue.core.errors import ToolError
from retinue.core.messages import ToolSpec
from retinue.core.validation import explain, validate
from retinue.tools.ask import require_text, text_parameter
from retinue.tools.base import Tool, safe_name
from retinue.tools.options import CallOptions, tool_fields
from retinue.tools.schema import object_schema


def delegation_tool(member: Callee[Any], name: str | None, description: str, options: CallOptions) -> Tool:
    typed = None if member.input_type is None else object_schema(member.name, "input_type", member.input_type, "input")

    def parse(arguments: dict[str, Any]) -> dict[str, Any]:
        if typed is None:
            return require_text(arguments, "task")
        try:
            return {"task": validate(typed.unwrap(arguments), member.input_type)}
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {explain(error)}") from error

    earlier = [] if name else [safe_name(f"ask_{old}") for old in member.previous_names]
    name = safe_name(name or f"ask_{member.name}")
    schema = typed.schema if typed else text_parameter("task", "The whole task. Nothing else is passed on.")
    return Tool(
        spec=ToolSpec(name, description.strip(), schema),
        parse=parse,
        invoke=lambda _, arguments: arguments["task"],
        delegates=True,
        member=member,
        **tool_fields(name, {"previous_names": earlier, **options}, ["task"]),
    )
