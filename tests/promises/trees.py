"""Random trees of every member kind. What a member does depends only on the seed and on what it is sent."""

import asyncio
import contextlib
import dataclasses
import random

from retinue import (
    Agent,
    Context,
    ErrorPolicy,
    GroupChat,
    Handoff,
    Hooks,
    Loop,
    ModelError,
    Parallel,
    Pattern,
    Pipeline,
    RunError,
    Team,
    ask_user,
    tool,
    workflow,
)
from retinue.core.context import current_step
from retinue.testing import ScriptedModel, call
from retinue.tools import Knowledge, Memory, ToolSearch, Toolset

METADATA = {"trace": "t-4417", "tags": {"a": [1]}}
TOKEN = object()
SOON = 0.002  # seconds. Nobody answers a request that expires, so each run of a tree goes the same way.
KNOWLEDGE = Knowledge()
POLICIES = [
    *[None] * 4,
    "report",
    "ignore",
    "raise",
    ErrorPolicy("report", retries=1),
    ErrorPolicy("raise", retries=1, siblings="finish"),
]


class Boom(Exception):
    pass


@dataclasses.dataclass
class Query:
    tags: set[str]


class Offering(Toolset):
    def __init__(self, tools):
        self.offered = tools

    async def tools(self, ctx):
        return self.offered


class Panel(Pattern):
    """A user's own pattern, which names none of its steps."""

    async def act(self, ctx, input):
        conversation = ctx.conversation()
        for member in self.members[:: await ctx.decide(lambda: -1)]:
            try:
                await conversation.give_turn(member)
            except RunError as error:
                if ctx.contain(error):
                    conversation.say(f"{member.name} failed.")
        return "heard"


def history_fault(messages):
    waiting = []
    for message in messages:
        if message.role == "tool":
            if not waiting or waiting.pop(0) != message.call_id:
                return f"a result has no call: {message}"
        elif waiting:
            break
        else:
            waiting = [c.id for c in message.tool_calls]
    return "a call has no result" if waiting else None


class Tree:
    """`work` lists (kind, run id, step) for each model call and effect. `faults` lists promises broken from inside.

    A tree that is not `wide` is the one that release 0.1 made from the same seed, whose journals are kept as a test. So
    whatever is added here must take its choices from `sometimes`.
    """

    def __init__(self, seed, *, pauses=False, on_work=None, wide=True):
        self.random, self.pauses, self.on_work = random.Random(seed), pauses, on_work
        self.jitter, self.wide, self.prices = random.Random(seed), wide and random.Random(f"wide {seed}"), {None}
        self.work, self.faults, self.names = [], [], 0
        self.failing = self.random.choice([0, 0, 0.1, 0.25])
        self.root = self.member(self.random.randint(1, 3))
        self.hooks = [Hooks(before_model=self.look, before_tool=self.look)]
        if self.random.random() < 0.3:
            self.hooks.append(
                Hooks(before_run=self.look, after_run=self.look, after_model=self.look, after_tool=self.look)
            )

    def sometimes(self, chance):
        return self.wide and self.wide.random() < chance

    def look(self, ctx, *_):
        seen = ctx.metadata, ctx.user_id, ctx.session_id, ctx.dependencies.get("token")
        if seen != (METADATA, "u", "s", TOKEN):
            self.faults.append(f"{ctx.path} saw {seen}")

    def note(self, kind):
        step = current_step.get()
        self.work.append((kind, step.frame.run_id, step.key))
        if self.on_work:
            self.on_work(self.work[-1])

    async def dawdle(self):
        for _ in range(self.jitter.choice([0, 0, 1, 3, 20])):
            await asyncio.sleep(0)

    def member(self, depth):
        self.names += 1
        kinds = [
            self.team,
            self.team,
            self.handoff,
            self.chat,
            self.pipeline,
            self.parallel,
            self.loop,
            self.flow,
            self.flow,
        ]
        make = self.random.choice(kinds) if depth else self.agent
        return make(depth, name=f"m{self.names}x", on_error=self.random.choice(POLICIES))

    def members(self, depth, most=3):
        return [self.member(self.random.randint(0, depth - 1)) for _ in range(self.random.randint(1, most))]

    def effect(self, name, owner):
        fails, safe = self.random.random() < self.failing, self.random.random() < 0.3
        self.prices.add(price := self.sometimes(0.7) and self.wide.randint(1, 10**6))

        def act(ctx):
            self.look(ctx)
            self.note("safe" if safe else "effect")
            ctx.state["count"] = ctx.state.get("count", 0) + 1
            ctx.state.setdefault("keys", []).append(ctx.idempotency_key)
            if price and ctx.state.get("price") != price:
                ctx.state["price"] = price
            if fails:
                raise Boom(name)
            return f"private-{owner}"

        async def function(ctx: Context) -> str:
            await self.dawdle()
            result = act(ctx)
            await self.dawdle()
            return result

        function.__name__ = name
        return function, safe

    def agent(self, depth, name, kind=Agent, **options):
        tools, rounds = [], [[], []]
        for number in range(self.random.randint(0, 2)):
            function, safe = self.effect(f"do_{name}_{number}", name)
            gated = self.pauses and self.random.random() < 0.25
            rules = {"requires_approval": gated, "expires": SOON if gated and self.sometimes(0.3) else None}
            tools.append(tool(function, idempotent=safe, sequential=self.random.random() < 0.2, **rules))
            self.random.choice(rounds).append(call(function.__name__))
        for member in options.get("members", ()):
            self.random.choice(rounds).append(call(f"ask_{member.name}", task=f"task for {member.name}"))
        if self.pauses and self.random.random() < 0.15:
            tools.append(ask_user)
            self.random.choice(rounds).append(call("ask_user", question=f"{name}?"))
        rounds = [calls for calls in rounds if calls]
        fails, hands_off = self.random.random() < self.failing / 2, self.random.random() < 0.6

        async def respond(request):
            self.note("model")
            self.check_request(name, request)
            await self.dawdle()
            made = [c.name for message in request.messages for c in message.tool_calls if message.author == name]
            offered = [spec.name for spec in request.tools]
            for calls in rounds:
                if calls[0].name not in made:
                    return calls
            if fails:
                raise ModelError(f"{name} is down", status=500)
            if hands_off and (routes := [n for n in offered if n.startswith("transfer_to_")]):
                return call(routes[0])
            return call("finish", answer=f"{name} done") if "finish" in offered else f"{name} done"

        if tools and self.sometimes(0.15):
            rounds.insert(0, [call("search_tools", query=" ".join(tool.name for tool in tools))])
            tools = [ToolSearch(tools)]
        elif self.sometimes(0.3):
            tools = [Offering(tools)]
        if self.sometimes(0.1):
            rounds.append([call("remember", text=f"Met {name}."), call("search_knowledge", query="tea")])
            noticer = ScriptedModel(respond=lambda _: {"facts": [{"text": f"Heard {name}."}]}, record=False)
            tools += [Memory(auto_recall=True, extract_with=noticer), KNOWLEDGE]
        return kind(name=name, tools=tools, model=ScriptedModel(respond=respond, record=False), **options)

    def check_request(self, name, request):
        if fault := history_fault(request.messages):
            self.faults.append(f"{name}: {fault}")
        frame = current_step.get().frame
        for message in request.messages:
            if "t-4417" in message.text or any(c.name.startswith("transfer_to") for c in message.tool_calls):
                self.faults.append(f"{name} was sent {message}")
            shares = frame.join and frame.join.how == "shares"
            if "private-" in message.text and message.text != f"private-{name}" and not shares:
                self.faults.append(f"{name} was sent another member's {message.text}")
        first = next(message for message in request.messages if not message.text.startswith("Remembered about"))
        if frame.called_as.endswith("/run") and first.text != f"task for {name}":
            self.faults.append(f"the delegate {name} was sent {first.text}")

    def team(self, depth, **options):
        return self.agent(depth, kind=Team, members=self.members(depth), verbatim=self.random.random() < 0.2, **options)

    def handoff(self, depth, **options):
        members = self.members(depth)
        routes = {member.name: [later.name for later in members[i + 1 :]] for i, member in enumerate(members)}
        return Handoff(
            members=members, routes=routes, on_answer=self.random.choice(["finish", "next", "stay"]), **options
        )

    def chat(self, depth, **options):
        members = self.members(depth)
        speaker = self.random.choice(["round_robin", lambda said: members[len(said) % len(members)]])
        until = self.random.choice([None, lambda said: len(said) > 2])
        chat = GroupChat(members=members, speaker=speaker, until=until, max_turns=self.random.randint(1, 3), **options)
        return Panel(members=members, **options) if self.sometimes(0.3) else chat

    def pipeline(self, depth, **options):
        return Pipeline(members=self.members(depth), **options)

    def parallel(self, depth, **options):
        return Parallel(members=self.members(depth), **options)

    def loop(self, depth, **options):
        until = self.random.choice([None, lambda output: True])
        return Loop(members=self.members(depth, 2), until=until, max_rounds=2, **options)

    def flow(self, depth, name, **options):
        members, (function, safe) = self.members(depth, 2), self.effect(f"step_{name}", name)
        style = self.random.choice(["each", "catch", "gather", "group", "map"])
        asks, fails = self.pauses and self.random.random() < 0.3, self.random.random() < self.failing / 2

        async def step():
            return await function(current_step.get().context)

        seconds, searches = self.sometimes(0.3) and self.wide.choice([0.001, 0.004]), self.sometimes(0.5)
        answer_type = dataclasses.make_dataclass("Answer", [(name, int, 0)])  # every flow's has the same name

        waits = [kind for kind in ("timer", "signal", "timeout", "expiry") if self.pauses and self.sometimes(0.15)]

        async def wait(ctx):
            if "timer" in waits:
                await ctx.sleep(SOON)
            if "signal" in waits and (got := await ctx.receive(ctx.run_id)) != f"for {ctx.run_id}":
                self.faults.append(f"{name} received {got}")
            with contextlib.suppress(TimeoutError):
                if "timeout" in waits:
                    self.faults.append(await ctx.receive("never", timeout=SOON))
            with contextlib.suppress(TimeoutError):
                if "expiry" in waits:
                    self.faults.append(await ctx.ask("Too late?", expires=SOON))

        async def search(query) -> answer_type:
            return answer_type(len(query.tags))

        async def call_late(ctx, member):
            if seconds:
                await asyncio.sleep(seconds)
            return await ctx.call(member, name)

        async def body(ctx, input):
            self.look(ctx)
            ctx.emit("began")
            if searches:
                found = await ctx.step(search, Query({"red", "green", "blue", "black"}), idempotent=True)
                if found != answer_type(4):
                    self.faults.append(f"{name} got {found} from its search")
            if style == "gather":
                calls = [call_late(ctx, member) for member in members]
                await asyncio.gather(ctx.step(step, idempotent=safe), *calls, wait(ctx))
            elif style == "group":
                async with asyncio.TaskGroup() as group:
                    for member in members:
                        group.create_task(call_late(ctx, member))
            elif style == "map":
                await ctx.map(members[0], ["one", "two"], concurrency=len(members))
            else:
                for member in members:
                    try:
                        await ctx.call(member, name)
                    except RunError:
                        if style != "catch":
                            raise
                await ctx.step(step, idempotent=safe)
            if style != "gather":
                await wait(ctx)
            if asks:
                await ctx.ask(f"{name}?")
            if fails:
                raise Boom(name)
            return {"from": name}

        return workflow(body, name=name, **options)
