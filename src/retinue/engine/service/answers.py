"""The answers to a run's requests, from the caller to the journal.

Only a run's owner can write its journal, and the run may be busy. So each call's answers are first left in the run's
mail, whose order decides between people who answer at once. Whoever next takes the run copies them into the journal.
"""

import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct

from retinue.core.callers import Caller
from retinue.core.errors import ConfigError, ForbiddenError, ToolError, suggestion
from retinue.core.events import InputAnsweredEvent
from retinue.core.jsonio import dumps, loads
from retinue.core.objects import Unstorable
from retinue.core.pauses import Approve, Deny, Outcome, Request
from retinue.core.values import copy_json, freeze, to_json
from retinue.engine.execution.checks import walk
from retinue.engine.execution.settings import Runnable
from retinue.engine.format import keys
from retinue.engine.format.given import coming_after
from retinue.engine.format.records import Record, place_of
from retinue.engine.format.writes import Write
from retinue.engine.replay.index import Index
from retinue.stores.base import Mail, RunRow, Store
from retinue.tools.arguments import schema_parser
from retinue.tools.base import Tool

_EXPECTED = {
    "approval": "True, False or Deny(reason), or Approve(arguments={...}) to change the call",
    "question": "the reply",
    "in_doubt": "True to run it again, False to leave its outcome unknown, or Outcome(value)",
}
_NO_LIMIT = 2**62  # each piece of mail that is stored answers an open request, which bounds their number


class Answer(Struct, omit_defaults=True):
    request_id: str
    approved: bool | None = None
    value: Any = None
    shape: Any = None
    arguments: dict[str, Any] | None = None
    by: str | None = None
    writes: Sequence[Write] = ()  # the caller's `state=` and `frontend=`, on one of its answers
    expired: bool = False
    metadata: dict[str, Any] | None = None


def read_answers(
    index: Index, row: RunRow, answers: Mapping[str, Any], by: Caller | None, member: Runnable[Any]
) -> list[Answer]:
    """Raises ConfigError if one is wrong, and ForbiddenError if one is not the caller's to give."""
    found = []
    for request_id, given in answers.items():
        recorded = index.requests.get(request_id)
        if recorded is None or recorded.first is None:
            waiting = [key for key, node in index.requests.items() if not (node.done or node.is_given_up)]
            hint = suggestion(str(request_id), waiting) or " It has no open requests."
            raise ConfigError(f"The run has no request {request_id!r}.{hint}")
        request = recorded.first.event.request
        if not request.is_for_person:
            raise ConfigError(f"The request {request_id!r} takes no answer: it waits for {request.describe_wait()}.")
        if by and not by.may_answer(request, row.user_id):
            raise _forbidden(request)
        if recorded.done.event.expired if recorded.done else _has_expired(request):
            raise ConfigError(f"The request {request_id!r} has expired. Runner.wake() goes on without it.")
        if not recorded.done and recorded.is_given_up:
            raise ConfigError(f"The request {request_id!r} takes no answer now: the run has gone on without it.")
        if given is True and recorded.segment == keys.UNRECORDED:
            raise ConfigError(
                f"The run is on recorded tools, so {request.tool!r} cannot run. Give its outcome, or go on without it."
            )
        answer = _read(request, given)
        if answer.arguments is not None and not recorded.done:
            _check_arguments(request, answer.arguments, member, recorded.first.parameters)
        answer.by = by.user_id if by else None
        found.append(answer)
    return found


async def post_answers(
    store: Store, row: RunRow, index: Index, answers: Sequence[Answer], writes: Sequence[Write]
) -> bool:
    """Store all of the answers or none. Returns False if the run had them all already, or has closed."""
    if not (new := unanswered(index, await store.mail(row.key), answers)):
        return False
    new[0].writes = writes
    if await store.post(row.key, None, dumps(new), limit=_NO_LIMIT) == "closed":
        return False
    mail = await store.mail(row.key)
    unanswered(index, mail, new)  # someone else's may have got there first
    return bool(mail)


async def post_expiries(store: Store, row: RunRow, index: Index) -> None:
    """An expiry goes through the mail like an answer, so that of the two, the first to be stored wins."""
    for recorded in index.requests.values():
        request = recorded.first and not (recorded.done or recorded.is_given_up) and recorded.first.event.request
        if request and request.is_for_person and _has_expired(request):
            answer = Answer(request.id, False if request.kind == "approval" else None, expired=True)
            with contextlib.suppress(ConfigError):  # an answer came in time
                await post_answers(store, row, index, [answer], ())


def _has_expired(request: Request) -> bool:
    return request.until is not None and request.until <= time.time()


def unanswered(index: Index, mail: Iterable[Mail], answers: Sequence[Answer]) -> list[Answer]:
    """The answers that are in neither the journal nor the mail. Raises ConfigError if one of those has another."""
    standing = _in_journal(index) | {answer.request_id: answer for answer, _ in _in_mail(index, mail)}
    for answer in answers:
        if _differs(answer, standing):
            raise ConfigError(f"The request {answer.request_id!r} already has a different answer.")
    return [answer for answer in answers if answer.request_id not in standing]


def answer_records(index: Index, seq: int, mail: Iterable[Mail]) -> list[Record]:
    """The records, numbered on from `seq`, for the answers that are in the mail and not yet in the journal."""
    records = list[Record]()
    for answer, moment in _in_mail(index, mail):
        first = index.requests[answer.request_id].first
        assert first is not None
        event = InputAnsweredEvent(
            *place_of(first.event),
            seq + len(records) + 1,
            moment,
            first.event.step,
            request_id=answer.request_id,
            approved=answer.approved,
            value=answer.value,
            arguments=answer.arguments,
            by=answer.by,
            expired=answer.expired,
            reply_metadata=answer.metadata,
        )
        earlier = chain(index.root.writes(), *(record.writes or () for record in records))
        writes = coming_after(earlier, answer.writes) if answer.writes else None
        records.append(Record(event, shape=answer.shape, writes=writes))
    return records


def _in_journal(index: Index) -> dict[str, Any]:
    return {request_id: recorded.done.event for request_id, recorded in index.requests.items() if recorded.done}


def _in_mail(index: Index, mail: Iterable[Mail]) -> list[tuple[Answer, float]]:
    """The new answers, with their times. A piece of mail that contradicts an earlier answer counts for nothing."""
    standing, found = _in_journal(index), []
    for piece in mail:
        answers = msgspec.convert(loads(piece.data), list[Answer]) if piece.name is None else []
        if all(answer.request_id in index.requests and not _differs(answer, standing) for answer in answers):
            found += [(answer, piece.time) for answer in answers if answer.request_id not in standing]
            standing = {answer.request_id: answer for answer in answers} | standing
    return found


def _differs(answer: Answer, standing: Mapping[str, Any]) -> bool:
    earlier = standing.get(answer.request_id, answer)
    return any(
        getattr(earlier, name) != getattr(answer, name) for name in ("approved", "value", "arguments", "expired")
    )


def _forbidden(request: Request) -> ForbiddenError:
    if not request.approvers:
        return ForbiddenError(f"The request {request.id!r} is for the run's own user, or an admin, to answer.")
    roles = " or ".join(map(repr, request.approvers))
    return ForbiddenError(f"The request {request.id!r} needs someone with the role {roles}, other than the run's user.")


def _read(request: Request, answer: object) -> Answer:
    try:
        match request.kind, answer:
            case "approval" | "in_doubt", bool():
                return Answer(request.id, answer)
            case "approval", Deny(reason=str(reason)):
                return Answer(request.id, False, reason or None)
            case "approval", Approve(arguments=None | {} as arguments):
                changed = to_json(arguments)
                return Answer(request.id, True, arguments=None if changed == request.arguments else changed)
            case "in_doubt", Outcome(value=value):
                return Answer(request.id, None, *freeze(value))
            case "question", _ if answer is not None and not isinstance(answer, bool | Approve | Deny | Outcome):
                return Answer(request.id, None, *freeze(answer))
    except Unstorable as error:
        what = "The arguments for" if isinstance(answer, Approve) else "The answer to"
        raise ConfigError(f"{what} {request.id!r} cannot be stored: {error}.") from None
    raise ConfigError(f"The {request.kind} request {request.id!r} takes {_EXPECTED[request.kind]}, not {answer!r:.80}.")


def _check_arguments(
    request: Request, arguments: dict[str, Any], root: Runnable[Any], parameters: dict[str, Any] | None
) -> None:
    """By the tool itself if an agent lists it. A toolset's tools exist only in a run, so there the schema must do."""
    owners = [member for member in walk(root) if member.name == request.path[-1]]
    tools = {
        t for owner in owners for t in getattr(owner, "tools", ()) if isinstance(t, Tool) and t.name == request.tool
    }
    parse = tools.pop().parse if len(tools) == 1 else schema_parser(request.tool or "", parameters or {})
    try:
        parse(copy_json(arguments))
    except ToolError as mistake:
        problem = str(mistake).removeprefix("Invalid arguments: ")
        raise ConfigError(f"The changed arguments do not fit the tool {request.tool!r}: {problem}") from None
