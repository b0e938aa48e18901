import os
import shutil
import subprocess

from programs import need
from workspace_tools.support import TOOLS, agent, put, results, snapshot, use

from retinue import Agent, Pipeline, Runner, ask_user
from retinue.testing import ScriptedModel, call
from retinue.tools.workspace import Workspace

DIFF = call("diff")


def after(root, command):
    workspace = Workspace(root, sandbox=False, approve_unsandboxed=True)
    return use(workspace, call("shell", command=command), DIFF)[1]


def test_the_diff_is_a_patch_that_makes_the_same_changes(root):
    put(root, {"kept": "same\n", "changed": "a\nb\nc", "gone": "x\n", "run.sh": "ls\n"})
    copy = shutil.copytree(root, root.parent / "copy")
    patch = after(root, "printf 'a\\nB\\nc' > changed; rm gone; mkdir d; echo n > d/new; touch empty; chmod +x run.sh")
    subprocess.run([need("git"), "apply"], input=patch.encode(), cwd=copy, check=True)
    assert subprocess.run(["diff", "-r", root, copy]).returncode == 0 and os.access(copy / "run.sh", os.X_OK)
    assert "kept" not in patch and not (root / ".git").exists()


def test_each_run_has_its_own_beginning_even_under_the_same_id(root):
    for name in "ab":
        member = agent(DIFF, call("write_file", path=name, content="x\n"), DIFF)
        member.run("go", run_id="same", dependencies={"workspace": root})
        first, _, last = results(member)
        assert first == "No changes." and last.count("diff --git") == 1 and f"+++ b/{name}" in last


def test_changes_by_an_earlier_member_with_its_own_tools_are_shown(root):
    def scribble() -> str:
        """Write a file."""
        put(root, {"a": "x\n"})
        return "ok"

    first, last = Agent(name="first", tools=[scribble], model=ScriptedModel(call("scribble"), "done")), agent(DIFF)
    Pipeline(name="both", members=[first, last]).run("go", dependencies={"workspace": root})
    assert "+x" in results(last)[0]


def test_the_users_git_state_is_untouched_and_its_hooks_do_not_run(root):
    put(root, {"a": "one\n", ".gitattributes": "* filter=spy diff=spy"})
    for words in (
        ["init"],
        ["add", "a"],
        *(["config", key, "touch ran"] for key in ("filter.spy.clean", "core.fsmonitor")),
    ):
        subprocess.run([need("git"), *words], cwd=root, check=True, capture_output=True)
    put(root, {"a": "uncommitted\n"})
    before = snapshot(root / ".git")
    assert "-uncommitted\n+two\n" in after(root, "echo two > a")
    assert snapshot(root / ".git") == before and not (root / "ran").exists()


def test_ignoring_a_file_does_not_hide_a_change(root):
    put(root, {".gitignore": "*.log\nlocal.cfg\n", "local.cfg": "old\n"})
    patch = after(root, "echo x > noise.log; echo sly >> .gitignore; echo x > sly; mkdir .retinue; echo x > .retinue/a")
    assert "+++ b/sly" in patch and "noise" not in patch and ".retinue" not in patch
    change = call("read_file", path="local.cfg"), call("write_file", path="local.cfg", content="new\n")
    assert "-old\n+new\n" in use(root, *change, DIFF)[-1]


def test_what_cannot_be_shown_as_lines_is_still_named(root):
    put(root, {"image": b"\0\1", "dos": b"a\r\n", "big": b"x" * 2**21})
    put(root.parent, {"secret": "hidden text"})
    patch = after(
        root, "printf '\\0\\2' > image; echo a > dos; echo >> big; ln -s ../secret link; touch $'odd\\n\\377'"
    )
    assert patch.count("content is not shown") == 2 and "line ends changed" in patch
    assert "+../secret" in patch and "hidden text" not in patch and r"b/odd\n\xff" in patch


def test_one_big_change_does_not_hide_the_others(root):
    patch = after(root, "seq 50000 > a; echo small > z")
    assert "[clipped: " in patch and "+small" in patch and len(patch) < 31_000


def paused_after_a_write(root):
    model = ScriptedModel(
        call("write_file", path="a", content="x\n"), call("ask_user", question="Go on?"), DIFF, "done"
    )
    member = Agent(name="hand", tools=[*TOOLS, ask_user], model=model)
    options = {"db": root / ".retinue" / "runs.db", "dependencies": {"workspace": root}}
    with Runner(member, **options) as runner:
        paused = runner.run("go")

    def resume():
        with Runner(member, **options) as runner:
            runner.resume(paused.run_id, answers={paused.pending[0].id: "yes"})
        return results(member)[-1]

    return resume


def test_the_diff_survives_a_resume(root):
    assert paused_after_a_write(root)().endswith("+++ b/a\n@@ -0,0 +1 @@\n+x\n")


def test_old_baselines_are_dropped_and_a_run_that_lost_its_own_says_so(root):
    resume = paused_after_a_write(root)
    (old,) = (root.parent / "cache/retinue/baselines").iterdir()
    os.utime(old, (0, 0))
    use(root)
    assert not old.exists() and "is gone" in resume()
