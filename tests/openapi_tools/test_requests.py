import email
import json

import pytest
from openapi_tools.support import TEXT, body, caller, document, parameter, said, tools_of

from retinue import Agent, Runner
from retinue.testing import ScriptedModel, call, crash_test
from retinue.tools import OpenAPI, ToolSearch

LIST, OBJECT = ["a b", "c,d"], {"r": 1, "on": True}


@pytest.mark.parametrize(
    ("place", "options", "value", "target"),
    [
        ("path", {}, "a/b?c#d é", "/a%2Fb%3Fc%23d%20%C3%A9"),
        ("path", {}, "//other.invalid", "/%2F%2Fother.invalid"),
        ("path", {}, LIST, "/a%20b,c%2Cd"),
        ("path", {"explode": True}, OBJECT, "/r=1,on=true"),
        ("path", {"style": "label", "explode": True}, [1, 2], "/.1.2"),
        ("path", {"style": "matrix", "explode": True}, [1, 2], "/;v=1;v=2"),
        ("query", {}, "a&b=c", "/?v=a%26b%3Dc"),
        ("query", {}, None, "/"),
        ("query", {}, LIST, "/?v=a%20b&v=c%2Cd"),
        ("query", {"explode": False}, LIST, "/?v=a%20b,c%2Cd"),
        ("query", {}, OBJECT, "/?r=1&on=true"),
        ("query", {"style": "pipeDelimited"}, [1, 2], "/?v=1%7C2"),
        ("query", {"style": "deepObject"}, {"a": {"b": 1}}, "/?v%5Ba%5D%5Bb%5D=1"),
        ("query", {"content": {"application/json": {}}}, {"a": 1}, "/?v=%7B%22a%22%3A1%7D"),
    ],
)
def test_a_parameter_is_written_in_its_style(api, place, options, value, target):
    described = document("/{v}" if place == "path" else "/", parameters=[parameter("v", place, **options)])
    assert said(OpenAPI(described, base_url=f"{api.url}/v1/"), v=value) == '{"ok":true}'
    assert api.last.target == f"/v1{target}"


@pytest.mark.parametrize("value", ["..", ".", "", "../admin", "a/../..", "..\\admin", "%2e%2e", "..;", [".."], None])
def test_an_argument_cannot_climb_the_path(api, value):
    toolset = OpenAPI(document("/things/{id}/parts", parameters=[parameter("id", "path")]), base_url=api.url)
    assert said(toolset, id=value).startswith("Invalid arguments: id goes in the path")
    assert api.requests == []


def test_the_model_sets_no_credential_and_no_header_that_routes_a_request(api):
    names = ("Host", "Authorization", "X-Forwarded-Host", "X-Tenant", "X-Key", "Idempotency-Key", "X-Note")
    others = [parameter("key", "query"), parameter("filter", "query"), parameter("theme", "cookie")]
    described = document(parameters=[*(parameter(name, "header") for name in names), *others])
    described["components"]["securitySchemes"] = {"k": {"type": "apiKey", "in": "header", "name": "X-Key"}}
    toolset = OpenAPI(described, base_url=f"{api.url}?key=mine", headers={"x-tenant": "acme", "Cookie": "id=7"})
    assert list(tools_of(toolset)["go"].spec.parameters["properties"]) == ["X-Note", "filter", "theme"]
    assert "one line" in said(toolset, **{"X-Note": "a\r\nX-Tenant: other"})
    said(toolset, filter={"key": "theirs", "a": 1}, theme="x; id=8", **{"X-Note": "50% off"})
    (sent,) = api.requests
    assert sent.target == "/things?key=mine&a=1"
    assert [sent.headers[name] for name in ("X-Tenant", "X-Note")] == ["acme", "50% off"]
    assert sent.headers["Cookie"] == "id=7; theme=x%3B%20id%3D8" and sent.headers["Idempotency-Key"]


def test_each_user_has_their_own_headers_and_no_other_users_cookies(api):
    async def headers(ctx):
        return {"X-User": ctx.user_id}

    api.headers["Set-Cookie"] = "session=first"
    toolset = OpenAPI(document(parameters=[parameter("X-User", "header")]), base_url=api.url, headers=headers)
    with Runner(caller(toolset, **{"X-User": "root"})) as runner:
        for user in ("ada", "bob"):
            runner.run("go", user_id=user)
    assert [(r.headers.get_all("X-User"), r.headers["Cookie"]) for r in api.requests] == [
        (["ada"], None),
        (["bob"], None),
    ]


def test_a_bodys_fields_are_arguments_unless_one_has_a_parameters_name(api):
    thing = body({"type": "object", "properties": {"id": TEXT, "note": {**TEXT, "nullable": True}}})
    said(OpenAPI(document(method="post", requestBody=thing), base_url=api.url), id="new", note=None)
    assert json.loads(api.last.body) == {"id": "new", "note": None}
    said(OpenAPI(document("/things/{id}", "put", requestBody=thing), base_url=api.url), id="old", body={"id": "new"})
    assert (api.last.method, api.last.target, api.last.body) == ("PUT", "/things/old", b'{"id":"new"}')


@pytest.mark.parametrize(
    ("described", "value", "sent"),
    [
        (body({"type": "array"}, "application/merge-patch+json"), [1], b"[1]"),
        (body({}, "application/x-www-form-urlencoded"), {"a": ["x y", "&"], "b": False}, b"a=x%20y&a=%26&b=false"),
        (body({"type": "object"}, "application/xml"), "<a>é</a>", "<a>é</a>".encode()),
        (body({**TEXT, "format": "binary"}, "image/png"), "data:image/png;base64,/wA=", b"\xff\x00"),
    ],
)
def test_a_body_is_written_in_its_media_type(api, described, value, sent):
    said(OpenAPI(document(method="post", requestBody=described), base_url=api.url), body=value)
    assert (api.last.headers["Content-Type"], api.last.body) == (*described["content"], sent)


def test_a_file_is_uploaded_from_what_the_model_wrote_and_never_from_a_path(api, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    fields = {"files": {"type": "array", "items": {**TEXT, "format": "binary"}}, "size": {}, "more": {}}
    described = document(method="post", requestBody=body({"properties": fields}, "multipart/form-data"))
    files = ["data:image/png;name=a.png;base64,/wA=", path := str(tmp_path / "private.txt")]
    said(
        OpenAPI(described, base_url=api.url, headers={"Content-Type": "text/plain"}), files=files, size=2, more={"a": 1}
    )
    form = email.message_from_bytes(f"Content-Type: {api.last.headers['Content-Type']}\n\n".encode() + api.last.body)
    assert [(part.get_filename(), part.get_payload(decode=True)) for part in form.get_payload()] == [
        ("a.png", b"\xff\x00"),
        ("files.txt", path.encode()),
        (None, b"2"),
        (None, b'{"a":1}'),
    ]


@pytest.mark.parametrize(
    ("rule", "paused"),
    [(False, []), (True, ["drop"]), (["GET *"], ["go"]), (lambda ctx, call: call.arguments["id"] == "a", ["drop"])],
)
def test_only_a_get_is_read_only_and_others_can_need_approval(api, rule, paused):
    described = document("/{id}")
    described["paths"]["/{id}"]["delete"] = {"operationId": "drop"}
    toolset = OpenAPI(described, base_url=api.url, requires_approval=rule)
    assert {name: tool.read_only for name, tool in tools_of(toolset).items()} == {"go": True, "drop": False}
    runs = {name: Runner(caller(toolset, name, id="a")).run("go") for name in ("go", "drop")}
    assert [name for name, run in runs.items() if run.status == "paused"] == paused
    assert len(api.requests) == 2 - len(paused)


def test_an_approval_names_who_may_give_it(api):
    toolset = OpenAPI(document(method="post"), base_url=api.url, requires_approval=True, approvers=["manager"])
    assert list(Runner(caller(toolset)).run("go").pending[0].approvers) == ["manager"]


def test_an_operation_is_found_by_a_tool_search_and_is_sent_once_across_any_crash(api):
    described, sent = document(method="post", summary="Refund an order."), []
    described["paths"]["/stock"] = {"get": {"operationId": "count", "summary": "Count the stock."}}
    toolset = OpenAPI(described, base_url=api.url, headers=lambda ctx: sent.append("refund") or {})
    replies, offered = [call("search_tools", query="refund"), call("go"), "Done."], []

    def respond(request):
        offered.append([tool.name for tool in request.tools])
        return replies[sum(message.role == "assistant" for message in request.messages)]

    clerk = Agent(name="clerk", tools=[ToolSearch([toolset])], model=ScriptedModel(respond=respond))
    assert crash_test(Runner(clerk), "Refund me.", effects=sent) > 0
    assert (offered[:2], api.last.method) == ([["search_tools"], ["search_tools", "go"]], "POST")
