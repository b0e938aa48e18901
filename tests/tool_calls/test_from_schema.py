import functools

import pytest
from runtime.support import calling

from retinue import Agent, ConfigError, Runner, Tool
from retinue.testing import call

ORDER = {
    "type": "object",
    "properties": {
        "count": {"type": "integer", "minimum": 1, "default": 1},
        "tags": {"type": "array", "items": {"type": "string"}},
        "to": {"anyOf": [{"$ref": "#/$defs/place"}, {"type": "null"}]},
        "note": {"type": "string", "pattern": r"^[\p{L}\[\]]*$"},
    },
    "additionalProperties": False,
    "$defs": {"place": {"type": "object", "properties": {"town": {"type": "string"}}, "required": ["town"]}},
}


def echo(ctx, arguments):
    return arguments


async def echo_later(ctx, arguments):
    return arguments


def order(**options):
    return Tool.from_schema(**{"name": "order", "parameters": ORDER, "function": echo, **options})


def clerk(tool, **arguments):
    return Agent(name="clerk", tools=[tool], model=calling(call("order", **arguments)))


@pytest.mark.parametrize("function", [echo, echo_later, functools.partial(echo_later), lambda *a: echo_later(*a)])
def test_the_function_gets_arguments_that_fit(function):
    assert clerk(order(function=function), count=2, note="Zoë").run("go").output == '{"count":2,"note":"Zoë"}'


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"count": 0}, "count: 0 is less than the minimum of 1"),
        ({"tags": ["a", 2]}, 'tags.1: 2 is not of type "string"'),
        ({"to": {"town": 5}}, 'to.town: 5 is not of type "string"'),
        ({"to": {}}, '"town" is a required property'),
        ({"colour": "red"}, "'colour' was unexpected"),
        ({"count": "9" * 100_000}, 'is not of type "integer"'),
        ({"note": "\ud800"}, "surrogates"),
    ],
)
def test_the_model_is_told_briefly_what_does_not_fit(arguments, problem):
    said = clerk(order(), **arguments).run("go").output
    assert said.startswith("Invalid arguments: ") and problem in said and len(said) < 400


def test_json_text_is_read_only_where_the_schema_takes_no_text():
    said = clerk(order(), tags='["a"]', to='{"town": "[1]"}', note="[]").run("go").output
    assert said == '{"tags":["a"],"to":{"town":"[1]"},"note":"[]"}'


def test_a_function_that_edits_its_arguments_does_not_edit_the_history():
    agent = clerk(order(function=lambda ctx, arguments: arguments["tags"].clear()), tags=["a"])
    agent.run("go")
    assert agent.model.requests[-1].messages[1].tool_calls[0].arguments == {"tags": ["a"]}


def test_an_approval_predicate_gets_the_default_of_an_argument_that_was_left_out():
    tool = order(requires_approval=lambda count: count > 5)
    assert [Runner(clerk(tool, **given)).run("go").status for given in ({}, {"count": 9})] == ["completed", "paused"]


def test_the_model_cannot_replace_what_an_approval_predicate_asks_for():
    tool = order(parameters={"type": "object"}, requires_approval=lambda arguments: arguments["count"] > 5)
    assert Runner(clerk(tool, count=9, arguments={"count": 1})).run("go").status == "paused"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": {"type": "array"}}, "JSON Schema of an object"),
        ({"parameters": {"properties": {"n": {"type": "int"}}}}, "not a valid JSON Schema: properties.n.type"),
        ({"parameters": {"properties": {"n": {"$ref": "#/$defs/gone"}}}}, "gone"),
        ({"parameters": {"properties": {"n": {"$ref": "http://127.0.0.1:9/n.json"}}}}, "(?i)offline|disabled"),
        ({"parameters": {"properties": {"n": int}}}, "not JSON"),
        ({"function": lambda arguments: 1}, r"must take \(ctx, arguments\)"),
        ({"readonly": True}, "Did you mean 'read_only'"),
        ({"timeout": 0}, "above 0"),
    ],
)
def test_a_wrong_definition_is_refused_at_once(options, message):
    with pytest.raises(ConfigError, match=message):
        order(**options)
