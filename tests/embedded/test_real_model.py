"""These download and run the real model: `make test-local`."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from embedded.example import DESK_FILE

from retinue import Agent, Team
from retinue.events import TextDeltaEvent, ToolCallCompletedEvent
from retinue.models import Anthropic, Local, OpenAIChat, OpenAIResponses

pytestmark = [pytest.mark.local, pytest.mark.timeout(3600)]


def test_the_demo_answers_from_the_data_file(tmp_path):
    command = [Path(sys.executable).with_name("retinue"), "run", f"{DESK_FILE}:desk", "When will order 1042 arrive?"]
    done = subprocess.run([*command, "--model", "local"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "March 14" in done.stdout
    assert "look_up_order" in done.stderr


@pytest.mark.parametrize(("dialect", "path"), [(OpenAIChat, "/v1"), (OpenAIResponses, "/v1"), (Anthropic, "")])
def test_a_team_calls_tools_over_a_stream_in_each_dialect(dialect, path):
    server = asyncio.run(Local()._server())
    model = dialect("local", base_url=server.address.result() + path, api_key=server.key, temperature=0, max_tokens=200)
    asked = []

    def count_stock(item: str) -> str:
        """Count an item in the warehouse."""
        asked.append(item)
        return "731 in stock"

    clerk = Agent(
        name="clerk",
        description="Knows what is in stock.",
        instructions="Count the stock, then answer in one sentence.",
        tools=[count_stock],
        tool_choice="required",
    )
    team = Team(
        name="shop", instructions="Ask the clerk, then answer in one sentence.", members=[clerk], tool_choice="required"
    )
    stream = team.run("How many kettles are in stock?", model=model, stream=True)
    events = list(stream)

    assert "kettle" in asked[0].lower()
    assert "731" in stream.result.output
    assert {event.path for event in events if isinstance(event, ToolCallCompletedEvent)} == {
        ("shop",),
        ("shop", "clerk"),
    }
    deltas = [event.text for event in events if isinstance(event, TextDeltaEvent) and event.path == ("shop",)]
    assert len(deltas) > 1
    assert "".join(deltas).endswith(stream.result.output)
    assert stream.result.usage.output_tokens > 0
    assert stream.result.usage.cached_tokens > 0
