import csv
import io
import itertools
import random
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from retinue import ConfigError, Usage
from retinue.evals import Report, Score, Trial, compare, to_csv, to_html, to_junit


def report(scores, name="r", **others):
    """`scores` has each case's trials, for the scorer "s". `others` gives further scorers one score for all."""
    trials = [
        Trial(
            case_id=str(id),
            number=number,
            run_id=f"run/{id}.{number}",
            status="completed",
            input=id,
            output=id,
            usage=Usage(model_calls=1, input_tokens=number),
            scores={"s": Score(value, str(id), error=None if value is not None else "Oops")}
            | {scorer: Score(score) for scorer, score in others.items()},
        )
        for id, values in (scores.items() if isinstance(scores, dict) else enumerate(scores))
        for number, value in enumerate(values, 1)
    ]
    cases, most = {trial.case_id: "" for trial in trials}, max(trial.number for trial in trials)
    return Report(name=name, member=name, scorers=("s", *others), cases=cases, trials_per_case=most, trials=trials)


def test_the_interval_is_wilsons_and_repeating_trials_does_not_narrow_it():
    once = report([[1]] * 8 + [[0]] * 2)
    assert once.interval("s") == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert report([[1] * 50] * 8 + [[0] * 50] * 2).interval("s") == once.interval("s")
    assert report([[1]] * 10).interval() == pytest.approx((0.7225, 1), abs=1e-4)


def test_intervals_hold_the_truth_and_chance_is_seldom_called_a_change():
    rng, covered, alarms = random.Random(1), 0, 0
    for _ in range(300):
        chances = [rng.betavariate(0.6, 0.2) for _ in range(20)]  # most cases always pass or always fail
        one, other = (report([[rng.random() < p for _ in range(4)] for p in chances]) for _ in range(2))
        low, high = one.interval()
        covered += low <= 0.75 <= high
        alarms += not compare(one, other).overall.could_be_chance
    assert (covered >= 285, alarms <= 15) == (True, True)


def test_pass_all_is_the_share_of_the_draws_of_k_that_all_pass():
    trials = [1, 0, 1, 1, 0.9]
    for k in range(1, 6):
        draws = [set(draw) == {1} for draw in itertools.combinations(trials, k)]
        assert report([trials]).pass_all("s", k) == pytest.approx(sum(draws) / len(draws))
    with pytest.raises(ConfigError, match="from 1 to the 5"):
        report([trials]).pass_all("s", k=6)


@pytest.mark.parametrize(
    ("better", "worse", "p"), [(5, 0, 0.0625), (6, 0, 0.03125), (2, 10, 0.03857), (530, 470, 0.058)]
)
def test_a_comparison_is_mcnemars_test(better, worse, p):
    before = report([[0]] * better + [[1]] * (worse + 20))
    overall = compare(before, report([[1]] * better + [[0]] * worse + [[1]] * 20)).overall
    assert (overall.p_value, len(overall.changed)) == (pytest.approx(p, abs=0.005), better + worse)
    assert ("could be chance" in overall.verdict) == (p > 0.05)


def test_a_comparison_pairs_by_id_and_ignores_what_one_side_lacks():
    found = compare(report({"a": [1, 1], "b": [0, 1], "c": [0]}), report({"d": [0], "b": [1], "a": [1]}, strict=0))
    assert [(c.id, c.before, c.after) for c in found.overall.changed] == [("b", 0.5, 1)]
    assert (found.only_before, found.only_after, list(found.scores), found.overall.difference) == (
        ["c"],
        ["d"],
        ["s"],
        0.25,
    )
    with pytest.raises(ConfigError, match="no case in common"):
        compare(report({"a": [1]}), report({"b": [1]}))


NASTY = '=cmd|"</title></svg><script>alert(1)</script>]]>&amp;\x00\x1b\ud800\uffff'
SHOWN = r'=cmd|"</title></svg><script>alert(1)</script>]]>&amp;\x00\x1b\ud800\uffff'


def test_text_stays_text_in_junit_and_csv():
    found = report({NASTY: [0, 1], "fine": [1, 1], "odd": [None, 1]}, NASTY)
    suite = ElementTree.fromstring(to_junit(found).encode())[0]
    assert suite.attrib == {"name": SHOWN, "tests": "3", "failures": "1", "errors": "1", "skipped": "0"}
    assert [[child.tag for child in test] for test in suite] == [["failure"], [], ["error"]]
    assert SHOWN in suite[0][0].text
    first = next(csv.DictReader(io.StringIO(to_csv(found).encode().decode("utf-8-sig"))))
    assert (first["case"], first["output"], first["s"]) == (f"'{SHOWN}", f"'{SHOWN}", "0")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html.encode().decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_the_page_plots_each_case_and_links_each_failed_trial():
    before, after = report({NASTY: [1, 1], "b": [1, 1]}, NASTY), report({NASTY: [1, 1], "b": [0, 0]}, NASTY)
    for result, dots in ((after, 2), (compare(before, after), 4)):
        page = Page(to_html(result, inspector="https://desk.example/agents/"))
        assert (page.tags.count("circle"), "script" in page.tags, SHOWN in page.text) == (dots, False, True)
        assert page.links == [f"https://desk.example/agents/#/runs/run%2Fb.{number}" for number in (1, 2)]
    with pytest.raises(ConfigError):
        to_html(after, inspector="javascript:alert(1)")
