"""Quick enough for `make test-lowest`, which runs it on the oldest typer and rich that the project allows."""

from agent_files.support import retinue, write
from providers import dialects
from providers.server import Server
from typer.main import get_command
from typer.testing import CliRunner

from retinue.cli import make_app


def test_every_command_has_its_help():
    app = make_app()
    for name in get_command(app).commands:
        assert "Usage:" in CliRunner().invoke(app, [name, "--help"], catch_exceptions=False).output


def test_an_agent_file_runs_against_a_provider(tmp_path, monkeypatch):
    write(tmp_path, clerk="model: openai-chat:m\noutput:\n  count: int")
    with Server() as server:
        server.replies.append(dialects.says("openai-chat", '{"count": 4}'))
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        done = retinue(tmp_path, "run", "clerk.md", "Count.")
    assert (done.returncode, done.stdout.split()) == (0, ["{", '"count":', "4", "}"]), done.stderr
