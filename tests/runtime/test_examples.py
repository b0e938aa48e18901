import logging
import runpy
from pathlib import Path

import pytest

from retinue import ModelError, RunError
from retinue.testing import ScriptedModel, call

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def main(monkeypatch, capsys, caplog, tmp_path):
    """Runs an example as a program, with `model` standing for whichever it asks for. Returns what it printed."""
    caplog.set_level(logging.WARNING, "retinue")  # which also restores the level that an example sets

    def main(name, model):
        main.asked = []
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", [name, "Tea?"])
        monkeypatch.setattr("retinue.models.resolve.resolve_model", lambda text: main.asked.append(text) or model)
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert not caplog.records
        return capsys.readouterr().out

    return main


def researchers(*failing):
    def respond(request):
        said = request.messages[-1].text
        if said == "Tea?":
            return {"questions": ["Cost?", "Taste?"]}
        if said in failing:
            return ModelError("overloaded")
        return {"answer": f"On {said}", "confidence": "high"} if request.output_schema else "Drink it."

    return ScriptedModel(respond=respond)


def test_research_fans_out_and_writes_up_its_findings(main):
    model = researchers()
    printed = main("research.py", model)
    assert "On Taste? (high confidence)" in printed and "Drink it.\n\n4 model calls" in printed
    assert "On Cost?" in model.requests[-1].messages[0].text and main.asked == ["local"]


def test_research_names_the_questions_that_failed_and_fails_if_all_did(main):
    printed = main("research.py", researchers("Cost?"))
    assert "Cost?\n  No answer." in printed and "overloaded" in printed
    with pytest.raises(RunError, match="none of the questions"):
        main("research.py", researchers("Cost?", "Taste?"))


def test_the_panel_goes_on_without_its_analyst(main, monkeypatch):
    monkeypatch.setenv("RETINUE_MODEL", "mine:model")
    model = ScriptedModel("It sells.", call("read_sales"), "Wait for the figures.")
    first, skipped, last = main("group_chat.py", model).splitlines()
    assert (first, last, main.asked) == ("optimist: It sells.", "chair: Wait for the figures.", ["mine:model"])
    assert "FileNotFoundError" in skipped and "analyst failed" in model.requests[-1].messages[-1].text


def test_the_panel_uses_the_figures_when_they_are_there(main, tmp_path):
    (tmp_path / "sales.csv").write_text("tea,9")
    model = ScriptedModel("It sells.", call("read_sales"), lambda request: request.messages[-1].text, "Go.")
    assert main("group_chat.py", model).splitlines()[1:] == ["analyst: tea,9", "chair: Go."]
