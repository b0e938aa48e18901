"""A run as an A2A task."""

from datetime import UTC, datetime
from typing import Any

from a2a import types as a2a
from a2a.utils.task import ListTasksCursor, decode_list_tasks_cursor, encode_list_tasks_cursor, validate_page_size

from retinue.a2a.parts import parts_of, text_part
from retinue.core import events as e
from retinue.core.files import File
from retinue.core.jsonio import as_text
from retinue.core.pauses import Request
from retinue.server.client import Client, Run
from retinue.server.ids import as_given

State = a2a.TaskState
ENDED = ("completed", "failed", "cancelled")
OUTPUT = "output"  # the id of a task's one artifact

_STATES = {
    "queued": State.TASK_STATE_SUBMITTED,
    "running": State.TASK_STATE_WORKING,
    "interrupted": State.TASK_STATE_WORKING,
    "paused": State.TASK_STATE_WORKING,  # unless it waits for a person
    "completed": State.TASK_STATE_COMPLETED,
    "failed": State.TASK_STATE_FAILED,
    "cancelled": State.TASK_STATE_CANCELED,
}
_PAGE_SIZE = 50
_MOST_LISTED = 1000  # A2A sorts by the last change and gives a total, and the store has an index for neither


def needs_input(run: Run) -> bool:
    return any(request.is_for_person for request in run.pending)


def state_of(run: Run) -> Any:
    return State.TASK_STATE_INPUT_REQUIRED if needs_input(run) else _STATES[run.status]


def _prompt(request: Request) -> str:
    """What to say to a client that reads only text."""
    call = f"{request.tool}({as_text(request.arguments or {})})"
    if request.kind == "approval":
        return f"May {request.path[-1]} call {call}? Answer yes or no."
    if request.kind == "in_doubt":
        return f"The call {call} was interrupted, and may have taken effect. Run it again? Answer yes or no."
    return request.question or ""


class TaskView:
    """A run as one caller sees it."""

    def __init__(self, client: Client, run: Run) -> None:
        self.client, self.run = client, run
        shown = as_given if client.user_id is not None and run.user_id == client.user_id else str
        self.id, self.context_id = shown(run.run_id), shown(run.session_id or run.run_id)

    @property
    def answerable(self) -> list[Request]:
        caller, run = self.client.caller, self.run
        return [r for r in run.pending if r.is_for_person and (caller is None or caller.may_answer(r, run.user_id))]

    def message(self, id: object, parts: list[a2a.Part], *, from_user: bool = False) -> a2a.Message:
        role = a2a.Role.ROLE_USER if from_user else a2a.Role.ROLE_AGENT
        return a2a.Message(
            message_id=f"{self.id}:{id}", task_id=self.id, context_id=self.context_id, role=role, parts=parts
        )

    def status(self) -> a2a.TaskStatus:
        run = self.run
        status = a2a.TaskStatus(state=state_of(run), timestamp=datetime.fromtimestamp(run.updated, UTC))
        if run.error:
            status.message.CopyFrom(self.message("error", [text_part(as_given(str(run.error)))]))
        elif run.pending:
            status.message.CopyFrom(self._pause())
        return status

    def _pause(self) -> a2a.Message:
        first = (self.answerable or [r for r in self.run.pending if r.is_for_person] or self.run.pending)[0]
        if not first.is_for_person:
            return self.message(first.id, [text_part(f"Waiting for {first.describe_wait()}.")])
        who = f"someone with the role {' or '.join(first.approvers)}" if first.approvers else "the task's own user"
        parts = [text_part(_prompt(first) if self.answerable else f"Waiting for {who} to answer.")]
        if [request.kind for request in self.run.pending] != ["question"]:
            parts += parts_of({"pending": self.client.public(self.run)["pending"]})
        return self.message(first.id, parts)

    def artifact(self) -> a2a.Artifact:
        output = self.run.output
        has_files = any(isinstance(item, File) for item in (output if isinstance(output, list | tuple) else [output]))
        return a2a.Artifact(artifact_id=OUTPUT, parts=parts_of(output if has_files else self.run.to_dict()["output"]))

    async def task(self, history: int | None, *, artifacts: bool = True) -> a2a.Task:
        """`history` is how many of the latest messages to give. None is all."""
        task = a2a.Task(id=self.id, context_id=self.context_id, status=self.status())
        if artifacts and self.run.status == "completed":
            task.artifacts.append(self.artifact())
        if history != 0:
            task.history.extend((await self._history())[-(history or 0) :])
        return task

    async def _history(self) -> list[a2a.Message]:
        messages, asked = [self.message("input", parts_of(self.run.input), from_user=True)], set[str]()
        for event in await self.client.events(self.run.run_id):
            if isinstance(event, e.InputRequestedEvent) and event.request.is_for_person:
                asked.add(event.request.id)
                messages.append(self.message(event.request.id, [text_part(_prompt(event.request))]))
            elif isinstance(event, e.InputAnsweredEvent) and event.request_id in asked and not event.expired:
                answer = {True: "yes", False: "no", None: event.value}[event.approved]
                messages.append(self.message(event.seq, parts_of(answer), from_user=True))
        return messages


def history_length(asked: Any) -> int | None:
    if asked.history_length < 0:
        raise a2a.InvalidParamsError("historyLength cannot be negative.")
    return int(asked.history_length) if asked.HasField("history_length") else None


async def list_tasks(client: Client, member: str | None, asked: a2a.ListTasksRequest) -> a2a.ListTasksResponse:
    validate_page_size(size := asked.page_size if asked.HasField("page_size") else _PAGE_SIZE)
    history, session_id = history_length(asked) or 0, asked.context_id and await client.find_session(asked.context_id)
    statuses = [status for status, state in _STATES.items() if state == asked.status and status != "interrupted"]
    if asked.status == State.TASK_STATE_INPUT_REQUIRED:
        statuses = ["paused"]
    found: list[tuple[tuple[int, str], TaskView]] = []
    for status in statuses if asked.status else [None]:
        for run in await client.runs(session_id=session_id or None, member=member, status=status, limit=_MOST_LISTED):
            view, moment = TaskView(client, run), round(run.updated * 1e6) * 1000
            if asked.status in (0, state_of(run)) and moment >= asked.status_timestamp_after.ToNanoseconds():
                found.append(((moment, view.id), view))
    found.sort(key=lambda item: item[0], reverse=True)
    start = _page_start(asked.page_token) if asked.page_token else None
    rest = [item for item in found if start is None or item[0] < start]
    return a2a.ListTasksResponse(
        tasks=[await view.task(history, artifacts=asked.include_artifacts) for _, view in rest[:size]],
        next_page_token=encode_list_tasks_cursor(ListTasksCursor(*rest[size - 1][0])) if len(rest) > size else "",
        page_size=size,
        total_size=len(found),
    )


def _page_start(token: str) -> tuple[int, str]:
    if cursor := decode_list_tasks_cursor(token):
        return cursor.timestamp_ns or 0, cursor.task_id
    raise a2a.InvalidParamsError("pageToken is not the nextPageToken of an earlier page.")
