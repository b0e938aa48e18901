"""`file.py:name`, which means the same in an agent file and on the command line."""

import subprocess
import sys

from agent_files.support import retinue, write

PRELUDE = """
import sys
from retinue import load
from retinue.testing import ScriptedModel, call

def ask(file):
    return load(file).run("go", model=ScriptedModel(call("who"), lambda sent: sent.messages[-1].text)).output
"""
WHO = '{}\ndef who() -> str:\n    """Who it is."""\n    {}\n    return NAME'


def printed(folder, code):
    done = subprocess.run([sys.executable, "-c", PRELUDE + code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def team(folder, tools, **files):
    folder.mkdir()
    write(folder, agent="tools: tools.py:who", tools_py=tools, **files)


def test_two_teams_each_get_their_own_files_of_the_same_name(tmp_path):
    for name in "ab":
        team(tmp_path / name, WHO.format("from helpers import NAME", ""), helpers_py=f"NAME = {name!r}")
    assert printed(tmp_path, "print(ask('a/agent.md'), ask('b/agent.md'), ask('a/agent.md'))") == ["a", "b", "a"]


def test_a_tool_can_import_its_neighbour_when_it_is_called(tmp_path):
    team(tmp_path / "a", WHO.format("", "from helpers import NAME"), helpers_py="NAME = 'late'")
    assert printed(tmp_path, "print(ask('a/agent.md'))") == ["late"]


def test_a_file_in_a_package_can_use_relative_imports(tmp_path):
    tools = WHO.format("from .helpers import NAME", "")
    team(tmp_path / "app", tools, helpers_py="NAME = 'inside'", __init___py="from .tools import who")
    assert printed(tmp_path, "print(ask('app/agent.md'))") == ["inside"]


def test_a_file_does_not_hide_a_module_of_the_program_or_of_python(tmp_path):
    team(tmp_path / "a", WHO.format("NAME = 'team'", ""), colorsys_py=WHO.format("NAME = 'also'", ""))
    write(tmp_path / "a", other="tools: colorsys.py:who")
    write(tmp_path, tools_py="NAME = 'program'")
    code = "print(ask('a/agent.md'), ask('a/other.md')); import tools, colorsys; print(tools.NAME, colorsys.ONE_THIRD)"
    assert printed(tmp_path, code) == ["team", "also", "program", str(1 / 3)]


def test_a_file_runs_once_however_it_is_reached(tmp_path):
    main = "from pathlib import Path\nfrom retinue import load\ntop = load(Path(__file__).with_name('agent.md'))"
    team(tmp_path / "a", WHO.format("print('loading')", ""), main_py=f"{main}\nimport tools")
    done = retinue(tmp_path, "check", "a/main.py")
    assert (done.returncode, done.stderr.count("loading")) == (0, 1)
