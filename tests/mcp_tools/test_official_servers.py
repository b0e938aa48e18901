"""The reference servers from npm."""

import os
from contextlib import ExitStack

import pytest
from mcp_tools.support import HERE, agent_with, free_port, results, serving
from programs import need

from retinue import Runner
from retinue.testing import call
from retinue.tools.mcp import MCPServer


def everything_over(transport, port):
    command = [need("node"), "--require", HERE / "loopback.cjs", need("mcp-server-everything"), transport]
    return serving(command, port, env={"PATH": os.environ["PATH"], "PORT": str(port)})


def test_server_everything_over_stdio():
    calls = [
        call("get-sum", a=2, b=3),
        call("get-sum", a="two"),
        call("get-tiny-image"),
        call("get-structured-content", location="Chicago"),
        call("get-resource-links", count=1),
        call("get-resource-reference", resourceType="Blob", resourceId=1),
    ]
    agent = agent_with(MCPServer(command=need("mcp-server-everything")), calls, "done")
    assert agent.run("go").output == "done"
    total, wrong, image, weather, link, blob = results(agent)
    assert total.text == "The sum of 2 and 3 is 5."
    assert wrong.is_error
    assert image.files[0].data.startswith(b"\x89PNG")
    assert weather.text.count('"temperature"') == 1
    assert "demo://resource" in link.text
    assert "This is a base64 blob" in blob.text
    assert not any("$schema" in tool.parameters for tool in agent.model.requests[0].tools)


def test_server_filesystem_writes_only_after_approval(tmp_path):
    note = tmp_path / "note.txt"
    server = MCPServer(command=need("mcp-server-filesystem"), args=[tmp_path], requires_approval=["write_*"])
    steps = [call("write_file", path=str(note), content="héllo"), call("read_text_file", path=str(note))]
    agent = agent_with(server, *steps, call("read_text_file", path=str(tmp_path / "none.txt")), "done")
    with Runner(agent) as runner:
        paused = runner.run("go")
        assert not note.exists()
        runner.resume(paused.run_id, answers={paused.pending[0].id: True})
    assert note.read_text() == results(agent)[1].text == "héllo"
    assert results(agent)[2].is_error


def test_an_image_from_server_filesystem_is_not_sent_again_as_text(tmp_path):
    (tmp_path / "a.png").write_bytes(image := b"\x89PNG" + bytes(3000))
    server = MCPServer(command=need("mcp-server-filesystem"), args=[tmp_path])
    agent = agent_with(server, call("read_media_file", path=str(tmp_path / "a.png")), "done")
    agent.run("go")
    (seen,) = results(agent)
    assert seen.files[0].data == image and "AAAA" not in seen.text


def test_a_file_is_what_its_content_says_whatever_the_server_calls_it(tmp_path):
    files = {"photo.png": b"\xff\xd8\xff\xe0", "report.pdf": b"%PDF-1.7", "broken.png": b"<html>Not found</html>"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    server = MCPServer(command=need("mcp-server-filesystem"), args=[tmp_path])
    agent = agent_with(server, [call("read_media_file", path=str(tmp_path / name)) for name in files], "done")
    agent.run("go")
    seen = results(agent)
    assert [[file.media_type for file in message.files] for message in seen] == [
        ["image/jpeg"],
        ["application/pdf"],
        [],
    ]
    assert "cannot be shown" in seen[2].text


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
def test_an_http_server_that_restarts_between_two_calls_is_joined_again(transport, path):
    port = free_port()
    with ExitStack() as running:

        def restart_and_call(request):
            running.close()
            running.enter_context(everything_over(transport, port))
            return call("echo", message="two")

        running.enter_context(everything_over(transport, port))
        server = MCPServer(url=f"http://127.0.0.1:{port}/{path}", include=["echo"])
        agent = agent_with(server, call("echo", message="one"), restart_and_call, "done")
        agent.run("go")
    assert [message.text for message in results(agent)] == ["Echo: one", "Echo: two"]
