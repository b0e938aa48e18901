"""An operation of the document as a tool's parameters, and the place in a request where each of them goes."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from retinue.tools.base import safe_name
from retinue.tools.openapi.document import Document, Unusable
from retinue.tools.openapi.schemas import Schema, Schemas

METHODS = ("get", "head", "options", "post", "put", "patch", "delete")
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
IDEMPOTENCY_KEY = "idempotency-key"

_DEFAULT_STYLES = {"path": "simple", "header": "simple", "query": "form", "cookie": "form"}
_STYLES = ("simple", "label", "matrix", "form", "spaceDelimited", "pipeDelimited", "deepObject")
# A model never sets these: they say who is calling, or where a request goes and ends.
_RESERVED_HEADERS = re.compile(
    r"accept(-encoding)?|(proxy-)?authorization|connection|content-(length|type)|cookie|forwarded|host|"
    r"transfer-encoding|upgrade|x-forwarded-.*|x-(http-)?method(-override)?|x-(original|rewrite)-url"
)
_PREDICATES_NAMES = ("ctx", "arguments")  # arguments of these names would hide what an approval predicate asks for
_PLAIN_OBJECT = {"type", "description", "properties", "required", "additionalProperties"}


@dataclass(frozen=True)
class Parameter:
    name: str
    place: str  # path, query, header or cookie
    style: str
    explode: bool
    is_json: bool = False


@dataclass(frozen=True)
class Body:
    media_type: str
    required: bool
    argument: str | None  # the argument that holds all of it, or None if each of its fields is an argument
    files: frozenset[str]  # the fields of a multipart body that are files
    is_file: bool
    encodings: dict[str, Any]


@dataclass
class Operation:
    method: str
    path: str
    node: dict[str, Any]
    parameters: dict[str, Parameter] = field(default_factory=dict)  # by the name of the tool's argument
    body: Body | None = None
    takes_idempotency_key: bool = False

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def name(self) -> str:
        return safe_name(str(self.node.get("operationId") or "") or f"{self.method.lower()} {self.path}")

    @property
    def labels(self) -> list[str]:
        """What `include` and the like may call it."""
        tags = self.node.get("tags")
        given = [self.node.get("operationId"), *(tags if isinstance(tags, list) else ())]
        return [self.name, str(self), *(label for label in given if isinstance(label, str))]

    @property
    def description(self) -> str:
        texts = [str(self.node.get(key) or "").strip() for key in ("summary", "description")]
        text = "\n\n".join(filter(None, texts[1:] if texts[0].rstrip(".") in texts[1] else texts)) or str(self)
        return f"Deprecated. {text}" if self.node.get("deprecated") else text

    @property
    def read_only(self) -> bool:
        return self.method in ("GET", "HEAD", "OPTIONS")


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def read_arguments(
    operation: Operation, document: Document, schemas: Schemas, supplied: Collection[tuple[str, str]]
) -> Schema:
    """Fill in the operation's parameters and body, and give the schema of its arguments. Raises Unusable.

    `supplied` has the place and lower-case name of each parameter that the program sets, which the model never sees.
    """
    route = operation.path.partition("#")[0]
    if not route.startswith("/") or {".", ".."} & set(route.split("/")):
        raise Unusable("its path does not start with /, or has a step of dots")
    used: set[str] = set()
    properties: dict[str, Schema] = {}
    required = []
    for node in _declared_parameters(operation, document):
        place, name = node["in"], node["name"]
        if (place, name.lower()) in supplied or (place == "header" and _RESERVED_HEADERS.fullmatch(name.lower())):
            continue
        if (place, name.lower()) == ("header", IDEMPOTENCY_KEY):
            operation.takes_idempotency_key = True
            continue
        argument = _free_name(name, place, properties)
        operation.parameters[argument], form = _parameter(node)
        note = {"description": str(node["description"]).strip()} if node.get("description") else {}
        properties[argument] = schemas.convert(form, used) | note
        required += [argument] if place == "path" or node.get("required") is True else []
    if operation.node.get("requestBody"):
        operation.body, fields = _body(document, schemas, operation.node["requestBody"], properties, used)
        properties |= fields["properties"]
        required += fields.get("required", [])
    definitions = {"$defs": found} if (found := schemas.definitions(used)) else {}
    needs = {"required": required} if required else {}
    return {"type": "object", "properties": properties, **needs, "additionalProperties": False, **definitions}


def _declared_parameters(operation: Operation, document: Document) -> list[dict[str, Any]]:
    placeholders = PLACEHOLDER.findall(operation.path)
    found = {("path", name): {"in": "path", "name": name, "schema": {"type": "string"}} for name in placeholders}
    for node in map(document.resolve, operation.node["parameters"]):
        place, name = node.get("in"), node.get("name")
        if place not in _DEFAULT_STYLES or not isinstance(name, str):
            raise Unusable(f"its parameter {name!r} is not in the path, the query, a header or a cookie")
        if place in ("header", "cookie") and not HEADER_NAME.fullmatch(name):
            raise Unusable(f"{name!r} cannot be the name of a {place}")
        if place != "path" or name in placeholders:
            found[place, name] = node
    return list(found.values())


def _free_name(name: str, place: str, taken: Collection[str]) -> str:
    argument = safe_name(name)
    while argument in taken or argument in _PREDICATES_NAMES:
        argument = safe_name(f"{place}_{argument}")
    return argument


def _parameter(node: dict[str, Any]) -> tuple[Parameter, Any]:
    style = node.get("style") or _DEFAULT_STYLES[node["in"]]
    if style not in _STYLES:
        raise Unusable(f"its parameter {node['name']!r} has the unknown style {style!r}")
    media_type, holder = next(iter((node.get("content") or {"": node}).items()))
    explode = bool(node.get("explode", style == "form"))
    return Parameter(node["name"], node["in"], style, explode, is_json(media_type)), holder.get("schema")


def _body(
    document: Document, schemas: Schemas, reference: Any, taken: Collection[str], used: set[str]
) -> tuple[Body, Schema]:
    """The body, and the schema of an object that has its arguments."""
    node = document.resolve(reference)
    content = node.get("content") or {"application/json": {}}
    offered = min(content, key=lambda kind: (not is_json(kind), not kind.startswith(FORM), MULTIPART not in kind))
    media = content[offered] or {}
    given = document.resolve(media.get("schema") or {})
    media_type = next((kind for kind in (FORM, MULTIPART) if offered.startswith(kind)), offered)
    if "*" in media_type:
        is_text = given.get("type") == "string" or not media_type.startswith(("*", "application"))
        media_type = "application/octet-stream" if is_text else "application/json"
    if media_type.startswith("multipart/") and media_type != MULTIPART:
        raise Unusable(f"its body is {media_type}, which is not supported")
    is_raw = not is_json(media_type) and media_type not in (FORM, MULTIPART)
    is_file = is_raw and (schemas.is_file(given) or not given)
    if is_raw:
        given = {"format": "binary"} if is_file else {"type": "string", "description": f"Written as {media_type}."}
    schema, required = schemas.convert(given, used), node.get("required") is True
    is_flat = (
        bool(schema.get("properties"))
        and schema.keys() <= _PLAIN_OBJECT
        and schema.get("additionalProperties", False) is False
        and (required or not schema.get("required"))
        and set(schema.get("required", ())) <= schema["properties"].keys()
        and all(name == safe_name(name) and name not in (*taken, *_PREDICATES_NAMES) for name in schema["properties"])
    )
    argument = None if is_flat else _free_name("body", "request", taken)
    files = _file_fields(document, schemas, given) if media_type == MULTIPART else frozenset()
    body = Body(media_type, required, argument, files, is_file, media.get("encoding") or {})
    if argument is None:
        return body, schema
    if note := " ".join(filter(None, (str(node.get("description") or "").strip(), schema.get("description")))):
        schema["description"] = note
    return body, {"properties": {argument: schema}, "required": [argument] if required else []}


def _file_fields(document: Document, schemas: Schemas, node: Any) -> frozenset[str]:
    node = document.resolve(node)
    own = frozenset(name for name, item in (node.get("properties") or {}).items() if schemas.is_file(item))
    parts = [part for word in ("allOf", "anyOf", "oneOf") for part in node.get(word) or ()]
    return own.union(*(_file_fields(document, schemas, part) for part in parts))
