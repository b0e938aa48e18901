"""What `History` saves: the characters sent in a long run, and the CPU of a session's first turn after a restart."""

import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from retinue import Agent, History, Limits, Runner
from retinue.testing import ScriptedModel, call

ROUNDS = 200


def page(number: int) -> str:
    """Read a page."""
    return f"page {number} ".ljust(4000, ".")


def requests_of_a_long_run(history: History | None) -> list[list[str]]:
    model = ScriptedModel(*(call("page", number=number) for number in range(ROUNDS)), "Done.")
    Agent(name="reader", tools=[page], history=history, model=model).run("Read.", limits=Limits(model_calls=None))
    return [
        [m.text + "".join(f"{c.name}{c.arguments}" for c in m.tool_calls) for m in r.messages] for r in model.requests
    ]


def first_turn_seconds(folder: Path, turns: int) -> float:
    agent = Agent(name="chat", history=5, model=ScriptedModel(respond=lambda _: "A reply. " * 20, record=False))
    db, samples = folder / f"{turns}.db", []
    with Runner(agent, db=db) as runner:
        for turn in range(turns):
            runner.run(f"Message {turn}", session_id="s")
    for _ in range(15):
        with Runner(agent, db=db) as restarted:
            began = time.process_time()
            restarted.run("Again", session_id="s")
            samples.append(time.process_time() - began)
    return statistics.median(samples)


def main() -> None:
    whole, cleared = (requests_of_a_long_run(history) for history in (None, History(keep_results=5)))
    share = sum(len(text) for sent in cleared for text in sent) / sum(len(text) for sent in whole for text in sent)
    kept = statistics.mean(after[: len(before)] == before for before, after in pairwise(cleared))
    print(f"{ROUNDS} rounds of 4 kB results, keep_results=5: {share:.1%} of the characters; prefix kept in {kept:.0%}.")
    with tempfile.TemporaryDirectory() as folder:
        short, long = (first_turn_seconds(Path(folder), turns) for turns in (100, 1000))
    print(f"First turn after a restart, history=5: {short * 1e3:.1f} ms at 100 turns, {long * 1e3:.1f} ms at 1,000.")


if __name__ == "__main__":
    main()
