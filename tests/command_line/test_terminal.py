import json
import re

import pytest

CTRL_C, CTRL_D = "\x03", "\x04"
APPROVE = r"Approve\? \[y\]es, \[n\]o:"


def status(folder):
    return json.loads(folder.sh("retinue show --json").stdout)["status"]


def test_the_tree_stays_on_the_screen_above_the_answer(folder):
    terminal = folder.terminal("retinue run teams.py:desk go")
    assert terminal.exit_code() == 0
    lines = terminal.text.splitlines()
    assert (lines[0], lines[-1]) == ("looking it up", "A1 has shipped")
    assert re.fullmatch(r"✓ desk +\S+s +\d+ tokens", lines[1])
    assert "handoff: triage → orders" in terminal.text and '✓ lookup(order="A1")' in terminal.text
    assert terminal.text.count("✓ desk") == 1 and not terminal.cursor_hidden


def test_an_approval_is_asked_in_place_and_hostile_text_stays_text(folder):
    terminal = folder.terminal("retinue run teams.py:hostile go")
    terminal.answer(APPROVE, "y\n")
    assert terminal.exit_code() == 0
    assert "[b]name wants to call echo" in terminal.text
    assert terminal.text.endswith(r"[red]plain[/red] :smile: \x1b]0;title\x07\x1b[2J\x9b31m \u202e end")
    assert not any(sequence in terminal.raw for sequence in ("\x1b]0;", "\x1b[2J", "\x9b", "\u202e"))


def test_enter_alone_approves_nothing(folder):
    terminal = folder.terminal("retinue run teams.py:refunds go")
    terminal.answer(APPROVE, "\n")
    terminal.answer(rf"{APPROVE}\n  {APPROVE}", "n\n")
    terminal.answer(r"Reason \(optional\):", "too late\n")
    assert terminal.exit_code() == 0
    assert "too late" in terminal.text.splitlines()[-1] and folder.effects() == []
    assert re.search(r"(?m)^✓ lead .*\n├─ ✓ billing .*\n│  ├─ ■ refund", terminal.text)


def test_ctrl_c_at_a_prompt_leaves_the_run_paused(folder):
    terminal = folder.terminal("retinue run teams.py:refunds go", columns=200)
    terminal.answer(APPROVE, CTRL_C)
    assert (terminal.exit_code(), status(folder)) == (130, "paused")
    assert folder.sh(re.search(r"retinue resume .*--approve.*", terminal.text)[0]).stdout == "Lead: refunded\n"


def test_ctrl_c_cancels_the_whole_tree(folder):
    terminal = folder.terminal("retinue run teams.py:waiter go")
    terminal.wait_for(r"now waiting[\s\S]*wait\(\)")
    terminal.press(CTRL_C)
    assert (terminal.exit_code(), status(folder), folder.effects()) == (130, "cancelled", ["cleaned"])
    assert "■ waiter" in terminal.text and "Traceback" not in terminal.text and not terminal.cursor_hidden


def test_a_second_ctrl_c_does_not_wait_for_a_blocked_tool(folder):
    terminal = folder.terminal("retinue run teams.py:blocker go", columns=200)
    terminal.wait_for("now blocking")
    terminal.press(CTRL_C)
    terminal.wait_for("Press Ctrl-C again")
    terminal.press(CTRL_C)
    assert terminal.exit_code() == 130
    assert "Stopped without waiting" in terminal.text and not terminal.cursor_hidden
    assert "was cut off in block" in folder.sh(re.search(r"retinue resume .*", terminal.text)[0], code=3).stderr


def test_a_fan_out_of_1000_fits_the_screen_and_shows_the_one_still_working(folder):
    terminal = folder.terminal("retinue run teams.py:crowd go")
    terminal.wait_for(r"(?s)more: 9\d\d done\n.*until_released")
    assert terminal.text.count("crowd") == 1 and len(terminal.text.splitlines()) <= 24
    (folder.path / "release").touch()
    assert terminal.exit_code() == 0
    assert terminal.text.endswith("\n1000") and len(terminal.text.splitlines()) < 64


def test_a_progress_bar_on_stderr_keeps_to_one_line_beside_the_tree(folder):
    terminal = folder.terminal("retinue run teams.py:download go")
    terminal.wait_for(r"^Fetching the model\n. download .*\n.*until_released.*\ndownload 50%$")
    (folder.path / "release").touch()
    assert terminal.exit_code() == 0
    assert terminal.text.startswith("Fetching the model\ndownload 100%\n✓ download")


def test_a_chat_asks_questions_in_place(folder):
    terminal = folder.terminal("retinue chat teams.py:asker")
    terminal.answer("\n>", "hello\n")
    terminal.answer("Answer:", "large\n")
    terminal.answer("\nlarge\n\n>", CTRL_D)
    assert terminal.exit_code() == 0
    assert "retinue chat teams.py:asker --session chat-" in terminal.text


def test_ctrl_c_cancels_a_turn_and_the_chat_goes_on(folder):
    terminal = folder.terminal("retinue chat teams.py:waiter")
    terminal.answer("\n>", "hello\n")
    terminal.wait_for("now waiting")
    terminal.press(CTRL_C)
    terminal.answer("Cancelled.*\n\n>", CTRL_D)
    assert terminal.exit_code() == 0


@pytest.mark.parametrize(("options", "columns"), [("", 100), ("", 30), ("--json > events", 30)])
def test_the_model_download_is_one_bar_that_fits_the_screen(folder, options, columns):
    terminal = folder.terminal(f"retinue run teams.py:model_download go {options}", columns=columns)
    terminal.wait_for(r"Downloading \[#+ +\]  50%$")
    (folder.path / "release").touch()
    assert terminal.exit_code() == 0
    assert re.match(r"Downloading \[#+\] 100%", terminal.text) and terminal.text.count("Downloading") == 1


def test_keys_typed_before_a_request_is_shown_do_not_answer_it(folder):
    terminal = folder.terminal("retinue run teams.py:slow_refunds go")
    terminal.wait_for("until_released")
    terminal.press("y\nyes\n")
    while "yes\r\n" not in terminal.raw:  # the echo, which the view may draw over
        assert terminal.read()
    (folder.path / "release").touch()
    terminal.answer(APPROVE, CTRL_D)
    assert terminal.exit_code() == 3 and folder.effects() == []
