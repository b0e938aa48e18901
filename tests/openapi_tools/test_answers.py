import logging
import socket
import traceback

import pytest
from openapi_tools.support import API, HANG_UP, STALL, caller, document, said

from retinue import Agent, ErrorPolicy, RunError, Runner
from retinue.testing import ScriptedModel, call
from retinue.tools import OpenAPI

RETRY = ErrorPolicy(retries=1)


def shop(api, method="get", **options):
    return OpenAPI(document(method=method), base_url=api.url, **options)


def failure(toolset):
    with pytest.raises(RunError) as caught:
        Agent(name="clerk", tools=[toolset], model=ScriptedModel(call("go")), on_error=RETRY).run("go")
    assert "The API 'Shop' at 127.0.0.1" in str(caught.value) and " /things" in str(caught.value)
    return str(caught.value)


def test_an_api_that_is_down_is_named_and_the_call_was_not_sent():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert "was not sent" in failure(OpenAPI(document(method="post"), base_url=url))


@pytest.mark.parametrize(("status", "answer"), [(200, HANG_UP), (503, b"busy")], ids=["lost", "error"])
def test_only_a_call_that_reads_is_sent_again_when_its_outcome_is_unknown(api, status, answer):
    api.status, api.body = status, answer
    assert ("may have taken effect" in failure(shop(api, "post")), len(api.requests)) == (True, 1)
    assert ("had no effect" in failure(shop(api)), len(api.requests)) == (True, 3)


def test_a_slow_api_is_given_up_on(api):
    api.body = STALL
    assert "within 0.5 s. The call may have taken effect" in failure(shop(api, "post", timeout=0.5))


@pytest.mark.parametrize(
    ("status", "media_type", "answer", "told"),
    [
        (
            404,
            "application/json",
            b'{"error": "gone"}',
            'HTTP 404: {"error": "gone"}. The call had no',
        ),
        (200, "application/json", b"[" + b"1," * 1000, "over 1,000 bytes (max_result_bytes). The call took effect."),
        (200, "application/json", b'{"cut', "its JSON is malformed: '{\"cut'. The call took effect."),
        (200, "application/json", b"[" * 400 + b"]" * 400, "[[[["),
        (204, "", b"", "HTTP 204, with no content."),
        (200, "text/plain; charset=latin-1", b"caf\xe9", "café"),
        (200, "application/zip", b"PK\x00\xff", "4 bytes of application/zip"),
    ],
    ids=["refused", "large", "malformed", "deep", "empty", "text", "binary"],
)
def test_the_model_is_told_what_came_back(api, status, media_type, answer, told):
    api.status, api.headers, api.body = status, {"Content-Type": media_type}, answer
    assert told in said(shop(api, "post", max_result_bytes=1000))


def test_an_image_reaches_the_model_as_a_file(api):
    api.headers, api.body = {"Content-Type": "image/png"}, b"\x89PNG plan"
    model = ScriptedModel(call("go"), "A plan.")
    Agent(name="clerk", tools=[shop(api)], model=model).run("go")
    assert [file.data for file in model.requests[1].messages[-1].files] == [api.body]


def test_a_redirect_takes_no_credentials_elsewhere(api):
    with API() as other:
        api.status, api.headers = 307, {"Location": other.url}
        assert "is not followed" in said(shop(api, headers={"X-Key": "hunter2-key"}))
        assert other.requests == []


@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_credentials_reach_no_event_log_or_journal_even_if_the_api_echoes_them(api, status, tmp_path, caplog):
    api.status, api.body = status, {"saw": ["hunter2-a", "hunter2/b", "hunter2%2Fb", "hunter2-c"], "for": "acme-corp"}
    url = api.url.replace("//", "//ada:hunter2-c@") + "?api_key=hunter2%2Fb"
    headers = {"X-Auth": "Bearer hunter2-a", "X-Tenant": "acme-corp"}
    toolset = OpenAPI(document(), base_url=url, headers=lambda ctx: headers)
    with caplog.at_level(logging.DEBUG), Runner(caller(toolset), db=tmp_path / "runs.db") as runner:
        try:
            shown = runner.run("go", run_id="r").output
        except RunError as error:
            shown = "".join(traceback.format_exception(error))
        events = [event.to_json() for event in runner.events("r")]
    stored = [path.read_bytes() for path in tmp_path.iterdir() if path.is_file()]
    assert "[hidden]" in shown and "hunter2" not in f"{shown} {events} {stored} {caplog.text} {toolset}"
    assert ("acme-corp" in shown, api.last.headers["Authorization"][:6]) == (status == 200, "Basic ")
