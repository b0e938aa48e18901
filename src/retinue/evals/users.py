"""The user's side of a trial: a script, or a model that plays them."""

from collections.abc import Sequence
from typing import cast

from retinue.core.errors import RetinueError
from retinue.core.failures import describe
from retinue.core.messages import Message, ModelRequest
from retinue.core.usage import NO_USAGE
from retinue.evals.cases import Case
from retinue.models import Model, get_reply

STOP = "###STOP###"
_GREETING = "Hello. How can I help?"
_INSTRUCTIONS = f"""\
You play a person who is talking to an assistant. Write only that person's next message, briefly and in their own words.
Give a detail when it is needed, and never make one up: if it is not below, you do not know it.
Once you have what you came for, or it is clear that you will not get it, reply with {STOP} alone.

The person:
"""


class UserFailed(RetinueError):
    """The model that plays the user failed, which says nothing about the member."""


class User:
    """Is told each thing that the member says, and gives the user's reply, or None when they have no more to say."""

    def __init__(self, case: Case, model: Model | None) -> None:
        self.usage = NO_USAGE
        self._case, self._model, self._replies = case, model, iter(case.replies)
        self._answers = list(cast("Sequence[dict[str, str | None]]", case.answers))
        self._turns = 0
        self._messages = [Message("user", _GREETING)]  # as its model sees them, with the roles changed over

    async def open(self) -> str:
        """The first message, for a case that has no input."""
        if (text := await self._play()) is None:
            raise UserFailed("The played user ended the conversation before it began.")
        return text

    def has_said(self, text: str) -> None:
        self._turns += 1
        self._messages.append(Message("assistant", text))

    async def answer(self, question: str) -> str | None:
        """One that was given to this very question comes first, as parallel members may ask in any order."""
        if not self._answers:
            return await self.reply_to(question)
        position = next((n for n, each in enumerate(self._answers) if each.get("question") == question), 0)
        return self._answers.pop(position)["answer"]

    async def reply_to(self, text: str) -> str | None:
        if self._case.user is None:
            return next(self._replies, None)
        self._messages.append(Message("user", text or "(no reply)"))
        return await self._play() if self._turns < self._case.max_turns else None

    async def _play(self) -> str | None:
        assert self._model is not None
        request = ModelRequest(instructions=f"{_INSTRUCTIONS}{self._case.user}", messages=list(self._messages))
        try:
            reply = await get_reply(self._model, request)
        except Exception as error:
            raise UserFailed(f"The played user failed with {describe(error)}") from error
        self.usage += reply.usage
        if STOP in reply.text or not reply.text.strip():
            return None
        self.has_said(reply.text)
        return reply.text
