"""Members that write: a group chat, and a pipeline that holds a parallel stage and a loop."""

from dataclasses import dataclass

from retinue import Agent, Context, GroupChat, Hooks, Loop, ModelResponse, Parallel, Pipeline
from retinue.demo.actor import LARGE, SMALL, Actor


@dataclass
class Verdict:
    publish: bool
    headline: str


def _soften(ctx: Context, response: ModelResponse) -> ModelResponse:
    return ModelResponse(text=response.text.replace("the best lamp ever made", "our brightest lamp yet"))


workshop = GroupChat(
    name="workshop",
    description="Three members take turns until the editor agrees.",
    members=[
        Agent(name="writer", model=Actor(LARGE, "How about *Light that keeps your hours*?")),
        Agent(name="critic", model=Actor("house-model", "It is warm, but it does not say that the lamp dims itself.")),
        Agent(name="editor", model=Actor(SMALL, "Agreed: **Light that dims when you do.**")),
    ],
    until=lambda said: said[-1].text.startswith("Agreed"),
)

newsletter = Pipeline(
    name="newsletter",
    description="Researches in parallel, then writes and checks in a loop.",
    members=[
        Parallel(
            name="research",
            members=[
                Agent(name="sales", model=Actor(SMALL, "The desk lamp sold 1,240 units in November.")),
                Agent(name="reviews", model=Actor(LARGE, "Buyers praise its warm light.")),
            ],
        ),
        Loop(
            name="drafting",
            members=[
                Agent(
                    name="author",
                    model=Actor(LARGE, "1,240 of you took home the best lamp ever made."),
                    hooks=[Hooks(after_model=_soften)],
                ),
                Agent(
                    name="checker",
                    output_type=Verdict,
                    model=Actor(SMALL, '{"publish": true, "headline": "Our brightest lamp yet"}'),
                ),
            ],
            until=lambda verdict: verdict.publish,
        ),
    ],
)
