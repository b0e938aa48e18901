import asyncio

import pytest
from command_line import teams

from retinue import ConfigError, RunError, watch


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_watch_shows_a_stream_and_returns_its_result(capsys):
    assert watch(teams.shop.run("go", stream=True)).output == "Lead: A1 has shipped"
    assert "[lead > orders] lookup returned: A1 has shipped" in capsys.readouterr().err


def test_an_async_stream_is_awaited(capsys):
    async def main():
        return await watch(teams.refunds.run_async("go", stream=True))

    assert asyncio.run(main()).status == "paused"
    assert '[lead > billing] needs approval: refund(order="A1")' in capsys.readouterr().err


def test_watch_raises_a_failure():
    with pytest.raises(RunError, match="the shop is closed"):
        watch(teams.failing.run("go", stream=True))


def test_a_result_is_not_a_stream():
    with pytest.raises(ConfigError, match="stream=True"):
        watch(teams.parrot.run("go"))


def test_a_notebook_gets_one_output_that_is_updated_with_escaped_html(folder):
    from jupyter_client.manager import run_kernel

    cell = "import retinue, teams; r = await retinue.watch(teams.parrot.run_async('<script>x', stream=True))"
    messages = []
    with run_kernel(cwd=folder.path, env=folder.env | {"IPYTHONDIR": str(folder.path)}) as kernel:
        reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=60)
    assert reply["content"]["status"] == "ok"
    assert [message["msg_type"] for message in messages].count("display_data") == 1
    html = [m for m in messages if m["msg_type"] == "update_display_data"][-1]["content"]["data"]["text/html"]
    assert "Completed" in html and "&lt;script&gt;x" in html and "<script>" not in html
