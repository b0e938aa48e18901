import asyncio
import threading

from retinue import Agent, GroupChat, Handoff, Loop, Parallel, Pipeline, Team, tool, workflow
from retinue.testing import ScriptedModel, call

KINDS = ["agent", "team", "handoff", "group_chat", "pipeline", "parallel", "loop", "workflow", "nested"]
PATIENCE = 30


def agent(*replies, name="clerk", respond=None, **options):
    return Agent(name=name, model=ScriptedModel(*replies, respond=respond), **options)


def echo(request):
    return f"re: {request.messages[-1].text}"


def in_order(*replies, log=None):
    """Picks each reply by how far the exchange has got, so that it works in any process."""

    def respond(request):
        start = max(i for i, message in enumerate(request.messages) if message.role == "user")
        position = sum(message.role == "assistant" for message in request.messages[start:])
        assert_valid(request.messages)
        if log:
            log(f"model {replies[position]}")
        return replies[position]

    return respond


def inside(kind, clerk, log=None):
    """A member of this kind that does some work of its own and then runs `clerk`."""
    first = agent(name="first", respond=in_order("over to you", log=log))
    match kind:
        case "agent":
            return clerk
        case "team":
            model = ScriptedModel(respond=in_order(call(f"ask_{clerk.name}", task="pay"), "all done", log=log))
            return Team(name="team", members=[clerk], model=model)
        case "handoff":
            triage = agent(name="triage", respond=in_order(call(f"transfer_to_{clerk.name}"), log=log))
            return Handoff(name="handoff", members=[triage, clerk])
        case "group_chat":
            return GroupChat(name="group_chat", members=[first, clerk], max_turns=2)
        case "pipeline":
            return Pipeline(name="pipeline", members=[first, clerk])
        case "parallel":
            return Parallel(name="parallel", members=[first, clerk])
        case "loop":
            return Loop(name="loop", members=[first, clerk], until=lambda output: True)
        case "workflow":

            @workflow
            async def flow(ctx, input):
                return await ctx.call(clerk, await ctx.call(first, input))

            return flow
    return inside("handoff", inside("team", inside("workflow", clerk, log), log), log)


def payer(paid, **options):
    @tool(**options)
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return f"paid {amount}"

    return pay


def approve(runner, result, answer=True, **options):
    assert result.status == "paused"
    return runner.resume(result.run_id, answers={request.id: answer for request in result.pending}, **options)


def texts(messages):
    return [message.text for message in messages]


def results(messages):
    return [message.text for message in messages if message.role == "tool"]


def assert_valid(messages):
    """Every tool call is followed by exactly one result."""
    waiting = []
    for message in messages:
        if message.role == "tool":
            assert waiting and waiting.pop(0) == message.call_id, messages
        else:
            assert not waiting, messages
            waiting = [tool_call.id for tool_call in message.tool_calls]
    assert not waiting, messages


class Gate:
    """Holds a run until the test lets it go."""

    def __init__(self):
        self._reached, self._opened = threading.Event(), threading.Event()

    async def hold(self):
        self._reached.set()
        while not self._opened.is_set():
            await asyncio.sleep(0.002)

    def reached(self):
        assert self._reached.wait(PATIENCE)

    def open(self):
        self._opened.set()

    def then(self, reply):
        async def held(request):
            await self.hold()
            return reply

        return held

    def tool(self, **options):
        async def work() -> str:
            """Work."""
            await self.hold()
            return "worked"

        return tool(**options)(work)
