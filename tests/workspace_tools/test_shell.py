import asyncio
import fcntl
import os
import socket
import subprocess
import sys

import pytest
from programs import need
from workspace_tools.support import agent, put, results, snapshot, use

from retinue import Runner
from retinue.testing import call
from retinue.tools.workspace import Workspace, process


def sh(command):
    return call("shell", command=command)


@pytest.fixture
def sandboxed(root):
    need("bwrap")
    return root


@pytest.fixture(params=["sandboxed", "bare"])
def either(request, root):
    if request.param == "sandboxed":
        need("bwrap")
    return {"path": root, "sandbox": request.param == "sandboxed", "approve_unsandboxed": True}


def test_a_command_gives_its_output_and_exit_code(either):
    seen = use(Workspace(**either), sh("echo out; echo err >&2; pwd; cat; exit 3"), sh("printf 'a\\377'"), sh("a\0"))
    assert seen[:2] == [f"out\nerr\n{either['path']}\n[exit code 3]", "a\ufffd\n[exit code 0]"]
    assert "could not start" in seen[2]


def test_long_output_keeps_both_ends(either):
    (seen,) = use(Workspace(**either), sh("seq 200000"))
    assert seen.startswith("1\n2\n") and seen.endswith("200000\n[exit code 0]") and "[clipped: " in seen
    assert len(seen) < 31_000


def test_only_the_workspace_is_writable(sandboxed):
    put(sandboxed.parent, {"tools/a": "kept"})
    workspace = Workspace(sandboxed, readable=[sandboxed.parent / "tools"])
    (seen,) = use(workspace, sh("echo x > inside; echo x > ../outside; cat ../tools/a; echo x > ../tools/a"))
    assert (sandboxed / "inside").exists() and not (sandboxed.parent / "outside").exists()
    assert "kept" in seen and "Read-only file system" in seen


def test_home_and_keys_are_out_of_sight(sandboxed, monkeypatch):
    home = sandboxed.parent / "home"
    put(home, {".ssh/key": "fake-secret", ".cargo/credentials.toml": "fake-secret", ".cargo/bin/hi": "echo hello"})
    put(sandboxed, {".env": "KEY=fake-secret"})
    (home / ".cargo/bin/hi").chmod(0o755)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/.cargo/bin:{home}:{os.environ['PATH']}")
    monkeypatch.setenv("ANY_NAME", "fake-secret")
    command = "hi; env; cat /proc/*/environ ~/.ssh/key ~/.cargo/credentials.toml .env"
    (seen,) = use(Workspace(sandboxed, env={"GIVEN": "yes"}), sh(command))
    assert "fake-secret" not in seen and "hello" in seen and "GIVEN=yes" in seen


def test_the_python_on_the_path_works(sandboxed, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    assert use(sandboxed, sh("python -c 'import msgspec; print(6 * 7)'")) == ["42\n[exit code 0]"]


def test_there_is_no_network_unless_it_is_allowed(sandboxed):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = sh(f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}")
        assert "exit code 1" in use(sandboxed, connect)[0]
        assert "exit code 1" in use(Workspace(sandboxed, network=True), connect, read_only=True)[0]
        assert use(Workspace(sandboxed, network=True), connect) == ["[exit code 0]"]


def test_the_journal_git_and_hidden_paths_cannot_be_altered(sandboxed):
    put(sandboxed, {".retinue/runs.db": "journal", ".git/config": "[core]", "data/keys/a": "journal"})
    before = snapshot(sandboxed)
    commands = "cat .retinue/*; mv .retinue x; mv .git y; mv data z", "echo >> .git/config; rm -rf .retinue data"
    seen = use(Workspace(sandboxed, hidden=["data/keys"]), *map(sh, commands))
    assert snapshot(sandboxed) == before and "journal" not in seen[0]
    assert use(Workspace(sandboxed, write_git=True), sh("echo >> .git/config")) == ["[exit code 0]"]


def test_a_nested_repository_cannot_be_altered_or_swapped_but_its_files_can_be_changed(sandboxed):
    gits = ["libs/a/.git/config", ".venv/src/b/.git/config", "store/c/config"]
    put(sandboxed, {**dict.fromkeys(gits, "[core]"), "c/.git": "gitdir: ../store/c\n"})
    before = snapshot(sandboxed)
    writes = "; ".join(f"echo x >> {path}" for path in (*gits, "c/.git", "libs/a/.git/hook"))
    use(sandboxed, sh(writes), sh("mv libs/a/.git libs/a/old; mv libs/a libs/z; mv libs other; rm c/.git"))
    assert snapshot(sandboxed) == before
    assert use(sandboxed, sh("echo x > libs/a/main.py")) == ["[exit code 0]"]
    assert use(Workspace(sandboxed, write_git=True), sh(writes)) == ["[exit code 0]"]


def test_a_repository_that_appears_during_a_run_is_protected_from_the_next_command(sandboxed):
    seen = use(sandboxed, sh("mkdir -p new/.git"), sh("touch new/.git/config"))
    assert seen[0] == "[exit code 0]" and "Read-only" in seen[1]


def test_what_a_command_plants_on_the_path_is_neither_run_nor_mounted(sandboxed, monkeypatch):
    put(sandboxed.parent, {"private/key": "fake-secret"})
    monkeypatch.setenv("PATH", f"{sandboxed}/bin:{sandboxed}/link:{os.environ['PATH']}")
    plant = "mkdir bin; printf '#!/bin/sh\necho planted' > bin/bwrap; chmod +x bin/bwrap; ln -s ../private link"
    _, seen = use(sandboxed, sh(plant), sh("cat link/key"))
    assert "No such file" in seen


def test_a_read_only_shell_runs_things_and_changes_nothing(sandboxed):
    put(sandboxed, {"test.sh": "echo x > /tmp/scratch && echo passed", ".retinue/runs.db": "journal"})
    before = snapshot(sandboxed)
    (seen,) = use(sandboxed, sh("sh test.sh; rm test.sh; echo x > new; cat .retinue/*"), read_only=True)
    assert "passed" in seen and "journal" not in seen and snapshot(sandboxed) == before


def wait_until_unlocked(path):
    """A process's lock goes only when it and all its children are dead."""
    with open(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)


HOLD = "exec 9> lock; flock 9; (trap '' TERM; sleep 600) & echo held"


@pytest.mark.parametrize(("ending", "last"), [("; sleep 600", "[stopped: still running after 2 s]"), ("", "code 0]")])
def test_nothing_outlives_a_command_or_its_timeout(either, ending, last):
    (seen,) = use(Workspace(**either, timeout=2 if ending else 60), sh(HOLD + ending))
    assert seen.startswith("held\n") and seen.endswith(last)
    wait_until_unlocked(either["path"] / "lock")


def test_a_cancel_ends_the_whole_process_group(either):
    root = either["path"]
    os.mkfifo(root / "started")
    with Runner(agent(sh(HOLD + " > started; sleep 600")), dependencies={"workspace": Workspace(**either)}) as runner:
        run = runner.start("go")
        assert (root / "started").read_text() == "held\n"
        assert runner.cancel(run.run_id).status == "cancelled"
    wait_until_unlocked(root / "lock")


def test_a_command_ends_with_the_program_that_ran_it(either):
    root = either["path"]
    os.mkfifo(root / "started")
    script = f"""
from retinue import Agent
from retinue.testing import ScriptedModel, call
from retinue.tools.workspace import Workspace, shell
model = ScriptedModel(call("shell", command={HOLD + " > started; sleep 600"!r}))
workspace = Workspace(sandbox={either["sandbox"]}, approve_unsandboxed=True)
Agent(name="hand", tools=[shell], model=model).run("go", dependencies={{"workspace": workspace}})
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=root) as program:
        assert (root / "started").read_text() == "held\n"
        program.kill()
    wait_until_unlocked(root / "lock")


@pytest.mark.parametrize("steps", [1, 2, 3, 4])
def test_a_cancel_at_any_step_of_a_command_s_start_ends_its_group(root, steps):
    os.mkfifo(root / "started")

    async def main():
        words = ["bash", "-c", HOLD + " > started; sleep 600"]
        running = asyncio.create_task(process.run(words, root, {"PATH": os.defpath}, 60))
        for _ in range(steps):
            await asyncio.sleep(0)
        assert (root / "started").read_text() == "held\n"  # blocks the loop, so the start gets no further
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(main())
    wait_until_unlocked(root / "lock")


@pytest.mark.parametrize("bubblewrap", [None, "#!/bin/sh\nexit 1"])
def test_without_a_sandbox_a_command_needs_approval_and_a_reader_gets_no_shell(root, monkeypatch, bubblewrap):
    if bubblewrap:
        put(root.parent, {"bin/bwrap": bubblewrap})
        (root.parent / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(root.parent / "bin"))
    member = agent(sh("echo x > made"))
    with Runner(member, dependencies={"workspace": root}) as runner:
        paused = runner.run("go")
        assert paused.pending[0].arguments == {"command": "echo x > made"} and not (root / "made").exists()
        runner.resume(paused.run_id, answers={paused.pending[0].id: True})
    assert results(member) == ["[exit code 0]"] and (root / "made").exists()
    reader = agent(read_only=True)
    reader.run("go", dependencies={"workspace": Workspace(root, approve_unsandboxed=True)})
    assert "shell" not in [spec.name for spec in reader.model.requests[0].tools]


def test_a_journal_kept_in_the_workspace_is_out_of_reach(sandboxed):
    member = agent(sh("rm -rf runs.db*; echo x > runs.db"), call("list_files"), call("diff"))
    with Runner(member, db=sandboxed / "runs.db", dependencies={"workspace": sandboxed}) as runner:
        run_id = runner.run("go").run_id
    assert results(member)[1:] == ["No files.", "No changes."]
    with Runner(db=sandboxed / "runs.db") as runner:
        assert runner.get(run_id).output == "done"


def test_a_command_cannot_read_what_a_pattern_hides_even_after_moving_its_folder(sandboxed):
    secrets = dict.fromkeys(("api/.env", "build/.env.local", "certs/a.pem", "store/real"), "fake-secret")
    put(sandboxed, {**secrets, ".gitignore": "build/"})
    (sandboxed / "api/.env.link").symlink_to("../store/real")
    workspace = Workspace(sandboxed, hidden=[".env*", "certs/*.pem"])
    look = sh("cat */.env* */*.pem")
    seen = use(workspace, look, sh("mv api server; mv certs other; mv store shop"), look)
    assert "fake-secret" not in "".join(seen) and (sandboxed / "server/.env").read_text() == "fake-secret"
