"""Instructions that show a session's growing state."""

import asyncio

import pytest

from retinue import Agent, Context
from retinue.engine.reading.scope import Scope
from retinue.engine.runner import service_of
from retinue.testing import ScriptedModel, call, replay

INSTRUCTIONS = {
    "template": "You know {facts} and {profile}.",
    "repr": lambda ctx: f"You know {ctx.state.get('facts')} and {ctx.state.get('profile', {}).get('bio')}.",
    "joined": lambda ctx: "You know:\n- " + "\n- ".join(ctx.state.get("facts", [])),
}


def remember(ctx: Context, fact: str) -> str:
    """Remember a fact."""
    ctx.state.setdefault("facts", []).append(fact)
    profile = ctx.state.setdefault("profile", {"bio": "Likes tea. " * 9})
    return profile["bio"][:5]


@pytest.mark.parametrize("instructions", INSTRUCTIONS.values(), ids=INSTRUCTIONS)
def test_they_are_read_back_whole_and_do_not_grow_in_the_journal(opened, file, instructions):
    model = ScriptedModel(
        respond=lambda r: "Done." if (m := r.messages[-1]).role == "tool" else call("remember", fact=m.text)
    )
    runner = opened(Agent(name="a", instructions=instructions, tools=[remember], history=0, model=model), db=file)
    runs = [runner.run(f"{n} é'\"\n" + "fact " * 20, session_id="s").run_id for n in range(30)]
    runner.delete(runs[3])
    reader = opened(db=file)
    service, sent = service_of(reader), [request.instructions for request in model.requests[40:42]]
    fork = runner.fork(runs[20], at=reader.events(runs[20])[-1].seq).run_id
    for events in (reader.events(runs[20]), list(reader.follow(runs[20])), reader.events(fork)):
        assert [event.instructions for event in events if event.type == "model_call_started"] == sent
    assert asyncio.run(service.reader.request_sent(runs[20], 2, Scope(None))).instructions == sent[0]
    assert replay(runner, runs[20]).output == "Done."
    early, late = (sum(len(entry.data) for entry in asyncio.run(service.store.read(runs[n]))) for n in (10, 29))
    assert late < 1.1 * early
