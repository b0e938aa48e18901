"""Previews, stubs and `read_result`."""

import re

import pytest

from retinue import Agent, ConfigError, File, History, Runner
from retinue.testing import ScriptedModel, call, crash_test, replay

LINES = "".join(f"order {n}, {'lost' if n == 7001 else 'shipped'}\n" for n in range(9000))


def export() -> str:
    """Export the orders."""
    return LINES


def page(n: int) -> str:
    """Read a page."""
    return f"page {n} " + "word " * 200


def handle(request):
    return re.findall(r"handle: (\w+)", "".join(message.text for message in request.messages))[0]


def test_a_preview_says_what_it_stands_for_and_can_be_read_on_and_searched():
    model = ScriptedModel(
        call("export"),
        lambda request: call("read_result", handle=handle(request), offset=400),
        lambda request: call("read_result", handle=handle(request), search="LOST"),
        call("read_result", handle="../other"),
        "Done.",
    )
    runner = Runner(Agent(name="a", tools=[export], history=History(result_limit=100), model=model))
    run = runner.run("go", session_id="s")
    preview, part, found, wrong = [m.text for m in model.requests[-1].messages if m.role == "tool"]
    assert f"result of export is shown. It has {len(LINES):,} characters" in preview and len(preview) < 550
    assert preview.endswith("order 8999, shipped\n")
    assert part.startswith(LINES[400:800]) and "offset=800" in part
    assert "order 7001, lost" in found and len(found) < 400
    assert "no handle" in wrong
    assert [[spec.name for spec in r.tools] for r in model.requests[:2]] == [["export"], ["export", "read_result"]]
    assert runner.history("s")[2].text == LINES
    assert [e.characters for e in runner.events(run.run_id) if e.type == "history_shortened"] == [400]
    assert replay(runner, run.run_id).output == "Done."


def test_a_handle_works_in_a_later_turn_of_its_session_and_in_no_other(tmp_path):
    def respond(request):
        last = request.messages[-1]
        if last.role == "tool":
            return handle(request) if last.tool == "export" else last.text[:20]
        return call("export") if last.text == "export" else call("read_result", handle=last.text)

    def runner():
        agent = Agent(name="a", tools=[export], history=History(result_limit=100), model=ScriptedModel(respond=respond))
        return Runner(agent, db=tmp_path / "runs.db")

    mine = runner().run("export", session_id="mine").output
    runner().run("export", session_id="other")
    assert runner().run(mine, session_id="mine").output == LINES[:20]
    assert runner().run(mine, session_id="other").output.startswith("There is no handle")


def test_old_results_go_in_batches_and_the_journal_grows_in_a_line(tmp_path):
    def stored_bytes(rounds):
        model = ScriptedModel(*(call("page", n=n) for n in range(rounds)), "Done.")
        agent = Agent(name="a", tools=[page], history=History(keep_results=2), model=model)
        agent.run("go", db=(path := tmp_path / f"{rounds}.db"))
        return path.stat().st_size, [[m.text for m in r.messages if m.role == "tool"] for r in model.requests]

    (small, sent), (large, _) = stored_bytes(19), stored_bytes(190)
    assert [sum(text.startswith("[Old result of page") for text in texts) for texts in sent] == [0] * 10 + [8] * 8 + [
        16
    ] * 2
    assert large < 10 * small


def test_results_that_the_model_has_not_read_are_never_cleared():
    model = ScriptedModel([call("page", n=n) for n in range(12)], call("page", n=12), "Done.")
    Agent(name="a", tools=[page], history=History(keep_results=0), model=model).run("go")
    assert [sum(m.text.startswith("page") for m in request.messages) for request in model.requests] == [0, 12, 1]


def test_a_cleared_result_gives_its_file_back():
    picture = File(data=b"\x89PNG\r\n\x1a\n", media_type="image/png")

    def look(n: int) -> File:
        """Look at a page."""
        return picture

    replies = [call("look", n=n) for n in range(9)]
    model = ScriptedModel(*replies, lambda request: call("read_result", handle=handle(request)), "Done.")
    Agent(name="a", tools=[look], history=History(keep_results=1), model=model).run("go")
    assert [len(m.files) for m in model.requests[-1].messages if m.role == "tool"] == [0] * 8 + [1, 1]


def test_all_the_options_together_survive_a_crash_anywhere():
    def respond(request):
        if not request.tools:
            return "A summary."
        n = max((c.arguments["n"] for m in request.messages for c in m.tool_calls), default=0)
        return call("page", n=n + 1) if n < 11 else str([m.text[:12] for m in request.messages])

    history = History(condense_at=900, result_limit=80, keep_results=1)
    assert crash_test(
        Runner(Agent(name="a", tools=[page], history=history, model=ScriptedModel(respond=respond))), "go"
    )


@pytest.mark.parametrize("options", [{"result_limit": 0}, {"keep_results": -1}, {"keep_results": "5"}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        History(**options)
