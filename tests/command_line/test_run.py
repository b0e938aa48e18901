import json
import os
import re

import pytest
from command_line.teams import HOSTILE
from programs import need


def test_a_pipe_gets_only_the_answer_and_stderr_gets_plain_progress(folder):
    done = folder.sh("retinue run teams.py:desk 'Where is it?'")
    assert done.stdout == "A1 has shipped\n"
    assert "handoff: triage → orders" in done.stderr
    assert '[desk > orders] calls lookup(order="A1")' in done.stderr
    assert "looking it up" in done.stderr
    assert re.search(r"Completed in .* 3 model calls", done.stderr)
    assert "\x1b" not in done.stderr
    assert (folder.path / ".retinue/runs.db").exists()


def test_json_gives_every_event_with_its_labels(folder):
    done = folder.sh("python -m retinue run teams:shop go --json --metadata trace=a=b --session s --user ada")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert (events[0]["type"], events[-1]["type"]) == ("run_started", "run_completed")
    assert events[-1]["output"] == "Lead: A1 has shipped"
    assert {(e["metadata"]["trace"], e["session_id"], e["user_id"]) for e in events} == {("a=b", "s", "ada")}
    assert ["lead", "orders"] in [event["path"] for event in events if event["type"] == "text_delta"]


def test_the_task_can_come_from_stdin_and_a_program_gets_the_answer_exactly(folder):
    done = folder.sh("retinue run teams.py:parrot", stdin=f"two\nlines {HOSTILE}\n")
    assert done.stdout == f"two\nlines {HOSTILE}\n"
    assert not set("\x1b\x07\x9b\u202e") & set(done.stderr)


def test_typed_input_and_output_are_json(folder):
    assert json.loads(folder.sh("""retinue run teams.py:typed '{"size": 2}'""").stdout) == {"size": 3}


def test_the_workspace_reaches_tools(folder):
    (folder.path / "a b").mkdir()
    assert folder.sh("retinue run teams.py:locator go --workspace 'a b'").stdout == f"{folder.path / 'a b'}\n"


def test_a_failure_gives_its_path_and_cause_and_a_traceback_only_if_asked(folder):
    quiet = folder.sh("retinue run teams.py:failing go", code=1)
    assert re.search(r"Error: lead > clerk: .*the shop is closed", quiet.stderr)
    assert "Traceback" not in quiet.stderr and quiet.stdout == ""
    assert "in flaky" in folder.sh("retinue run teams.py:failing go --traceback", code=1).stderr


def test_a_closed_pipe_ends_the_run_quietly(folder):
    done = folder.sh("set -o pipefail; retinue run teams.py:crowd go --json | head -1", code=141)
    assert json.loads(done.stdout)["type"] == "run_started"
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run team.py:desk go", "There is no file 'team.py'. Did you mean 'teams.py'?"),
        ("run ~nobody-here/a.py go", "There is no file '~nobody-here/a.py'."),
        ("run teams.py:dsk go", "teams.py has no 'dsk'. Did you mean 'desk'?"),
        ("run teams.py:lookup go", "teams.py:lookup is a function, not an agent"),
        ("run nowhere:desk go", "There is no file or module 'nowhere'."),
        ("run broken.py:desk go", "Cannot load broken.py (broken.py, line 2): ModuleNotFoundError: No module named"),
        ("run unparsable go", "Cannot load unparsable (unparsable.py, line 1): SyntaxError"),
        ("run teams.py:desk", "The task is empty."),
        ("run teams.py:desk - <&-", "There is no task."),
        ("chat plain.md --model nope", "The model 'nope' must be"),
        ("run teams.py:typed big", "The input of 'typed' does not fit its type"),
        ("run teams.py:desk go --metadata oops", "--metadata takes KEY=VALUE, not 'oops'."),
        ("run teams.py:desk go --dep sk-secret", "--dep takes NAME=VALUE or NAME, and number 1 is neither."),
        ("run teams.py:desk go --dep token", "--dep token has no value."),
        ("runs", "There is no database at .retinue/runs.db."),
        ("show x", "There is no database at .retinue/runs.db."),
        ("cancel x", "There is no database at .retinue/runs.db."),
        ("prune --older-than 1d", "There is no database at .retinue/runs.db."),
        ("prune --older-than 30", "--older-than takes a number and s, m, h, d or w"),
        ("resume teams.py:desk x", "There is no database at .retinue/runs.db."),
    ],
)
def test_bad_usage_is_one_line_and_creates_nothing(folder, arguments, message):
    (folder.path / "broken.py").write_text("import os\nimport no_such_package\n")
    (folder.path / "plain.md").write_text("Be brief.")
    (folder.path / "unparsable.py").write_text("def (\n")
    done = folder.sh(f"retinue {arguments}", code=2)
    assert done.stderr.startswith(f"Error: {message}") and done.stderr.count("\n") == 1
    assert not (folder.path / ".retinue").exists()


def test_a_file_in_a_package_with_one_root_needs_no_name(folder):
    package = folder.path / "app"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "words.py").write_text("GREETING = 'hello'")
    (package / "main.py").write_text(
        "from retinue import Agent, Pipeline\nfrom retinue.testing import ScriptedModel\nfrom .words import GREETING\n"
        "print('loading')\nstep = Agent(name='step', model=ScriptedModel(GREETING))\n"
        "line = Pipeline(name='line', members=[step])\n"
    )
    done = folder.sh("retinue run app/main.py go")
    assert done.stdout == "hello\n" and "[line > step]" in done.stderr


def test_help_lists_every_command_and_imports_nothing_heavy(folder):
    done = folder.sh("python -X importtime -m retinue --help")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"httptools", "asyncio", "msgspec", "pydantic", "rich", "sqlite3", "yaml"}
    listed = re.findall(r"^  ([a-z]+)  ", done.stdout.partition("Commands:")[2], re.M)
    assert " ".join(listed) == (
        "run chat runs show resume fork feedback cancel signal wake prune inbox usage index check code serve ui worker "
        "mcp memories schedules eval"
    )
    assert re.fullmatch(r"retinue \d+\.\d+\.\d+\n", folder.sh("retinue --version").stdout)


def test_a_contained_failure_is_logged_as_text_with_a_traceback_only_if_asked(folder):
    quiet = folder.sh("retinue run teams.py:tolerant go").stderr
    assert "Contained a failure" in quiet and "Traceback" not in quiet
    asked = folder.sh("retinue run teams.py:tolerant go --traceback").stderr
    assert "in shout" in asked and not set("\x1b\x07\x9b\u202e") & set(quiet + asked)


def test_the_default_database_stays_out_of_git(folder):
    git = need("git")
    status = folder.sh(f"{git} init -q; retinue run teams.py:parrot go >&2; {git} status --short").stdout
    assert "teams.py" in status and ".retinue" not in status


def test_usage_lines_bracket_an_optional_argument_once(folder):
    assert re.findall(r"\[+(?:TASK|RUN_ID)\]+$", folder.sh("retinue run -h; retinue show -h").stdout, re.M) == [
        "[TASK]",
        "[RUN_ID]",
    ]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux")
def test_a_full_disk_under_the_output_is_one_line(folder):
    done = folder.sh("retinue run teams.py:parrot go > /dev/full", code=1)
    assert done.stderr.splitlines()[-1].startswith("Error: Cannot write the output") and "Traceback" not in done.stderr


def test_what_a_child_process_prints_stays_out_of_the_results(folder):
    (folder.path / "noisy.py").write_text("import os\nfrom teams import builder\nos.system('echo loading')\n")
    done = folder.sh("retinue run noisy.py go")
    assert done.stdout == "built\n" and "loading" in done.stderr and "compiling" in done.stderr
    assert folder.sh("retinue chat noisy.py", stdin="one\ntwo\n").stdout == "built\nbuilt\n"
    assert folder.sh("retinue run noisy.py go 2>&-").stdout == "built\n"
    assert all(json.loads(line) for line in folder.sh("retinue run noisy.py go --json").stdout.splitlines())


def test_the_default_database_stays_out_of_git_after_a_kill(folder):
    git = need("git")
    status = folder.sh(f"{git} init -q; touch crash; retinue run teams.py:cashier go; {git} status --short").stdout
    assert (folder.path / ".retinue/runs.db").exists() and "teams.py" in status and ".retinue" not in status


def test_ctrl_c_is_an_interruption_even_if_a_tool_fails_from_it_first(folder):
    assert folder.sh("retinue run teams.py:casualty go", code=130).stdout == ""


def test_paths_are_from_the_folder_of_the_command_even_if_the_target_leaves_it(folder):
    (folder.path / "app").mkdir()
    (folder.path / "mover.py").write_text("import os\nfrom teams import locator, refunds\nos.chdir('app')\n")
    assert folder.sh("retinue run mover.py:locator go --workspace .").stdout == f"{folder.path}\n"
    advice = folder.sh("retinue run mover.py:refunds go", code=3).stderr
    assert f"answer from {folder.path}:" in advice
    assert folder.sh(re.search(r"retinue resume .* --approve .*", advice)[0]).stdout == "Lead: refunded\n"
    assert not (folder.path / "app/.retinue").exists()
