"""`retinue code`, against a Chat Completions server on loopback."""

import json
import os
import shlex
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from agent_files.support import retinue
from programs import need
from software_team.support import HELLO


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        instructions, last = body["messages"][0]["content"], body["messages"][-1]
        self.server.models[instructions.split()[1]] = body["model"]
        message, status = {"role": "assistant", "content": "Done."}, 200
        if instructions.startswith("You judge"):
            status = self.server.statuses.pop() if self.server.statuses else 200
            message["content"] = json.dumps({"reason": "I looked.", "approved": self.server.approves})
        elif last["role"] == "user" and not instructions.startswith("You study"):
            name, arguments = "ask_coder", {"task": HELLO}
            if not instructions.startswith("You manage"):
                name, arguments = "shell", {"command": "echo 'echo hello' > hello.sh"}
            function = {"name": name, "arguments": json.dumps(arguments)}
            message = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def provider(monkeypatch):
    need("bwrap")
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.models, server.statuses, server.approves = {}, [], True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "fake")
        yield server
        server.shutdown()


MODELS = "--model", "openai-chat:big", "--member-model", "openai-chat:small"


def test_it_ends_with_the_diff_and_the_verdict(root, provider):
    done = retinue(root, "code", HELLO, *MODELS)
    assert done.returncode == 0 and done.stdout.endswith("+echo hello\n\nApproved: I looked.\n"), done.stderr
    assert provider.models == {"manage": "big", "do": "small", "judge": "small"}
    assert ".retinue" not in done.stdout


def test_rejected_work_exits_with_1(root, provider):
    provider.approves = False
    done = retinue(root.parent, "code", HELLO, "--workspace", root, "--team", "delegator", *MODELS)
    assert done.returncode == 1 and done.stdout.endswith("+echo hello\n\nRejected: I looked.\n")
    assert os.listdir(root) == ["hello.sh"]


def test_the_command_that_a_failure_prints_finishes_the_task(root, provider):
    provider.statuses.append(400)
    failed = retinue(root, "code", HELLO, *MODELS)
    (line,) = [line for line in failed.stderr.splitlines() if " resume " in line]
    done = subprocess.run(["env", *shlex.split(line)], cwd=root, capture_output=True, text=True)
    assert done.stdout.endswith("+echo hello\n\nApproved: I looked.\n") and provider.models["judge"] == "small"


def test_resuming_work_that_is_rejected_exits_with_1(root, provider):
    provider.statuses.append(400)
    provider.approves = False
    failed = retinue(root, "code", HELLO, *MODELS)
    (line,) = [line for line in failed.stderr.splitlines() if " resume " in line]
    for _ in ("as it ends", "once it has ended"):
        done = subprocess.run(["env", *shlex.split(line)], cwd=root, capture_output=True, text=True)
        assert done.returncode == 1 and done.stdout.endswith("Rejected: I looked.\n")


def test_a_copy_of_the_team_can_be_changed_and_run(root, provider):
    assert retinue(root.parent, "code", "--copy", "mine").returncode == 0
    coder = root.parent / "mine" / "coder.md"
    coder.write_text(coder.read_text().replace("---\n", "---\nmodel: openai-chat:own\n", 1))
    done = retinue(root, "run", "../mine/teams.py:delegator", HELLO, "--model", "openai-chat:big")
    assert "Approved" in done.stdout and provider.models == {"study": "big", "do": "own", "judge": "big"}
