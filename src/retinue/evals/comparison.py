"""Two evaluations, case by case."""

from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from retinue.core.errors import ConfigError
from retinue.evals.report import Report
from retinue.evals.stats import paired_p_value

LEVEL = 0.05


@dataclass(frozen=True)
class Change:
    id: str
    before: float
    after: float


@dataclass(frozen=True, kw_only=True)
class Difference:
    """One scorer's means over the cases that it scored in both evaluations. `changed` has the worst change first."""

    before: float
    after: float
    cases: int
    p_value: float
    changed: list[Change] = field(repr=False)

    @property
    def difference(self) -> float:
        return self.after - self.before

    @property
    def could_be_chance(self) -> bool:
        return self.p_value >= LEVEL

    @property
    def verdict(self) -> str:
        """What to conclude, in a sentence."""
        if not self.changed:
            return "No case changed."
        better = sum(change.after > change.before for change in self.changed)
        counts = f"{better} of {self.cases} cases got better and {len(self.changed) - better} got worse"
        p = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.3f}"
        if self.could_be_chance:
            return f"{counts}. This could be chance ({p})."
        return f"{counts}. It is {'better' if self.difference > 0 else 'worse'}, by more than chance explains ({p})."

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), **{name: getattr(self, name) for name in ("difference", "could_be_chance", "verdict")}}


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """`overall` is about passing every scorer that both evaluations have, and `scores` has each of those by name.

    A case that only one of them has is left out. An `edited` case has the same id in both, but other contents.
    """

    before: Report = field(repr=False)
    after: Report = field(repr=False)
    overall: Difference
    scores: dict[str, Difference]
    only_before: list[str]
    only_after: list[str]
    edited: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON values."""
        return {
            "before": self.before.to_dict(results=False),
            "after": self.after.to_dict(results=False),
            "paired": self.overall.cases,
            "overall": self.overall.to_dict(),
            "scores": {name: difference.to_dict() for name, difference in self.scores.items()},
            **{name: getattr(self, name) for name in ("only_before", "only_after", "edited")},
        }


def compare(before: Report, after: Report) -> Comparison:
    """Pair the cases of two evaluations by id, and test whether what changed is more than chance."""
    both = f"The evaluations {before.name!r} and {after.name!r}"
    if not (paired := [id for id in before.by_case if id in after.by_case]):
        raise ConfigError(f"{both} have no case in common. Cases are paired by id.")
    pairs = {
        name: (before.case_scores(name), after.case_scores(name)) for name in before.scorers if name in after.scorers
    }
    shared = {id: {name for name, (old, new) in pairs.items() if id in old and id in new} for id in paired}
    if (overall := _difference(_passes(before, shared), _passes(after, shared))) is None:
        raise ConfigError(f"{both} have no case that one scorer scored in both.")
    return Comparison(
        before=before,
        after=after,
        overall=overall,
        scores={name: found for name, pair in pairs.items() if (found := _difference(*pair))},
        only_before=[id for id in before.by_case if id not in after.by_case],
        only_after=[id for id in after.by_case if id not in before.by_case],
        edited=[id for id in paired if before.cases[id] != after.cases[id]],
    )


def _passes(report: Report, scorers: dict[str, set[str]]) -> dict[str, float]:
    """A scorer that only one side has must not look like a change in the member."""
    found: dict[str, float] = {}
    for id, names in scorers.items():
        rows = ([trial.value(name) for name in names] for trial in report.by_case[id])
        if passes := [all(value == 1 for value in row) for row in rows if row and not _undecided(row)]:
            found[id] = fmean(passes)
    return found


def _undecided(values: list[float | None]) -> bool:
    return None in values and all(value in (None, 1) for value in values)


def _difference(before: dict[str, float], after: dict[str, float]) -> Difference | None:
    if not (pairs := [Change(id, score, after[id]) for id, score in before.items() if id in after]):
        return None
    changed = [pair for pair in pairs if abs(pair.after - pair.before) > 1e-9]
    return Difference(
        before=fmean(pair.before for pair in pairs),
        after=fmean(pair.after for pair in pairs),
        cases=len(pairs),
        p_value=paired_p_value([pair.after - pair.before for pair in changed]),
        changed=sorted(changed, key=lambda pair: pair.after - pair.before),
    )
