import os
import signal
import socket
import subprocess

import pytest
from serving.desk import desk
from serving.hosting import DESK, Api, command, frames, process, refusal, until

from retinue import Runner


def refuses_connections(api):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", api.base_url.port)) != 0


def test_after_kill_9_a_new_server_finishes_every_accepted_run(tmp_path, latch):
    serve = ("serve", DESK, "--db", tmp_path / "runs.db")
    with process(*serve) as (server, api):
        ids = [api.start(latch.task, session_id="s")]
        latch.reached()
        ids += [api.start("queued behind it", session_id="s"), api.start(latch.task)]
        server.kill()
    latch.release()
    with process(*serve) as (_, api):
        runs = [api.settled(id) for id in ids]
        replies = [frame for frame in api.events(ids[0]) if frame["event"] == "model_call_completed"]
    assert [run["output"].rpartition(": ")[2] for run in runs] == ["released", "queued behind it", "released"]
    assert len(replies) == 6


def test_the_default_database_stays_where_the_command_began_and_out_of_git(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app").mkdir()
    (tmp_path / "mover.py").write_text(
        "import os, retinue.testing\n"
        "os.chdir('app')\n"
        "desk = retinue.Agent(name='desk', model=retinue.testing.ScriptedModel('Hello.'))\n"
    )
    with process("serve", "mover.py:desk") as (_, api):
        assert api.run("Hi")["output"] == "Hello."
    assert {"runs.db", ".gitignore"} <= set(os.listdir(".retinue")) and not os.listdir("app")


def test_sigterm_lets_go_of_the_port_and_finishes_the_runs_in_flight(tmp_path, latch):
    with process("serve", DESK, "--db", tmp_path / "runs.db", "--drain", 100) as (server, api):
        with api.stream("GET", f"/v1/runs/{api.start(latch.task)}/events") as response:
            latch.reached()
            server.terminate()
            until(lambda: refuses_connections(api))
            latch.release()
            assert list(frames(response))[-1]["data"]["output"] == "Desk: Billing: Clerk: released"
        assert server.wait(60) == 0


@pytest.mark.parametrize("drain", [0, 100])
def test_a_run_that_outlasts_the_drain_or_a_second_signal_is_left_resumable(tmp_path, latch, drain):
    with process("serve", DESK, "--db", tmp_path / "runs.db", "--drain", drain) as (server, api):
        run_id = api.start(latch.task)
        with api.stream("GET", f"/v1/runs/{run_id}/events") as response:
            latch.reached()
            server.send_signal(signal.SIGINT)
            if drain:
                assert "Waiting for the runs" in server.stderr.readline()
                server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
            assert list(frames(response))[-1]["data"]["error"]["code"] == "run_interrupted"
        assert "Traceback" not in server.stderr.read()
    latch.release()
    with Runner(desk, db=tmp_path / "runs.db") as runner:
        assert runner.resume(run_id).status == "completed"


def test_tokens_come_from_a_file_and_the_environment_and_are_never_printed(tmp_path):
    (tmp_path / "tokens").write_bytes(b"\xef\xbb\xbf# staff\r\nada: ada-secret==\r\n\r\n")
    serve = ("serve", DESK, "--db", tmp_path / "runs.db", "--tokens", tmp_path / "tokens")
    with process(*serve, RETINUE_TOKENS="bob:bob-secret, org:eve:eve-secret") as (server, api):
        assert refusal(api.get("/v1/runs")) == (401, "unauthenticated")
        assert refusal(api.get("/health", headers={"Host": "rebound.test"})) == (403, "forbidden_host")
        for user, token in {"ada": "ada-secret==", "bob": "bob-secret", "org:eve": "eve-secret"}.items():
            with Api(api.url, token) as client:
                assert client.get("/v1/info").json()["user_id"] == user
        server.terminate()
        assert "secret" not in server.stderr.read()


def test_ui_shows_any_journal_and_says_why_it_cannot_run(tmp_path):
    with Runner(desk, db=tmp_path / "runs.db") as runner:
        run_id = runner.run("refund").run_id
    with process("ui", "--db", tmp_path / "runs.db") as (_, api):
        assert api.ids(status="paused") == [run_id]
        assert refusal(api.post("/v1/runs", json={"input": "hi"})) == (409, "no_member")
        assert "retinue serve" in api.post(f"/v1/runs/{run_id}/resume").json()["error"]["message"]


def error_of(tmp_path, *arguments, **variables):
    done = subprocess.run(command(*arguments), cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    return done.stderr


def test_another_address_is_refused_without_authentication(tmp_path):
    # The target and the journal do not exist, so nothing would listen even if the check were gone.
    assert "RETINUE_TOKENS" in error_of(tmp_path, "serve", "missing.py", "--host", "0.0.0.0")
    assert "RETINUE_TOKENS" in error_of(tmp_path, "ui", "--db", "missing.db", "--host", "::")


def test_bad_settings_get_one_clear_line(tmp_path):
    assert error_of(tmp_path, "serve", DESK, RETINUE_TOKENS="a:b,secret").endswith("entry 2 is not USER:TOKEN.\n")
    assert "no database" in error_of(tmp_path, "ui", "--db", "missing.db")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in error_of(tmp_path, "serve", DESK, "--port", taken.getsockname()[1])


def test_a_wrong_target_is_reported_once_however_many_processes_were_asked_for(tmp_path):
    assert error_of(tmp_path, "serve", "missing.py", "--port", 0, "--workers", 3).count("missing.py") == 1
