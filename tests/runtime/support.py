import asyncio
import subprocess
import sys
import textwrap

from retinue import Agent, GroupChat, Handoff, Loop, Parallel, Pipeline, Team, workflow
from retinue.testing import ScriptedModel, call

PATIENCE = 20  # seconds before a test gives up on something that should happen at once


def agent(name, *replies, **options):
    return Agent(name=name, model=ScriptedModel(*replies), **options)


def team(name, members, *replies, **options):
    return Team(name=name, members=members, model=ScriptedModel(*replies), **options)


def calling(*calls):
    """A model that makes these calls and then answers with their results, in any number of runs."""

    def respond(request):
        if request.messages[-1].role != "tool":
            return list(calls)
        return " ".join(message.text for message in request.messages[-len(calls) :])

    return ScriptedModel(respond=respond)


def using(function, name="worker", **options):
    """An agent that calls one tool and answers with its result."""
    return Agent(
        name=name,
        model=calling(call(getattr(function, "name", None) or function.__name__)),
        tools=[function],
        **options,
    )


def sent(member, position=-1):
    return [message.text for message in member.model.requests[position].messages]


def of_type(events, kind):
    return [event for event in events if event.type == kind]


def endings(events):
    return [
        (e.path[-1], e.type.removeprefix("run_"))
        for e in events
        if e.type.startswith("run_") and e.type != "run_started"
    ]


async def forever():
    await asyncio.Event().wait()


def _in_workflow(inner, name, **options):
    async def body(ctx, input):
        return (await ctx.map(inner, [input]) or ["nothing"])[0]

    return workflow(body, name=name, members=[inner], **options)


def _in_team(inner, name, **options):
    return Team(name=name, members=[inner], model=calling(call(f"ask_{inner.name}", task="go")), **options)


# Each puts one member inside a member of its kind.
CONTAINERS = {
    "team": _in_team,
    "handoff": lambda inner, name, **options: Handoff(name=name, members=[inner], **options),
    "group_chat": lambda inner, name, **options: GroupChat(name=name, members=[inner], max_turns=1, **options),
    "pipeline": lambda inner, name, **options: Pipeline(name=name, members=[inner], **options),
    "parallel": lambda inner, name, **options: Parallel(name=name, members=[inner], **options),
    "loop": lambda inner, name, **options: Loop(name=name, members=[inner], max_rounds=1, **options),
    "workflow": _in_workflow,
}


def python(source, *flags):
    header = "from retinue import *\nfrom retinue.testing import ScriptedModel, call\n"
    command = [sys.executable, *flags, "-c", header + textwrap.dedent(source)]
    return subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE)
