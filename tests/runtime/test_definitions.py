import copy
import functools
import socket

import pytest
from runtime.support import CONTAINERS, agent

from retinue import (
    Agent,
    ConfigError,
    Context,
    ErrorPolicy,
    GroupChat,
    Handoff,
    Hooks,
    Limits,
    Loop,
    Parallel,
    Pipeline,
    Runner,
    Team,
    tool,
    workflow,
)

a, b = Agent(name="a"), Agent(name="billing")


def untyped(city): ...
def live(connection: socket.socket): ...
def starred(*cities: str): ...
def finish(amount: int): ...
def plain(ctx, input): ...
async def lonely(ctx): ...
def method(self, city: str): ...
def unknown(city: "Nowhere"): ...  # noqa: F821
def prose(city: "the city's name"): ...  # noqa: F722
def misspelt(city: "socket.sokcet"): ...
def two_contexts(ctx, context: Context): ...
async def swapped(text, ctx): ...
def yields():
    yield "progress"


WRONG = {
    "a name is any text": lambda: Agent(name=" "),
    "Did you mean 'instructions'": lambda: Agent(name="x", instruction="Help."),
    "instructions= takes": lambda: Agent(name="x", instructions=["Help."]),
    "takes only ctx": lambda: Agent(name="x", instructions=lambda ctx, agent: "Help."),
    "tools= takes a list": lambda: Agent(name="x", tools=finish),
    "must be a function": lambda: Agent(name="x", tools=["search"]),
    "two of its tools": lambda: Agent(name="x", tools=[finish, finish]),
    "Did you mean 'finish'": lambda: Agent(name="x", tools=[finish], tool_choice="finsh"),
    "output_type has no JSON schema": lambda: Agent(name="x", output_type=socket.socket),
    "model= takes": lambda: Agent(name="x", model=object()),
    "'city'.*has no type": lambda: tool(untyped),
    "'connection'.*ctx.dependencies": lambda: tool(live),
    "'cities'.*Name each": lambda: tool(starred),
    "bound method": lambda: tool(method),
    "Nowhere": lambda: tool(unknown),
    "'city'.*not a type": lambda: tool(prose),
    "sokcet": lambda: tool(misspelt),
    "'context'.*second": lambda: tool(two_contexts),
    "'max'.*no signature": lambda: tool(max),
    "name= and description= take text": lambda: tool(finish, description=["Finish."]),
    "description= takes text": lambda: Agent(name="x", description=("Helps.",)),
    "'finish' is already a tool": lambda: Agent(name="x", tools=[functools.partial(tool(finish), amount=1)]),
    "@tool above": lambda: Agent(name="x", tools=[functools.cache(tool(finish))]),
    "ctx first": lambda: workflow(swapped),
    "takes an event": lambda: Runner(a).subscribe("audit", lambda ctx, event: None),
    "must return": lambda: tool(yields),
    "Did you mean 'requires_approval'": lambda: tool(require_approval=True),
    "seconds above 0": lambda: tool(finish, timeout=0),
    "Did you mean 'amount'": lambda: tool(finish, requires_approval=lambda amout: True),
    "two members are named 'a'": lambda: Parallel(name="x", members=[a, a]),
    "would be named 'ask_a_b'": lambda: Team(name="x", members=[Agent(name="a b"), Agent(name="a_b")]),
    "same transfer_to_": lambda: Handoff(name="x", members=[Agent(name="a b"), Agent(name="a_b")]),
    "at least one member": lambda: Pipeline(name="x", members=[]),
    "use @workflow": lambda: Pipeline(name="x", members=[plain]),
    "verbatim= names 'c'": lambda: Team(name="x", members=[a], verbatim=["c"]),
    "Did you mean 'billing'": lambda: Handoff(name="x", members=[a, b], routes={"a": ["biling"]}),
    "route from 'a' names None": lambda: Handoff(name="x", members=[a, b], routes={"a": None}),
    "route to itself": lambda: Handoff(name="x", members=[a], routes={"a": ["a"]}),
    "Did you mean 'stay'": lambda: Handoff(name="x", members=[a], on_answer="stays"),
    "handoff needs": lambda: Handoff(name="x", members=[a.replace(tools=[finish])], on_answer="stay"),
    "speaker= takes": lambda: GroupChat(name="x", members=[a], speaker="auto"),
    "until= takes a function": lambda: GroupChat(name="x", members=[a], until="DONE"),
    "until= takes a function of one argument": lambda: Loop(name="x", members=[a], until=lambda ctx, output: True),
    "max_rounds=": lambda: Loop(name="x", members=[a], max_rounds=0),
    "not an async function": lambda: workflow(plain),
    "two arguments": lambda: workflow(lonely),
    "Did you mean 'report'": lambda: Agent(name="x", on_error="reports"),
    "retries must be": lambda: ErrorPolicy(retries=-1),
    "tokens=1.5": lambda: Limits(tokens=1.5),
    "limits= takes": lambda: Agent(name="x", limits={"tokens": 1}),
    "list of Hooks": lambda: Runner(a, hooks=[print]),
    "takes one function": lambda: Hooks(before_run=[print]),
    "after_run.*ctx": lambda: Hooks(after_run=lambda output: None),
    "Did you mean 'session_id'": lambda: agent("x").run("go", session="s"),
    "would be forgotten": lambda: agent("x").run("go", session_id="s"),
    "'a' has no model": lambda: a.run("go"),
    "ANTHROPIC_API_KEY": lambda: Runner(a, model="anthropic:claude-sonnet-4-5").run("go", stream=True),
}


@pytest.mark.parametrize("advice", WRONG)
def test_a_wrong_definition_says_how_to_mend_it(advice):
    with pytest.raises(ConfigError, match=advice):
        WRONG[advice]()


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_deep_member_with_no_model_is_found_before_any_call(kind):
    first = agent("first", "ok")
    inner = CONTAINERS[kind](a, "inner")
    with pytest.raises(ConfigError, match="has no model"):
        Pipeline(name="p", members=[first, inner.replace(model=None)]).run("go")
    assert not first.model.requests


def test_a_deep_copy_of_a_member_is_the_member():
    assert copy.deepcopy({"default": a}) == {"default": a}
