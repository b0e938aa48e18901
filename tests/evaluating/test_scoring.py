import json
import math

import pytest
from evaluating.shop import clerk, team

from retinue import Agent, ConfigError, ModelError, Runner
from retinue.evals import Case, Score, calls, contains, evaluate, exact, judge, within
from retinue.models import Price
from retinue.testing import ScriptedModel


def refund(order):
    return {"tool": "refund", "arguments": {"order": order}}


@pytest.mark.parametrize(
    ("fields", "scorer", "fault"),
    [
        ({"calls": ["look", refund("B")]}, None, None),
        ({"calls": [refund(7)]}, None, None),
        ({"calls": [refund("B"), "look"]}, None, "calls: look was not called in that order"),
        ({"calls": [refund("C")]}, None, 'calls: refund(order="C") was not called. The calls were: look(order="A"), '),
        ({"calls": []}, None, "calls: other tools were called too"),
        ({}, calls("refund", refund("7"), "look", ordered=False, only=True), None),
        ({}, calls("look", "look", ordered=False), "it: look was not called."),
        ({"never_calls": [refund("C"), "close"]}, None, None),
        ({"never_calls": "look"}, None, 'never_calls: it called look(order="A")'),
        ({"members": ["desk", "clerk"]}, None, None),
        ({"members": ["clerk", "desk"]}, None, "visits: desk was not reached in that order"),
        ({"contains": ["REFUND  2", "for b"]}, None, None),
        ({"expected": "for C"}, contains(), "it: the output lacks 'for C'"),
        ({"max_model_calls": 6, "max_cost": 0.00803}, None, None),
        (
            {"max_model_calls": 9},
            within(model_calls=5, cost=0.008),
            "it: model calls: 6, over 5; cost: 0.00803, over 0.008",
        ),
    ],
)
def test_the_built_in_scorers_see_the_whole_tree(paid, fields, scorer, fault):
    case = Case("look A; refund 7; refund B", **fields)
    (trial,) = evaluate(Runner(team()), [case], scorers=scorer and {"it": scorer}).trials
    assert [line[: len(fault or "")] for line in trial.faults()] == ([fault] if fault else [])


@pytest.mark.parametrize(
    ("output", "expected", "same"),
    [(" Yes\n", "Yes", 1), ("yes", "Yes", 0), ("1.0", "1", 0), ("7", 7, 1), ('{"a": true}', {"a": 1}, 0)],
)
def test_exact_compares_text_as_text_and_values_as_json(output, expected, same):
    assert evaluate(Runner(Agent(name="a", model=ScriptedModel(output))), [Case("?", expected)]).score() == same


def test_a_scorer_that_goes_wrong_is_an_error_and_never_a_score():
    async def halves(case, result):
        return Score(0.5, "half")

    wrong = {
        "raises": lambda c, r: 1 / 0,
        "none": lambda c, r: None,
        "big": lambda c, r: 5,
        "nan": lambda c, r: math.nan,
    }
    sometimes = {"sometimes": lambda case, result: case.id == "a" or next(iter([]))}
    report = evaluate(Runner(clerk()), [Case("x", id="a"), Case("y")], scorers=wrong | sometimes | {"halves": halves})
    assert [report.score(name) for name in report.scorers] == [None, None, None, None, 1, 0.5]
    assert (len(report.errors), report.figures("sometimes")["errors"], report.pass_all("halves")) == (2, 1, 0)
    assert report.trials[0].scores["raises"].error == "ZeroDivisionError: division by zero"


def test_the_judge_keeps_its_reason_and_its_cost_apart(paid):
    replies = '```json\n{"reason": "It paid.", "pass": true}\n```', {"reason": "Rude.", "pass": False}, "Maybe."
    model = ScriptedModel(*replies, price=Price(input=1e6, output=0))
    cases = [Case(f"refund {order}", rubric="It refunds.") for order in "ABC"]
    report = evaluate(Runner(clerk()), cases, judge_model=model, concurrency=1)
    assert [(s.value, s.reason) for t in report.trials for s in t.scores.values()] == [
        (1, "It paid."),
        (0, "Rude."),
        (None, ""),
    ]
    assert (report.judge_usage.cost, report.usage.cost, report.score("judge")) == (30, pytest.approx(0.012), 0.5)
    assert model.requests[0].instructions.endswith("It refunds.")
    assert json.loads(model.requests[0].messages[0].text) == {
        "conversation": [{"user": "refund A"}, {"assistant": "refund 1 for A"}],
        "tool_calls": [{"tool": "refund", "arguments": {"order": "A"}, "status": "ok", "result": "refund 1 for A"}],
    }


def test_a_failed_run_scores_nothing_without_troubling_a_scorer():
    runner = Runner(Agent(name="a", model=ScriptedModel(ModelError("down"))))
    report = evaluate(
        runner, [Case("x")], scorers={"kind": lambda c, r: True, "judge": judge("?", model=ScriptedModel())}
    )
    assert (report.score("kind"), report.score("judge"), report.errors) == (0, 0, [])
    assert "down" in report.failures[0].error


@pytest.mark.parametrize(
    ("cases", "options", "message"),
    [
        ([Case("a", "b"), Case("c", id="bare")], {}, "The case 'bare': no scorer has anything to check"),
        ([Case("a", "b")], {"scorers": {"exact": exact}}, r"write exact\(\)"),
        ([Case("a", "b")], {"scorers": {"mine": lambda result: 1}}, r"function of \(case, result\)"),
        ([Case("a", "b")], {"trails": 2}, "Did you mean 'trials'"),
        ([Case("a", "b")], {"trials": 0}, "at least 1"),
        ([Case("a", rubric="?")], {"judge_model": "nobody:x"}, "unknown provider"),
        ([Case("a", never_calls="Refunds")], {}, "there is no tool 'Refunds'. Did you mean 'refund'"),
        ([], {}, "at least one Case"),
    ],
)
def test_a_mistake_is_found_before_any_model_is_called(cases, options, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(Runner(agent := clerk()), cases, **options)
    assert agent.model.requests == []
