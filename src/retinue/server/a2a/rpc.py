"""JSON-RPC: reads a call with the SDK's types, carries it out, and words its errors as A2A does."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from a2a import types as a2a
from a2a.extensions.common import HTTP_EXTENSION_HEADER, get_requested_extensions
from a2a.utils import errors
from a2a.utils.constants import VERSION_HEADER
from a2a.utils.error_handlers import build_error_details
from a2a.utils.proto_utils import validate_proto_required_fields
from fastapi import Request, Response
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from retinue.a2a.extension import POSITION_HEADER, URI
from retinue.core.errors import RetinueError
from retinue.server.a2a.card import member_of, named_member
from retinue.server.a2a.messages import deliver
from retinue.server.a2a.tasks import ENDED, TaskView, history_length, list_tasks
from retinue.server.a2a.updates import Updates, extended_updates, is_settled, plain_updates, until_changed
from retinue.server.client import Client, Run
from retinue.server.gate import parse_json
from retinue.server.problems import Json, Problem, problem_of
from retinue.server.sse import EventStream, frame

_PARAMETERS: dict[str, Any] = {
    "SendMessage": a2a.SendMessageRequest,
    "SendStreamingMessage": a2a.SendMessageRequest,
    "GetTask": a2a.GetTaskRequest,
    "ListTasks": a2a.ListTasksRequest,
    "CancelTask": a2a.CancelTaskRequest,
    "SubscribeToTask": a2a.SubscribeToTaskRequest,
}
_NOT_OFFERED: dict[str, type[errors.A2AError]] = {
    "CreateTaskPushNotificationConfig": errors.PushNotificationNotSupportedError,
    "GetTaskPushNotificationConfig": errors.PushNotificationNotSupportedError,
    "ListTaskPushNotificationConfigs": errors.PushNotificationNotSupportedError,
    "DeleteTaskPushNotificationConfig": errors.PushNotificationNotSupportedError,
    "GetExtendedAgentCard": errors.UnsupportedOperationError,
}
# The other problems, such as 403 and 429, keep their HTTP status.
_BY_STATUS: dict[int, type[errors.A2AError]] = {
    404: errors.TaskNotFoundError,
    409: errors.UnsupportedOperationError,
    422: errors.InvalidParamsError,
}
_PATIENCE = 5.0  # seconds between checks that a waiting client is still there


def _error(id: object, error: errors.A2AError) -> dict[str, Any]:
    code = errors.JSON_RPC_ERROR_CODE_MAP[type(error)]
    return {
        "jsonrpc": "2.0",
        "id": id,
        "error": {"code": code, "message": str(error), "data": build_error_details(error)},
    }


async def respond(client: Client, request: Request) -> Response:
    if name := named_member(request):
        member_of(client.service, name)
    id = None
    try:
        id, method, given = await _envelope(request)
        call = _Call(client, request)
        result = await call.carry_out(method, _parameters(request, method, given))
    except errors.A2AError as error:
        return Json(_error(id, error))
    except (Problem, RetinueError) as error:
        if (problem := problem_of(error)).status not in _BY_STATUS:
            return problem.response()
        return Json(_error(id, _BY_STATUS[problem.status](problem.error["message"])))
    headers = {HTTP_EXTENSION_HEADER: URI} if call.is_extended else {}
    if isinstance(result, dict):
        return Json({"jsonrpc": "2.0", "id": id, "result": result}, headers=headers)

    async def frames() -> AsyncGenerator[bytes, None]:
        async with aclosing(result) as updates:
            async for update in updates:
                yield frame({"jsonrpc": "2.0", "id": id, "result": MessageToDict(update)})

    def error_frame(error: dict[str, Any]) -> bytes:
        kind = errors.TaskNotFoundError if error["code"] == "not_found" else errors.InternalError
        return frame(_error(id, kind(error["message"])), event="error")

    return EventStream(frames(), client.service, error_frame, headers)


async def _envelope(request: Request) -> tuple[object, str, object]:
    try:
        call = parse_json(await request.body(), request.app.state.max_json_depth)
    except ValueError as error:
        if "json" not in (label := request.headers.get("content-type", "json")):
            raise errors.ContentTypeNotSupportedError(f"The body must be JSON, not {label!r:.60}.") from None
        raise errors.JSONParseError(f"The body is not usable JSON: {error}.") from None
    match call:
        case {"jsonrpc": "2.0", "method": str(method), **rest} if type(rest.get("id")) in (str, int, type(None)):
            return rest.get("id"), method, rest.get("params", {})
    raise errors.InvalidRequestError('Send one object, with "jsonrpc": "2.0", an "id" and a "method".')


def _parameters(request: Request, method: str, given: object) -> Any:
    version = request.headers.get(VERSION_HEADER) or request.query_params.get(VERSION_HEADER)
    # With no version a client means 0.3, whose methods have other names. So a call of 1.0 can only mean 1.0.
    if (version and version.partition(".")[0] != "1") or (not version and "/" in method):
        raise errors.VersionNotSupportedError(f"This server speaks A2A 1.0, not {version or '0.3':.20}.")
    if method in _NOT_OFFERED:
        raise _NOT_OFFERED[method]
    if method not in _PARAMETERS:
        raise errors.MethodNotFoundError(f"There is no method {method!r:.60}. Choose from: {', '.join(_PARAMETERS)}.")
    if not isinstance(given, dict):
        raise errors.InvalidParamsError("params must be an object.")
    try:
        parameters = ParseDict(given, _PARAMETERS[method](), ignore_unknown_fields=True)
    except (ParseError, TypeError, ValueError, SystemError) as error:
        raise errors.InvalidParamsError(f"params: {error!s:.300}".encode(errors="replace").decode()) from None
    validate_proto_required_fields(parameters)
    return parameters


class _Call:
    def __init__(self, client: Client, request: Request) -> None:
        self._client, self._request, self._member = client, request, named_member(request)
        self.is_extended = URI in get_requested_extensions(request.headers.getlist(HTTP_EXTENSION_HEADER))
        position = request.headers.get(POSITION_HEADER, "0") if self.is_extended else "0"
        if not (position.isascii() and position.isdecimal() and len(position) < 16):
            raise errors.InvalidParamsError(f"{POSITION_HEADER} must be the seq of an event.")
        self._position = int(position)

    async def carry_out(self, method: str, asked: Any) -> dict[str, Any] | Updates:
        client = self._client
        if method == "ListTasks":
            page = await list_tasks(client, self._member, asked)
            counts = {"nextPageToken": page.next_page_token, "pageSize": page.page_size, "totalSize": page.total_size}
            return {"tasks": list(map(MessageToDict, page.tasks)), **counts}  # even those that are empty
        if method in ("SendMessage", "SendStreamingMessage"):
            history = history_length(asked.configuration)
            view = TaskView(client, await deliver(client, self._member, asked, self._position))
            if method == "SendStreamingMessage" and self.is_extended:
                return extended_updates(view, self._position)
            if method == "SendStreamingMessage":
                return plain_updates(view, history, is_settled)
            if not asked.configuration.return_immediately:
                view = TaskView(client, await self._settled(view.run))
            return {"task": MessageToDict(await view.task(history))}
        view = TaskView(client, await client.get(await client.find_run(asked.id)))
        if method == "GetTask":
            return MessageToDict(await view.task(history_length(asked)))
        if method == "CancelTask":
            if (run := await client.cancel(view.run.run_id)).status != "cancelled":
                raise errors.TaskNotCancelableError(f"The task {view.id!r} has already {run.status}.")
            return MessageToDict(await TaskView(client, run).task(0))
        if self.is_extended:
            return extended_updates(view, self._position)
        if view.run.status in ENDED:
            raise errors.UnsupportedOperationError(f"The task {view.id!r} is {view.run.status}. Use GetTask.")
        return plain_updates(view, None, lambda run: run.status in ENDED)

    async def _settled(self, run: Run) -> Run:
        """The run once it has ended or needs a person, or as it is when the client leaves or the server stops."""
        client, stopped = self._client, asyncio.Event()
        with client.service.on_stop(stopped.set):
            while not (is_settled(run) or stopped.is_set() or await self._request.is_disconnected()):
                if run.status == "paused":
                    with suppress(TimeoutError):
                        await asyncio.wait_for(until_changed(client, run), 1)
                run = await client.wait(run.run_id, _PATIENCE)
        return run
