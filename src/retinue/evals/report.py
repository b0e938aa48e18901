"""What an evaluation found."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from statistics import fmean
from typing import Any

from msgspec import Struct

from retinue.core.errors import ConfigError, suggestion
from retinue.core.limits import is_number
from retinue.core.usage import NO_USAGE, Usage
from retinue.evals import stats


class Score(Struct, frozen=True, omit_defaults=True):
    """A number from 0 to 1 with the reason for it, and the `usage` of any model that gave it.

    A scorer may return one. In a report, a scorer that raised has no `value`, and its `error` says why.
    """

    value: float | None
    reason: str = ""
    usage: Usage = NO_USAGE
    error: str | None = None


class Trial(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One try at a case. `run_id` is its last run, and `error` says why that did not complete.

    `input`, `expected` and `output` are JSON. `usage` is the member's own, over all turns.
    """

    case_id: str
    number: int
    run_id: str
    status: str
    input: Any = None
    expected: Any = None
    output: Any = None
    error: str | None = None
    scores: dict[str, Score] = {}
    usage: Usage = NO_USAGE
    user_usage: Usage = NO_USAGE

    @property
    def passed(self) -> bool | None:
        """Whether every scorer gave it 1. None if a scorer raised and no other failed it."""
        values = [score.value for score in self.scores.values()]
        return False if any(value is not None and value < 1 for value in values) else None if None in values else True

    def value(self, scorer: str | None) -> float | None:
        """Its score from one scorer, or with None whether it passed them all."""
        if scorer is None:
            return None if self.passed is None else float(self.passed)
        return self.scores[scorer].value if scorer in self.scores else None

    def faults(self) -> list[str]:
        """Why it did not pass, a line for each cause."""
        if self.error:
            return [self.error]
        return [
            f"{name} raised {score.error}" if score.value is None else f"{name}: {score.reason or f'{score.value:g}'}"
            for name, score in self.scores.items()
            if score.value != 1
        ]


@dataclass(frozen=True, kw_only=True)
class Report:
    """An evaluation's trials, and the figures that follow from them.

    Where a method takes a scorer's name, leaving it out means whether a trial passed every scorer. Each case counts
    the same. A trial whose scorer raised is left out of that scorer's figures, which are None if nothing is left.
    """

    name: str
    member: str
    scorers: tuple[str, ...]
    cases: dict[str, str] = field(repr=False)  # a hash of each case, by id
    trials_per_case: int
    trials: list[Trial] = field(repr=False)
    created: float = field(default=0.0, compare=False, repr=False)

    @cached_property
    def by_case(self) -> dict[str, list[Trial]]:
        """The trials of each case that has any, by its id."""
        groups: dict[str, list[Trial]] = {}
        for trial in self.trials:
            groups.setdefault(trial.case_id, []).append(trial)
        return groups

    def _values(self, scorer: str | None) -> dict[str, list[float]]:
        if scorer is not None and scorer not in self.scorers:
            raise ConfigError(f"The evaluation has no scorer {scorer!r}.{suggestion(str(scorer), self.scorers)}")
        found = {
            id: [v for trial in group if (v := trial.value(scorer)) is not None] for id, group in self.by_case.items()
        }
        return {id: values for id, values in found.items() if values}

    def case_scores(self, scorer: str | None = None) -> dict[str, float]:
        """The mean of each case's trials, by its id."""
        return {id: fmean(values) for id, values in self._values(scorer).items()}

    def score(self, scorer: str | None = None) -> float | None:
        """The mean over cases, from 0 to 1."""
        scores = self.case_scores(scorer)
        return fmean(scores.values()) if scores else None

    def interval(self, scorer: str | None = None, confidence: float = 0.95) -> tuple[float, float]:
        """Where the score would lie on all cases like these. More cases narrow it, and more trials do not."""
        if not 0 < confidence < 1:
            raise ConfigError(f"confidence= takes a number between 0 and 1, such as 0.95, not {confidence!r}.")
        scores = list(self.case_scores(scorer).values())
        return stats.interval(scores, confidence) if scores else (0.0, 1.0)

    def pass_all(self, scorer: str | None = None, k: int | None = None) -> float | None:
        """pass^k: the chance that k trials of a case all score 1. By default, k is all of them."""
        k = self.trials_per_case if k is None else k
        if not (isinstance(k, int) and is_number(k, least=1) and k <= self.trials_per_case):
            raise ConfigError(f"k= takes a whole number from 1 to the {self.trials_per_case} trial(s), not {k!r}.")
        return _pass_all(self._values(scorer).values(), k)

    @property
    def errors(self) -> list[Trial]:
        """The trials on which a scorer raised."""
        return [trial for trial in self.trials if any(score.value is None for score in trial.scores.values())]

    @property
    def failures(self) -> list[Trial]:
        """The trials that some scorer gave less than 1."""
        return [trial for trial in self.trials if trial.passed is False]

    @cached_property
    def usage(self) -> Usage:
        """What the member used. The judges and the played user are counted apart."""
        return summed(trial.usage for trial in self.trials)

    @cached_property
    def judge_usage(self) -> Usage:
        return summed(score.usage for trial in self.trials for score in trial.scores.values())

    @cached_property
    def user_usage(self) -> Usage:
        return summed(trial.user_usage for trial in self.trials)

    def figures(self, scorer: str | None = None) -> dict[str, Any]:
        """A scorer's `score`, `low`, `high`, `cases`, `errors`, and `pass_all` for each k."""
        values, (low, high) = self._values(scorer), self.interval(scorer)
        return {
            "score": self.score(scorer),
            "low": low,
            "high": high,
            "cases": len(values),
            "errors": sum(scorer is None or (scorer in t.scores and t.value(scorer) is None) for t in self.errors),
            "pass_all": [_pass_all(values.values(), k) for k in range(1, self.trials_per_case + 1)],
        }

    def to_dict(self, *, results: bool = True) -> dict[str, Any]:
        """Everything, as JSON values. Without `results`, only the totals."""
        totals = {
            "name": self.name,
            "member": self.member,
            "created": self.created,
            "cases": len(self.cases),
            "trials": self.trials_per_case,
            "finished": len(self.trials),
            "overall": self.figures(),
            "scores": {scorer: self.figures(scorer) for scorer in self.scorers},
            **{name: getattr(self, name).to_dict() for name in ("usage", "judge_usage", "user_usage")},
        }
        if not results:
            return totals
        scores = self.case_scores()
        return {**totals, "results": [_case_json(group, scores.get(id)) for id, group in self.by_case.items()]}


def _pass_all(cases: Iterable[list[float]], k: int) -> float | None:
    chances = [stats.pass_all(values.count(1), len(values), k) for values in cases if len(values) >= k]
    return fmean(chances) if chances else None


def summed(usages: Iterable[Usage]) -> Usage:
    """As `+` gives, without copying the charges at each step."""
    parts = list(usages)
    counts = {name: sum(getattr(part, name) for part in parts) for name in Usage.__struct_fields__ if name[0] != "_"}
    return Usage(**counts, _charges=tuple(chain.from_iterable(part._charges for part in parts)))


def mean_cost(trials: list[Trial]) -> float | None:
    cost = summed(trial.usage for trial in trials).cost
    return None if cost is None else cost / len(trials)


def _case_json(trials: list[Trial], score: float | None) -> dict[str, Any]:
    first = trials[0]
    return {
        "id": first.case_id,
        "input": first.input,
        "expected": first.expected,
        "score": score,
        "cost": mean_cost(trials),
        "trials": [
            {
                **{name: getattr(trial, name) for name in ("number", "run_id", "status", "passed", "output", "error")},
                "usage": trial.usage.to_dict(),
                "scores": {
                    name: {"value": score.value, "reason": score.reason, "error": score.error}
                    for name, score in trial.scores.items()
                },
            }
            for trial in trials
        ],
    }
