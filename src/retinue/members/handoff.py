"""Members that pass one conversation on."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Literal, Unpack, get_args

from retinue.core.context import Output
from retinue.core.errors import ConfigError, LimitError, RunError, StuckError, suggestion
from retinue.core.events import HandoffEvent
from retinue.core.jsonio import as_text
from retinue.core.messages import Message, ToolSpec
from retinue.core.patterns import FINISH, PatternContext
from retinue.core.values import to_json
from retinue.member import Member, MemberOptions, Pattern
from retinue.members.agent import Agent
from retinue.members.agent_loop import TRANSFER
from retinue.members.arguments import as_count, find_member, most_history_needed, require_members
from retinue.tools.ask import text_parameter
from retinue.tools.base import safe_name

OnAnswer = Literal["finish", "stay", "next", "ask_user"]

_FINISH = ToolSpec(
    FINISH, "End the conversation with your final answer.", text_parameter("answer", "The whole answer.")
)
_NO_PARAMETERS = {"type": "object", "properties": {}, "additionalProperties": False}
_IDLE_VISITS = 2  # how often one member may get the conversation back with no work done in between


class Handoff(Pattern[Output]):
    """Members pass the conversation on with `transfer_to_<member>`. The first starts; in a session, the last holder.

    `routes` says who can reach whom. `on_answer` says what follows when a member answers without handing off.
    `max_turns` bounds how often the conversation is given to a member between two replies from the user.
    """

    kind = "handoff"

    def __init__(
        self,
        *,
        name: str,
        members: Iterable[Member[Any]],
        routes: Mapping[str, Iterable[str]] | None = None,
        on_answer: OnAnswer | Mapping[str, OnAnswer] = "finish",
        max_turns: int = 20,
        **options: Unpack[MemberOptions],
    ) -> None:
        self.members, self.max_turns = require_members(name, members), as_count(name, "max_turns", max_turns)
        self.history_needed = most_history_needed(self.members)
        self._by_name = {member.name: member for member in self.members}
        self._has_routes = routes is not None
        self.routes = MappingProxyType(self._read_routes(name, routes))
        self.on_answer = MappingProxyType(self._read_modes(name, on_answer))
        self._targets = {safe_name(TRANSFER + member.name): member for member in self.members}
        if len(self._targets) < len(self.members):
            raise ConfigError(f"{name}: two members' names give the same {TRANSFER}... tool name. Rename one.")
        self._specs = {member.name: self._routing_tools(name, member) for member in self.members}
        self._renamed = {old: member for member in self.members for old in member.previous_names}
        self._targets = {safe_name(TRANSFER + old): member for old, member in self._renamed.items()} | self._targets
        super().__init__(name=name, members=self.members, **options)

    def _read_routes(self, name: str, routes: Mapping[str, Iterable[str]] | None) -> dict[str, tuple[str, ...]]:
        if routes is None:
            return {source: tuple(other for other in self._by_name if other != source) for source in self._by_name}
        if not isinstance(routes, Mapping):
            raise ConfigError(f'{name}: routes= takes a dict, such as {{"triage": ["billing"]}}.')
        exits: dict[str, tuple[str, ...]] = dict.fromkeys(self._by_name, ())
        for key, targets in routes.items():
            source = find_member(name, "routes=", key, self.members).name
            listed = targets if isinstance(targets, Iterable) and not isinstance(targets, str) else [targets]
            exits[source] = tuple(
                {find_member(name, f"the route from {source!r}", t, self.members).name: 0 for t in listed}
            )
            if source in exits[source]:
                raise ConfigError(f'{name}: {source!r} has a route to itself. To let it go on, use on_answer="stay".')
        return exits

    def _read_modes(self, name: str, on_answer: OnAnswer | Mapping[str, OnAnswer]) -> dict[str, OnAnswer]:
        modes: dict[str, OnAnswer] = dict.fromkeys(self._by_name, "finish")
        for key, mode in on_answer.items() if isinstance(on_answer, Mapping) else [(key, on_answer) for key in modes]:
            if mode not in get_args(OnAnswer):
                raise ConfigError(
                    f"{name}: on_answer={mode!r} is not known.{suggestion(str(mode), get_args(OnAnswer))}"
                )
            member = find_member(name, "on_answer=", key, self.members)
            if mode != "stay" or member.joins_conversations:  # only an agent can call `finish`
                modes[member.name] = mode
        return modes

    def _routing_tools(self, name: str, member: Member[Any]) -> tuple[ToolSpec, ...]:
        specs = [
            ToolSpec(tool, f"Hand the conversation to {target.name}. {target.description}".strip(), _NO_PARAMETERS)
            for tool, target in self._targets.items()
            if target.name in self.routes[member.name]
        ]
        if self.on_answer[member.name] in ("stay", "ask_user"):
            specs.append(_FINISH)
        for spec in specs:
            if isinstance(member, Agent) and spec.name in member._fixed:
                raise ConfigError(
                    f"{name}: {member.name!r} has a tool named {spec.name!r}, which the handoff needs. Rename it."
                )
        return tuple(specs)

    async def act(self, ctx: PatternContext, input: Any) -> Any:
        conversation, turn, turns_left = ctx.conversation(), 0, self.max_turns
        holder = (self._renamed | self._by_name).get(conversation.last_holder or "", self.members[0])
        sender: Member[Any] | None = None
        idle = [holder.name]  # who has held it since anything was done
        while turns_left:
            turn, turns_left = turn + 1, turns_left - 1
            before = len(conversation.messages)
            target, output, answered = await self._give_turn(ctx, turn, holder, sender)
            if answered or any(m.role == "tool" and not m.is_error for m in conversation.messages[before:]):
                idle = [holder.name]
            if answered:
                mode = "finish" if conversation.route else self.on_answer[holder.name]
                target = self._next(holder) if mode == "next" else None
                if mode == "ask_user":
                    reply = await ctx.ask(as_text(to_json(output)), step=f"q{turn}")
                    conversation.say(Message("user", as_text(to_json(reply))), step=f"~reply{turn}")
                    turns_left = self.max_turns
                elif mode != "stay" and target is None:
                    return output
            if target:
                idle.append(target.name)
                if idle.count(target.name) > _IDLE_VISITS:
                    raise ctx.error(
                        StuckError, f"The conversation is going round with no work done: {' -> '.join(idle)}."
                    )
                conversation.record(HandoffEvent, step=f"~hop{turn}", source=holder.name, target=target.name)
                sender, holder = holder, target
            if conversation.messages[-1].role == "assistant":  # some providers refuse to continue from their own turn
                # Unless it is told to act, a small model may repeat the last holder's "I will transfer you".
                handed_over = f"{holder.name}, it is your turn. Do what is left of the user's request."
                conversation.say(handed_over if target else "Go on, or finish.", step=f"~note{turn}")
        raise ctx.error(LimitError, f"Nobody finished in {self.max_turns} turns. Raise max_turns, or change on_answer.")

    async def _give_turn(
        self, ctx: PatternContext, turn: int, holder: Member[Any], sender: Member[Any] | None
    ) -> tuple[Member[Any] | None, Any, bool]:
        """Give a member the conversation. Returns who is to have it next, its output, and whether that is an answer."""
        conversation = ctx.conversation()
        try:
            output = await conversation.give_turn(holder, shared=True, routes=self._specs[holder.name], step=f"h{turn}")
        except RunError as error:
            if (fallback := sender or self._next(holder)) is None:
                raise  # nobody is left to go on with the conversation
            reason = f": {error.args[0]}" if ctx.contain(error) else "."
            conversation.say(f"{holder.name} failed{reason}", step=f"~said{turn}")
            return fallback, None, False
        if (route := conversation.route) and route.name != FINISH:
            return self._targets[route.name], output, False
        return None, output, True

    def _next(self, holder: Member[Any]) -> Member[Any] | None:
        line = (
            [self._by_name[n] for n in self.routes[holder.name]]
            if self._has_routes
            else self.members[self.members.index(holder) + 1 :]
        )
        return line[0] if line else None
