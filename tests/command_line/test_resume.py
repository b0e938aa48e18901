import json
import re
import shlex

import pytest

from retinue.cli.invocation import Invocation


def printed(done, label):
    return re.search(rf"To {label}.*:\n +(.+)", done.stderr)[1]


def resumed_after_a_crash(folder):
    (folder.path / "crash").touch()
    folder.sh("retinue run teams.py:cashier go", code=137)
    run_id = json.loads(folder.sh("retinue runs --json").stdout)["run_id"]  # the kill may beat the view's first line
    return folder.sh(f"retinue resume teams.py:cashier {run_id}", code=3)


def test_the_printed_command_resumes_and_no_secret_is_shown_or_stored(folder):
    (folder.path / "teams.py").rename(folder.path / "my $team's.py")
    target = shlex.quote("my $team's.py:refunds")
    paused = folder.sh(f"retinue run {target} go --db 'a b.db' --model local --dep token=hunter2", code=3)
    assert 'lead > billing wants to call refund\n    order: "A1"' in paused.stderr
    assert (paused.stdout, folder.effects()) == ("", [])

    command = printed(paused, "approve")
    assert "--model local" in command
    done = folder.sh(command, token="hunter2")
    assert (done.stdout, folder.effects()) == ("Lead: refunded\n", ["refund:hunter2"])
    assert "hunter2" not in paused.stderr + done.stderr
    assert not any(b"hunter2" in file.read_bytes() for file in folder.path.glob("a b.db*") if file.is_file())

    assert folder.sh(command, token="hunter2").stdout == done.stdout
    assert folder.effects() == ["refund:hunter2"]


def test_a_terminal_asks_for_the_value_that_the_printed_command_leaves_out(folder):
    paused = folder.sh("retinue run teams.py:refunds go --dep token=hunter2", code=3)
    terminal = folder.terminal(printed(paused, "approve"))
    terminal.answer(r"Value of token \(hidden\):", "hunter2\n")
    assert terminal.exit_code() == 0
    assert folder.effects() == ["refund:hunter2"] and "hunter2" not in terminal.raw


@pytest.mark.parametrize(
    ("db", "shown"),
    [
        ("postgresql://ada:hunter2@127.0.0.1:5432/runs", "postgresql://ada@127.0.0.1:5432/runs"),
        ("postgresql://ada:hun@ter?2@127.0.0.1/runs", "postgresql://ada@127.0.0.1/runs"),
        ("postgresql:///runs?user=ada&password=hunter2", "postgresql:///runs?user=ada"),
    ],
)
def test_a_printed_command_leaves_out_the_password_of_a_database(db, shown):
    invocation = Invocation(target="teams.py:desk", db=db)
    assert shlex.split(invocation.command("resume", "r"))[-2:] == ["--db", shown]
    assert "PGPASSWORD" in invocation.caveats()[0]


def test_a_denial_gives_the_model_its_reason(folder):
    paused = folder.sh("retinue run teams.py:refunds go", code=3)
    wrong = folder.sh(printed(paused, "deny").replace("--deny", "--answer") + "=yes", code=2)
    assert "is an approval. Use --approve or --deny" in wrong.stderr
    assert "too late" in folder.sh(printed(paused, "deny") + "='too late'").stdout
    assert folder.effects() == []


def test_a_question_is_answered_with_text(folder):
    paused = folder.sh("retinue run teams.py:asker go", code=3)
    assert "asker asks: Which size?" in paused.stderr
    assert folder.sh(printed(paused, "answer").replace("YOUR ANSWER", "size=42")).stdout == "size=42\n"


@pytest.mark.parametrize(
    ("label", "answer", "charges"),
    [("run it again", "charged", 2), ("go on without it", "unknown", 1), ("give its result", "ITS RESULT", 1)],
)
def test_a_call_cut_off_by_a_crash_is_settled_as_the_person_says(folder, label, answer, charges):
    paused = resumed_after_a_crash(folder)
    assert answer in folder.sh(printed(paused, label)).stdout
    assert folder.effects() == ["charge"] * charges


def test_a_failed_run_goes_on_once_its_cause_is_mended(folder):
    failed = folder.sh("retinue run teams.py:failing go", code=1)
    (folder.path / "mended").touch()
    assert folder.sh(printed(failed, "try again")).stdout == "Lead: open\n"


def test_a_fork_keeps_the_steps_up_to_a_line_that_show_numbers(folder):
    folder.sh("retinue run teams.py:shop go")
    shown = folder.sh("retinue show").stdout
    run_id, seq = shown.split()[0], re.search(r"(\d+) .*✓ lookup", shown)[1]
    start = re.search(r"(\d+) .*✓ orders", shown)[1]
    assert folder.sh(f"retinue fork teams.py:shop {run_id} --at {seq}").stdout == "Lead: A1 has shipped\n"
    assert folder.effects() == ["lookup"]
    folder.sh(f"retinue fork teams.py:shop {run_id} --at {start}")
    assert folder.effects() == ["lookup", "lookup"]
    assert len({json.loads(line)["run_id"] for line in folder.sh("retinue runs --json").stdout.splitlines()}) == 3


def test_a_chat_from_a_pipe_remembers_and_can_be_continued(folder):
    first = folder.sh("retinue chat teams.py:counter --user ada", stdin="a\n\nb\n")
    assert first.stdout == "a\na|b\n"
    assert folder.sh(printed(first, "continue"), stdin="c\n").stdout == "a|b|c\n"


def test_a_chat_from_a_pipe_never_takes_a_line_for_an_approval(folder):
    paused = folder.sh("retinue chat teams.py:refunds", stdin="refund it\ny\n", code=3)
    assert folder.effects() == []
    assert folder.sh(printed(paused, "approve")).stdout == "Lead: refunded\n"


def test_a_session_that_waits_gives_the_command_that_frees_it(folder):
    folder.sh("retinue run teams.py:refunds go --session s", code=3)
    for line in ("retinue chat teams.py:refunds --session s", "retinue run teams.py:refunds again --session s"):
        refusal = folder.sh(line, stdin="again\n", code=1).stderr
        assert "takes no new message" in refusal and "supersede" not in refusal
    folder.sh(re.search(r"retinue resume .*--deny.*", refusal)[0])
    folder.sh("retinue run teams.py:parrot again --session s")


def test_the_tree_of_a_run_that_crashed_is_still_aligned(folder):
    folder.sh(re.search(r"retinue resume .*--deny.*", resumed_after_a_crash(folder).stderr)[0])
    numbers = re.findall(r"(?m)^ *\d+(?=  [✓├└])", folder.sh("retinue show").stdout)
    assert len(numbers) == 3 and len(set(map(len, numbers))) == 1
