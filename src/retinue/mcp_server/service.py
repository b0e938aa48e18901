"""The MCP tools that stand for a member.

A tool's arguments come from the calling model, so no argument can approve a call or settle one that is in doubt.
Those answers come only from an elicitation, or from a person who has the database.
"""

import hmac
import logging
import secrets
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from retinue.core import events
from retinue.core.errors import ConfigError, NotFoundError, RetinueError, ToolError
from retinue.engine.execution.checks import walk
from retinue.engine.reading.result import RunResult
from retinue.engine.runner import Runner
from retinue.engine.streams import AsyncStream
from retinue.mcp_server import asking
from retinue.mcp_server.shapes import Input, Output, encodable, text_result
from retinue.member import Member
from retinue.tools.base import MAX_NAME, safe_name

logger = logging.getLogger("retinue.mcp")

_Context = ServerRequestContext[Any]
_Reply = types.CallToolResult | types.InputRequiredResult

_UNEXPLAINED = "It failed. The server's log says why."
_RESUME_ARGUMENTS = {
    "type": "object",
    "properties": {
        "run_id": {"type": "string"},
        "answers": {
            "type": "object",
            "additionalProperties": {"type": "string"},
            "description": "The user's reply to each question, by its id. Approvals cannot be given here.",
        },
    },
    "required": ["run_id"],
}


def make_server(services: Sequence["Service"]) -> Server[Any]:
    owners: dict[str, Service] = {}
    for service in services:
        for tool in service.tools:
            if owners.setdefault(tool.name, service) is not service:
                raise ConfigError(f"Two members would be served as the tool {tool.name!r}. Rename one.")

    async def list_tools(ctx: _Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool for service in services for tool in service.tools])

    async def call_tool(ctx: _Context, params: types.CallToolRequestParams) -> _Reply:
        if params.name not in owners:
            names = " or ".join(repr(service.tools[0].name) for service in services)
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {params.name!r}. Call {names}.")
        return await owners[params.name].call_tool(ctx, params)

    name = ", ".join(service.tools[0].title or "" for service in services)
    return Server(name, version=version("retinue"), on_list_tools=list_tools, on_call_tool=call_tool)


class Service:
    """One member's tools. `resume_command` gives the command line with which a person answers a run."""

    def __init__(
        self,
        runner: Runner[Any],
        member: Member[Any],
        *,
        resume_command: Callable[[str], str],
        session_id: str | None,
        user_id: str | None,
        tenant: str | None,
        metadata: dict[str, Any] | None,
        dependencies: dict[str, Any],
        hide_errors: bool,
    ) -> None:
        self._hide_errors = hide_errors
        self._runner = runner
        self._member = member
        self._resume_command = resume_command
        self._session_id = session_id
        self._metadata = metadata
        self._user_id = user_id
        self._scope: dict[str, Any] = {"user_id": user_id, "tenant": tenant}
        self._streaming: dict[str, Any] = {"stream": True, "dependencies": dependencies, **self._scope}
        self._name = safe_name(member.name)
        self._resume_name = f"resume_{self._name}"[:MAX_NAME]
        self._input = Input(member)
        self._output = Output(member)
        self._key = secrets.token_bytes(32)
        self.tools = self._describe()

    def _describe(self) -> list[types.Tool]:
        member = self._member
        run = types.Tool(
            name=self._name,
            title=member.name,
            description=member.description or f"Give a task to {member.name}.",
            input_schema=self._input.schema,
            output_schema=self._output.schema,
            annotations=types.ToolAnnotations(read_only_hint=True) if member.read_only else None,
        )
        resume = types.Tool(
            name=self._resume_name,
            description=f"Go on with a run of {self._name} that said it was paused, and get its result.",
            input_schema=_RESUME_ARGUMENTS,
            output_schema=self._output.schema,
        )
        return [run, resume] if _may_pause(member) else [run]

    async def call_tool(self, ctx: _Context, params: types.CallToolRequestParams) -> _Reply:
        call = _Call(ctx)
        try:
            if params.request_state is not None:
                result = await self._runner.get_async(self._unseal(params.request_state), **self._scope)
                answers = asking.read_answers(result.pending, params.input_responses or {})
                if result.status == "paused" and not answers:
                    return self._paused(call, result)
                result = await self._resume(call, result, answers)
            elif params.name == self._resume_name:
                result = await self._resume_for_model(call, params.arguments or {})
            else:
                result = await self._start(call, params.arguments or {})
            return await self._settle(call, result)
        except RetinueError as error:
            logger.warning("%s: %s", params.name, ascii(str(error))[1:-1])
            return self._failed(error)

    def _failed(self, error: RetinueError) -> types.CallToolResult:
        is_callers_mistake = isinstance(error, ToolError | NotFoundError)
        return text_result(_UNEXPLAINED if self._hide_errors and not is_callers_mistake else str(error), error=True)

    async def _start(self, call: "_Call", arguments: dict[str, Any]) -> RunResult[Any]:
        value = self._input.read(arguments)
        stream = self._runner.run_async(value, session_id=self._session_id, metadata=self._metadata, **self._streaming)
        return await call.follow(stream)

    async def _resume(self, call: "_Call", result: RunResult[Any], answers: dict[str, Any]) -> RunResult[Any]:
        if result.status in ("queued", "running"):  # a person has answered it elsewhere
            return await self._runner.wait_async(result.run_id, **self._scope)
        may_be_due = any(request.until or not request.is_for_person for request in result.pending)
        if result.status == "interrupted" or (result.status == "paused" and (answers or may_be_due)):
            return await call.follow(self._runner.resume_async(result.run_id, answers=answers, **self._streaming))
        return result

    async def _resume_for_model(self, call: "_Call", arguments: dict[str, Any]) -> RunResult[Any]:
        run_id, answers = arguments.get("run_id"), arguments.get("answers") or {}
        if not isinstance(run_id, str) or not isinstance(answers, dict):
            raise ToolError("Give run_id as text, and any answers as an object of texts by question id.")
        result = await self._runner.get_async(run_id, **self._scope)
        if (result.member, result.session_id, result.user_id) != (self._member.name, self._session_id, self._user_id):
            raise NotFoundError(f"There is no run {run_id!r}.")  # the database may hold other programs' runs
        # Where the client can ask its user, the model does not speak for them.
        questions = {r.id for r in result.pending if r.kind == "question" and not asking.can_ask(call.ctx)}
        if result.status == "paused" and not all(k in questions and isinstance(v, str) for k, v in answers.items()):
            raise ToolError(f"You can answer only the questions below, with text.\n{self._explain(call, result)}")
        return await self._resume(call, result, answers if result.status == "paused" else {})

    async def _settle(self, call: "_Call", result: RunResult[Any]) -> _Reply:
        while result.status == "paused" and asking.can_ask(call.ctx):
            if not (forms := {r.id: asking.form(r) for r in result.pending if asking.is_for_user(r)}):
                break
            if call.ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
                # The client asks its user, and then repeats this call with the replies.
                requests: types.InputRequests = {key: types.ElicitRequest(params=form) for key, form in forms.items()}
                return types.InputRequiredResult(input_requests=requests, request_state=self._seal(result.run_id))
            answers = asking.read_answers(result.pending, {key: await call.ask(form) for key, form in forms.items()})
            if not answers:
                break
            result = await self._resume(call, await self._runner.get_async(result.run_id, **self._scope), answers)
        if result.status == "paused":
            return self._paused(call, result)
        if result.status == "completed":
            return self._output.write(result.output)
        if result.error:
            raise result.error
        return text_result(f"The run was {result.status}.", error=True)

    def _paused(self, call: "_Call", result: RunResult[Any]) -> types.CallToolResult:
        # As an error, so that no caller takes it for the answer.
        return text_result(self._explain(call, result), error=True)

    def _explain(self, call: "_Call", result: RunResult[Any]) -> str:
        lines = [f"Run {result.run_id} is paused. Its work is kept, so do not start it again."]
        lines += [f"- {request.kind} {request.id}: {asking.describe(request)}" for request in result.pending]
        resume = f"call {self._resume_name} with run_id {result.run_id!r}"
        kinds = {request.kind for request in result.pending if asking.is_for_user(request)}
        if roles := dict.fromkeys(role for request in result.pending for role in request.approvers):
            lines.append(
                f"Someone else, with the role {' or '.join(roles)}, must approve. Neither you nor the user can."
            )
        if not kinds:
            return "\n".join([*lines, f"Later, {resume} for the result."])
        if asking.can_ask(call.ctx):
            return "\n".join([*lines, f"The user has not answered. When they are ready to, {resume}."])
        if "question" in kinds:
            lines.append(f"Put each question to the user. Then {resume} and their replies as answers, by question id.")
        if kinds - {"question"}:
            lines.append(
                "Only the user can allow a call; you cannot. Ask them to run this in a terminal of their own: "
                f"{self._resume_command(result.run_id)}\nWhen they have, {resume} for the result."
            )
        return "\n".join(lines)

    def _seal(self, run_id: str) -> str:
        return f"{run_id}.{hmac.new(self._key, run_id.encode(errors='replace'), 'sha256').hexdigest()}"

    def _unseal(self, state: str) -> str:
        run_id = state.rpartition(".")[0]
        if not hmac.compare_digest(self._seal(run_id).encode(errors="replace"), state.encode(errors="replace")):
            raise ToolError(f"This server did not ask that. Call {self._resume_name} with run_id {run_id!r}.")
        return run_id


class _Call:
    """The way back to the client during one call."""

    def __init__(self, ctx: _Context) -> None:
        self.ctx = ctx
        self._progress = 0
        self._reported = 0.0

    async def follow(self, stream: AsyncStream[Any]) -> RunResult[Any]:
        try:
            async for event in stream:
                await self._report(event)
        finally:
            with anyio.CancelScope(shield=True):  # a cancelled scope would also cut short the run's cleanup
                await stream.aclose()
        return stream.result

    async def _report(self, event: events.Event) -> None:
        match event:
            case events.RunStartedEvent():
                doing = "resumed" if event.resumed else "started"
            case events.ModelCallStartedEvent():
                doing = "thinking"
            case events.ToolCallStartedEvent():
                doing = f"calling {event.tool}"
            case events.StepStartedEvent() | events.CustomEvent():
                doing = event.name
            case events.TextDeltaEvent() | events.ReasoningDeltaEvent() if time.monotonic() > self._reported + 2:
                doing = "writing"  # clients put off their timeout while progress comes
            case _:
                return
        self._progress += 1
        self._reported = time.monotonic()
        await self.ctx.session.report_progress(self._progress, None, encodable(f"{' > '.join(event.path)}: {doing}"))

    async def ask(self, form: types.ElicitRequestFormParams) -> types.ElicitResult | None:
        try:
            return await self.ctx.session.elicit_form(form.message, form.requested_schema, self.ctx.request_id)
        except (MCPError, ValueError):
            return None  # the run stays paused


def _may_pause(member: Member[Any]) -> bool:
    """Any tool may ask, or be left in doubt."""
    return any(inner.kind in ("workflow", "handoff") or getattr(inner, "tools", ()) for inner in walk(member))
