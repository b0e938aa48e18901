"""Finds the pieces of a run's output among its events, for a protocol that cannot take text back.

Until a model's reply has ended, nobody knows whether it is the answer or the preamble to a tool call, or whether a
hook will replace it. So text is let through as it is written only from an agent that can do nothing but answer.
"""

from collections.abc import Iterable
from typing import Any

from retinue.core import events
from retinue.core.hooks import Hooks
from retinue.member import Member
from retinue.server.problems import Problem


def _only_answers(member: Member[Any], hooks: Iterable[Hooks]) -> tuple[str, ...] | None:
    """The path of the agent whose every word is `member`'s output, if there is one."""
    if any(hook.after_model or hook.after_run for hook in (*hooks, *member.hooks)) or member.output_type:
        return None
    if member.kind == "pipeline" and (inner := _only_answers(member.members[-1], ())):
        alone = [child.name for child in member.members].count(inner[0]) == 1
        return (member.name, *inner) if alone else None
    return (member.name,) if member.kind == "agent" and not getattr(member, "tools", ()) else None


class Answer:
    def __init__(self, member: Member[Any], hooks: Iterable[Hooks]) -> None:
        self._path = _only_answers(member, hooks)
        self._pieces: list[str] = []  # of the latest reply
        self._sent: list[str] = []
        self._flowing = False

    def live(self, event: events.Event) -> str:
        """What can be sent now."""
        is_aside = getattr(event, "purpose", None) == "other"
        if isinstance(event, events.ModelCallStartedEvent | events.TextResetEvent) and not is_aside:
            self._pieces = []
            # Once text has gone out, a second reply can only be checked against it at the end.
            self._flowing = event.path == self._path and not self._sent
        if not isinstance(event, events.TextDeltaEvent):
            return ""
        self._pieces.append(event.text)
        if not self._flowing:
            return ""
        self._sent.append(event.text)
        return event.text

    def rest(self, output: str) -> list[str]:
        """What is left to send, in the model's own pieces if they are known: some clients refuse a long chunk."""
        sent = "".join(self._sent)
        if not output.startswith(sent):
            raise Problem(409, "answer_restarted", "The model started over, so the text so far is not its answer.")
        if not sent and "".join(self._pieces) == output:
            return self._pieces
        return [output[len(sent) :]]
