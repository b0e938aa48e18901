import os
import random
import shutil
import subprocess
import zipfile

import pytest
from programs import need
from workspace_tools.support import TOOLS, agent, put, results, snapshot, use

from retinue import Agent, Pipeline, Runner, ask_user, workflow
from retinue.testing import ScriptedModel, call
from retinue.tools.workspace import Workspace, diff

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


def test_a_baseline_is_private_and_holds_nothing_hidden(root):
    put(root, {"a": "plain text", "api/.env": "KEY=1"})
    use(root)
    (baseline,) = (root.parent / "cache/retinue/baselines").iterdir()
    assert [folder.stat().st_mode & 0o777 for folder in (baseline, baseline.parent)] == [0o700, 0o700]
    with zipfile.ZipFile(baseline / "files.zip") as archive:
        kept = b"".join(map(archive.read, archive.namelist()))
    assert b"plain text" in kept and b"KEY" not in kept


def test_baselines_beyond_the_size_limit_are_dropped_whatever_fills_them(root, monkeypatch):
    monkeypatch.setattr("retinue.tools.workspace.baseline.KEPT_BYTES", 10_000)
    put(root, {".gitignore": "notes", "notes": "x" * 20_000})
    use(root, call("read_file", path="notes"), call("write_file", path="notes", content="x"))
    (big,) = (root.parent / "cache/retinue/baselines").iterdir()
    use(root)
    assert big.exists()  # its run may still be going
    os.utime(big, (big.stat().st_mtime - 7200,) * 2)
    use(root)
    assert not big.exists()


def test_a_long_file_with_scattered_changes_shows_only_those(root):
    put(root, {"a": "".join(f"line {number}\n" for number in range(80_000))})
    assert "@@ -1,80000 +1,80000 @@\n line 0\n-line 1\n+LINE 1\n line 2\n" in after(root, "sed -i 'n;s/line/LINE/' a")


@pytest.mark.parametrize("kinds", [3, 2000, 10**9])
@pytest.mark.parametrize("length", [0, 20, 3000])
def test_the_whole_diff_of_any_text_applies(root, length, kinds):
    chance = random.Random(length + kinds)
    lines = [f"{chance.randrange(kinds)}\n" for _ in range(length)]
    put(root, {"a": "".join(lines)})
    copy = shutil.copytree(root, root.parent / "copy")
    for _ in range(8):
        start, target = sorted(chance.randint(0, len(lines)) for _ in range(2))
        lines[target:target] = [*lines[start : start + 5], "new\n"]
        del lines[start : start + chance.randrange(9)]

    @workflow(members=[agent()])
    async def change(ctx, _):
        put(root, {"a": "".join(lines) + "end"})
        return await diff(ctx, clipped=False)

    patch = change.run("go", dependencies={"workspace": root}).output
    subprocess.run([need("git"), "apply"], input=patch.encode(), cwd=copy, check=True)
    assert (copy / "a").read_text() == (root / "a").read_text()


def test_a_path_that_names_nothing_is_not_said_to_be_unchanged(root):
    put(root, {"app.py": "", "gone": "x\n"})
    workspace = Workspace(root, sandbox=False, approve_unsandboxed=True)
    diffs = [call("diff", path=path) for path in ("b/app.py", "gone", "*.py", ".")]
    _, mistyped, deleted, glob, _ = use(workspace, call("shell", command="echo x > app.py; rm gone"), diffs)
    assert mistyped == "b/app.py does not exist. Did you mean app.py?"
    assert "deleted file" in deleted and "does not exist" in glob
