import subprocess
import sys

HEAVY = {"httptools", "pydantic", "yaml", "rich", "typer", "sqlite3", "genai_prices"}


def test_a_run_with_no_tools_imports_nothing_heavy():
    program = (
        "import sys; from retinue import Agent, Runner, Team; from retinue.testing import ScriptedModel;"
        "Team(name='t', members=[Agent(name='a')]).run('go', model=ScriptedModel('hi')); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True, check=True)
    assert (HEAVY & set(done.stdout.split()), done.stderr) == (set(), "")
