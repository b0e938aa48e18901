"""A group chat that goes on when a member fails: the failure is retried once, then reported to the next speaker.

    python examples/group_chat.py "Should we sell coffee by subscription?"

It uses RETINUE_MODEL, or else the embedded model. The analyst reads sales.csv from the current folder, so without
that file you see the error policy at work.
"""

import logging
import os
import sys
from pathlib import Path

from retinue import Agent, ErrorPolicy, GroupChat, tool
from retinue.events import FailureContainedEvent, RunCompletedEvent


@tool(read_only=True)
def read_sales() -> str:
    """Get the latest sales figures."""
    return Path("sales.csv").read_text(encoding="utf-8")


optimist = Agent(name="optimist", instructions="Give the best reason for the idea, in one sentence.")
analyst = Agent(
    name="analyst",
    instructions="Read the sales figures, then say in one sentence what they mean for the idea.",
    tools=[read_sales],
    tool_choice="required",
    on_error="raise",  # with no figures it should fail, not guess
)
chair = Agent(name="chair", instructions="Decide in two sentences. Say so if any evidence is missing.")

panel = GroupChat(
    name="panel",
    members=[optimist, analyst, chair],
    max_turns=3,
    on_error=ErrorPolicy("report", retries=1),
)

if __name__ == "__main__":
    # Retinue logs a contained failure as a warning, with its traceback. This program prints its own line.
    logging.getLogger("retinue").setLevel(logging.ERROR)
    idea = " ".join(sys.argv[1:]) or "Should we sell coffee by subscription?"
    for event in panel.run(idea, stream=True, model=os.environ.get("RETINUE_MODEL") or "local"):
        if isinstance(event, RunCompletedEvent) and event.parent_run_id:
            print(f"{event.path[-1]}: {event.output}")
        elif isinstance(event, FailureContainedEvent):
            print(f"(skipped) {event.error}")
