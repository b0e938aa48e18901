import asyncio
import json
from itertools import pairwise

import pytest
from pydantic import BaseModel

from retinue import Agent, ModelError, ModelResponse, Pipeline, Runner
from retinue.models import Model


class Recipe(BaseModel):
    title: str
    minutes: int
    steps: list[str]


RECIPE = {"title": "Toast", "minutes": 125, "steps": ["Slice.", "Grill."]}


class Typist(Model):
    """Streams each text a few characters at a time. All but the last break off."""

    provider, name = "test", "typist"

    def __init__(self, *texts, pace=1):
        self.texts, self.pace = list(texts), pace

    async def complete(self, request, deltas):
        text = self.texts.pop(0)
        for start in range(0, len(text), self.pace) if deltas else ():
            deltas.text(text[start : start + self.pace])
        if self.texts:
            raise ModelError("cut off", kind="connection", retry_after=0)
        return ModelResponse(text=text)


def cook(*texts, kind=Recipe, pace=1, partial_output=True):
    return Agent(name="cook", output_type=kind, partial_output=partial_output, model=Typist(*texts, pace=pace))


def partials(member):
    return [event.output for event in member.run("go", stream=True) if event.type == "partial_output"]


@pytest.mark.parametrize("form", ["{}", "Here it is:\n```json\n{}\n```", '{{"output": {}}}'])
def test_the_object_grows_as_the_reply_streams(form):
    seen = partials(Pipeline(name="line", members=[cook(form.format(json.dumps(RECIPE)))]))
    assert seen[-1] == RECIPE and any(part.get("title") in ("T", "To", "Toa") for part in seen)
    assert all(one != other for one, other in pairwise(seen))
    assert {part.get("minutes") for part in seen} == {None, 125}


def test_a_type_that_is_not_an_object_is_given_as_itself():
    seen = partials(cook('{"result": ["ab", "c"]}', kind=list[str]))
    assert seen[-1] == ["ab", "c"] and ["a"] in seen and all(isinstance(part, list) for part in seen)


def test_a_retry_starts_the_object_again():
    events = list(cook('{"title": "Soup', json.dumps(RECIPE)).run("go", stream=True))
    after = events[[event.type for event in events].index("text_reset") :]
    seen = [event.output for event in after if event.type == "partial_output"]
    assert seen[-1] == RECIPE and "So" not in str(seen)


def test_there_are_none_unless_asked_for_and_none_is_stored(tmp_path):
    assert partials(cook(json.dumps(RECIPE), partial_output=False)) == []
    with Runner(cook(json.dumps(RECIPE)), db=tmp_path / "runs.db") as runner:
        streamed = [event.to_dict() for event in runner.run("go", stream=True, run_id="r")]
        assert "partial_output" in [event["type"] for event in streamed]
        assert "partial_output" not in [event.type for event in runner.events("r")]


@pytest.mark.parametrize("steps", [100, 3000])
def test_the_work_grows_in_a_line_with_the_reply(steps):
    text = json.dumps({**RECIPE, "steps": ["Stir it well."] * steps})
    assert sum(len(json.dumps(part)) for part in partials(cook(text, pace=4))) < 25 * len(text)


def test_a_follower_gets_the_partial_objects_and_all_of_the_text():
    async def follow():
        model, following = Typist(text := json.dumps(RECIPE)), asyncio.Event()

        async def instructions(ctx):
            await following.wait()
            return ""

        agent = Agent(name="cook", instructions=instructions, output_type=Recipe, partial_output=True, model=model)
        async with Runner(agent) as runner:
            events = []
            async for event in runner.follow_async((await runner.start_async("go")).run_id):
                following.set()
                events.append(event)
        assert "".join(event.text for event in events if event.type == "text_delta") == text
        assert [event.output for event in events if event.type == "partial_output"][-1] == RECIPE

    asyncio.run(follow())
