"""Takes an attempt's answers through the steps in `answers`, and past the hooks that guard replies."""

from collections.abc import Mapping
from typing import Any

from retinue.core.callers import Caller
from retinue.core.events import InputRequestedEvent
from retinue.core.jsonio import dumps, loads
from retinue.engine.execution.journal import Journal
from retinue.engine.execution.settings import Runnable
from retinue.engine.format.inputs import answer_in
from retinue.engine.format.records import Record, RunRequest
from retinue.engine.replay.index import Index
from retinue.engine.service.answers import Answer, answer_records, post_answers, post_expiries, read_answers, unanswered
from retinue.engine.service.attempt import Attempt
from retinue.engine.service.guard import MessageGuard
from retinue.engine.service.turns import question_of
from retinue.stores.base import Lease, RunRow, Store
from retinue.stores.keys import key_of


class Answering:
    def __init__(self, member: Runnable[Any], store: Store, guard: MessageGuard) -> None:
        self._member, self._store, self._guard = member, store, guard

    async def guard_reply(self, attempt: Attempt, row: RunRow, request: RunRequest) -> None:
        """A new run's input is stored at once. If it is going to be the reply to a question, the hooks see it first."""
        session = await self._store.session(row.session_key)
        asking = session and session.open_run and await self._store.get(key_of(session.open_run, row.tenant))
        if asking and asking.user_id == row.user_id and question_of(asking) and not request.supersede:
            said = await self._guard.check(asking, text := answer_in(request), attempt.dependencies, attempt.metadata)
            if said != text:
                request.input, request.shape = said, None
            row.request, attempt.is_reply_checked = dumps(request), True

    async def check(
        self,
        attempt: Attempt,
        row: RunRow,
        records: list[Record],
        answers: Mapping[str, Any],
        by: Caller | None,
        reply: RunRow | None = None,
    ) -> list[Answer]:
        """Raises if an answer is refused, and changes nothing. `reply` is the new run whose message is the answer."""
        index, metadata = Index().catch_up(records), reply and loads(reply.metadata)
        checked = read_answers(index, row, answers, by, self._member)
        if self._guard.hooks and not attempt.is_reply_checked:
            questions = [id for id in answers if (r := index.requests[id].first) and r.event.request.kind == "question"]
            replies = {
                id: await self._guard.check(row, answers[id], attempt.dependencies, metadata) for id in questions
            }
            checked = read_answers(index, row, {**answers, **replies}, by, self._member)
        unanswered(index, (), checked)  # a denial that comes too late must not look as if it had been heeded
        checked[0].metadata = metadata or None
        return checked

    async def post(self, attempt: Attempt, row: RunRow, records: list[Record], answers: list[Answer]) -> bool:
        """Whether any was new, and is now stored."""
        return await post_answers(self._store, row, Index().catch_up(records), answers, attempt.given)

    async def journal(self, attempt: Attempt, lease: Lease, records: list[Record]) -> list[Record]:
        """Copy the new answers in the run's mail to its journal and to `records`, and return them."""
        journal = Journal(lease, records, lambda _: None)
        if any(type(r.event) is InputRequestedEvent and r.event.request.until for r in records):
            await post_expiries(self._store, lease.row, journal.index())
        if not (mail := await self._store.mail(lease.row.key)):
            return []
        attempt.mail_seen = mail[-1].number
        for record in (added := answer_records(journal.index(), journal.seq, mail)):
            journal.add(record)
        await journal.commit()
        if journal.error:
            raise journal.error
        return added
