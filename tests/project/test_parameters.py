import itertools

import pytest

from retinue.core.validation import explain
from retinue.tools.parameters import Parameter, _modelled, _plain

VALUES = ["3", "x", "true", "\ud800", 3, 3.0, 3.5, 2**70, True, None, [], ["a"], [1, "2"], [None], {}]


def outcome(parse, arguments):
    try:
        return repr(parse(arguments))
    except ValueError as error:
        return [problem.partition(":")[0] for problem in explain(error).split("; ")]


@pytest.mark.parametrize("hint", [str, int, float, bool, list[str], list[int]])
def test_plain_parameters_are_read_as_a_pydantic_model_would_read_them(hint):
    parameters = [Parameter("value", hint, ..., "The value."), Parameter("limit", int, 5, None)]
    (schema, parse), (same_schema, same_parse) = _plain(parameters), _modelled("tool", parameters)
    assert schema == same_schema
    for value, more in itertools.product(VALUES, [{}, {"limit": "7"}]):
        assert outcome(parse, {"value": value, **more}) == outcome(same_parse, {"value": value, **more})
    assert sorted(outcome(parse, {"other": 1})) == sorted(outcome(same_parse, {"other": 1})) == ["other", "value"]
