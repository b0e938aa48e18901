import subprocess
import sys

import pytest
from programs import ROOT

PROGRAM = """
from dataclasses import dataclass
from typing import Any, TypedDict, assert_type

from retinue import Agent, Context, Hooks, Parallel, Pattern, PatternContext, Pipeline, Runner, Team, workflow


@dataclass
class Report:
    title: str


writer = Agent(name="writer", output_type=Report)
assert_type(writer.run("go").output, Report)
assert_type(Agent(name="plain").run("go").output, str)
assert_type(Agent(name="many", output_type=list[Report]).run("go").output, list[Report])
assert_type(Runner(Team(name="team", members=[writer], output_type=int)).resume("id").output, int)
assert_type(Runner(writer).run("go", stream=True).result.output, Report)
assert_type(Runner(writer).get("id").output, Report)
assert_type(Parallel(name="both", members=[writer]).run("go").output, dict[str, Any])
assert_type(Pipeline[Report](name="line", members=[writer]).run("go").output, Report)


@workflow
async def titles(ctx: Context, topic: str) -> list[str]:
    assert_type(await ctx.call(writer, topic), Report)
    assert_type(await ctx.step(len, topic), int)
    return [report.title for report in await ctx.map(writer, [topic])]


@dataclass
class Refusal:
    reason: str


assert_type(Agent(name="either", output_type=Report | Refusal).run("go").output, Report | Refusal)


class Shop(TypedDict):
    prices: dict[str, int]


def check(ctx: Context[Shop], input: str) -> None:
    assert_type(ctx.dependencies["prices"], dict[str, int])


class First(Pattern[Report]):
    async def act(self, ctx: PatternContext[Shop], input: str) -> Report:
        assert_type(await ctx.decide(len, input), int)
        return await ctx.conversation().give_turn(writer)


first = First(name="first", hooks=[Hooks(before_run=check)], model=lambda ctx: f"openai:{ctx.user_id}")
assert_type(Agent(name="lead", tools=[first, writer.as_tool(name="write")]).run("go").output, str)


async def main() -> None:
    assert_type((await titles.run_async("go")).output, list[str])
"""


@pytest.mark.slow
def test_mypy_knows_the_type_of_a_users_output(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
