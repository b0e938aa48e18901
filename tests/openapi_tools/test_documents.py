import asyncio
import gzip
import json
import re

import pytest
import yaml
from openapi_tools.support import TEXT, body, document, parameter, said, tools_of
from programs import ROOT
from providers import dialects, rules
from providers.server import CLASSES, Server

from retinue import Agent, ConfigError, load
from retinue.testing import ScriptedModel, call
from retinue.tools import OpenAPI

PUBLIC = ROOT.parent / "shared" / "data" / "openapi"
YAML = """\
openapi: 3.1.0
info: {title: Café}
servers:
  - url: "http://127.0.0.1:{port}/v1"
    variables: {port: {default: PORT}}
paths:
  /things:
    get:
      parameters:
        - {name: country, in: query, schema: {enum: [NO, on, 2031-05-06, 12:30, 007, 1e3]}}
      responses: {200: {description: Fine}}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_is_read_as_openapi_means_it_and_calls_go_to_the_documents_server(api, tmp_path, encoding):
    (path := tmp_path / "api.yaml").write_text(YAML.replace("PORT", str(api.server_port)), encoding, newline="\r\n")
    toolset = OpenAPI(path)
    choices = tools_of(toolset)["get_things"].spec.parameters["properties"]["country"]["enum"]
    assert (choices, repr(toolset)) == (["NO", "on", "2031-05-06", "12:30", "007", 1000], "OpenAPI('Café')")
    said(toolset, "get_things", country="NO")
    assert api.last.target == "/v1/things?country=NO"


def test_the_schemas_of_version_3_0_mean_the_same_to_the_validator(api):
    fields = {
        "id": {**TEXT, "readOnly": True},
        "size": {"type": "number", "minimum": 0, "exclusiveMinimum": True},
        "colour": {**TEXT, "enum": ["red"], "nullable": True},
        "parts": {"type": "array", "items": {"$ref": "#/components/schemas/Thing"}},
    }
    schemas = {"Thing": {"type": "object", "properties": fields, "required": ["id", "size"]}}
    described = document(method="post", requestBody=body(fields["parts"]["items"]), schemas=schemas)
    toolset = OpenAPI(described, base_url=api.url)
    assert said(toolset, size=1, colour=None, parts=[{"size": 2}]) == '{"ok":true}'
    assert said(toolset, size=1, parts=[{"size": 0}]).startswith("Invalid arguments: parts.0.size")


def test_an_operation_that_cannot_become_a_tool_is_named_and_the_rest_load(api, tmp_path, caplog):
    (folder := tmp_path / "api" / "parts").mkdir(parents=True)
    (folder / "a.yaml").write_text("Name: {$ref: 'b.yaml#/Text'}")
    (folder / "b.yaml").write_text("Text: {type: string}")
    (tmp_path / "outside.yaml").write_text("type: string")
    references = {
        "beside": "parts/a.yaml#/Name",
        "remote": f"{api.url}/schema.json",
        "outside": "../outside.yaml",
        "missing": "#/components/schemas/Gone",
        "circle": "#/components/schemas/Circle",
    }
    described = document(schemas={"Circle": {"$ref": references["circle"]}})
    for name, reference in references.items():
        described["paths"][f"/{name}"] = {"get": {"parameters": [parameter("v", "query", {"$ref": reference})]}}
    described["paths"] |= {
        "/type": {"get": {"parameters": [parameter("v", "query", {"type": "text"})]}},
        "/odd": {"get": {"requestBody": {"content": [1]}}, "put": "soon"},
        "@other.invalid/": {"get": {}},
    }
    (path := tmp_path / "api" / "api.json").write_text(json.dumps(described))
    toolset = OpenAPI(path, base_url=api.url)
    assert (list(tools_of(toolset)), api.requests, len(toolset.left_out)) == (["go", "get_beside"], [], 8)
    assert "nothing is fetched" in toolset.left_out["GET /remote"]
    assert "outside the document's folder" in toolset.left_out["GET /outside"]
    assert all(key in caplog.text for key in toolset.left_out)


def test_operations_are_chosen_by_id_tag_or_route_and_keep_their_names(api):
    described = document(tags=["stock"])
    described["paths"]["/orders"] = {"get": {"operationId": "go"}, "post": {"operationId": "orders/create"}}

    def names(**options):
        return list(tools_of(OpenAPI(described, base_url=api.url, **options)))

    assert names(include=["stock", "orders/*"]) == ["go", "orders_create"]
    assert names(include="* /orders", exclude=["POST *"], prefix="shop") == ["shop_go_2"]
    with pytest.raises(ConfigError, match="Did you mean 'stock'"):
        names(requires_approval=["stok"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("no-such.yaml", "no-such.yaml cannot be used: it cannot be read"),
        ("http://127.0.0.1:9/openapi.json", "nothing is fetched"),
        ('{"openapi": ', "not JSON or YAML"),
        ("a: [\n", "not JSON or YAML.*line 2"),
        ({"swagger": "2.0"}, "Swagger 2.0"),
        ("<html>\n</html>", "openapi: 3.1.0"),
        (document(), "Pass base_url="),
        ("a: &a [*a]\n", "levels"),
        ("a: " + "[" * 500 + "\n", "too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_document_that_cannot_be_used_is_refused_with_the_reason(source, message):
    with pytest.raises(ConfigError, match=message):
        OpenAPI(source)


def test_an_agent_file_names_an_api(api, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "hunter2")
    (tmp_path / "shop.json").write_text(json.dumps(document(method="post")))
    settings = f"document: shop.json\n  base_url: {api.url}\n  headers:\n    X-Key: ${{SHOP_KEY}}\n  include: go"
    (tmp_path / "clerk.md").write_text(f"---\nopenapi:\n  {settings}\n---\nHelp.")
    load(tmp_path / "clerk.md").run("go", model=ScriptedModel(call("go"), "Done."))
    assert api.last.headers["X-Key"] == "hunter2"


def example(schema, definitions):
    """A small value that fits."""
    if "$ref" in schema:
        return example(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "const" in schema or "enum" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    fields, branches = schema.get("properties", {}), (*schema.get("allOf", ()), *schema.get("anyOf", ())[:1])
    parts = [example({"properties": fields, **branch}, definitions) for branch in branches]
    if parts and not all(isinstance(part, dict) for part in parts):
        return parts[0]
    kind = schema.get("type", "object")
    match kind[0] if isinstance(kind, list) else kind:
        case "object":
            own = {name: example(fields.get(name, TEXT), definitions) for name in schema.get("required", ())}
            return {key: value for part in (*parts, own) for key, value in part.items()}
        case "array":
            return [example(schema.get("items", {}), definitions)] * schema.get("minItems", 0)
        case "string":
            return "x" * schema.get("minLength", 1) or "x"
    return {"boolean": True, "null": None}.get(kind, schema.get("minimum", 1))


@pytest.mark.skipif(not PUBLIC.exists(), reason="needs the public documents")
@pytest.mark.parametrize(("file", "count"), [("petstore.yaml", 19), ("openai.json.gz", 288)])
@pytest.mark.slow
def test_a_public_document_loads_whole_and_each_call_goes_where_it_says(api, file, count):
    toolset = OpenAPI(PUBLIC / file, base_url=api.url)
    tools = tools_of(toolset)
    assert (len(tools), toolset.left_out) == (count, {})
    data = (PUBLIC / file).read_bytes()
    paths = (json.loads(gzip.decompress(data)) if file.endswith("gz") else yaml.safe_load(data))["paths"]
    routes = [(method, path) for path, item in paths.items() for method in item if "operationId" in item[method]]

    async def call_all():
        for tool, (method, path) in zip(tools.values(), routes, strict=True):
            schema = tool.spec.parameters
            await tool.invoke(None, tool.parse(example(schema, schema.get("$defs"))))
            pattern = re.sub(r"\\\{.*?\\\}", "[^/]+", re.escape(path)) + r"([?&].*)?"
            assert api.last.method == method.upper() and re.fullmatch(pattern, api.last.target)

    asyncio.run(call_all())
    for name in CLASSES:
        with Server() as provider:
            Agent(name="a", tools=[toolset], model=provider.model(name, dialects.says(name, "Hi."))).run("go")
            rules.assert_valid(name, provider.body)
