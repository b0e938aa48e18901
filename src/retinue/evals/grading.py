"""Chooses the scorers, and applies them to a trial."""

import asyncio
import inspect
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from retinue.core.errors import ConfigError
from retinue.core.failures import describe
from retinue.core.hooks import can_take
from retinue.evals import scorers as built_in
from retinue.evals.cases import Case, place_of
from retinue.evals.judging import Judge, as_model, judge
from retinue.evals.report import Score
from retinue.evals.scorers import Check, Scorer
from retinue.evals.transcript import TrialResult

BUILT_IN = {
    "exact": built_in.exact,
    "contains": built_in.contains,
    "calls": built_in.calls,
    "never_calls": built_in.never_calls,
    "visits": built_in.visits,
    "within": built_in.within,
    "judge": judge,
}


def default_scorers(cases: Sequence[Case]) -> dict[str, Scorer]:
    """Those that the cases give something to check. Here `expected` is for `exact` alone."""
    scorers = {name: make() for name, make in BUILT_IN.items()}
    scorers["contains"] = Check(lambda case: case.contains or None, built_in.has_all)
    return {name: scorer for name, scorer in scorers.items() if any(applies(scorer, case) for case in cases)}


def checked_scorers(scorers: object, cases: Sequence[Case], judge_model: object) -> dict[str, Scorer]:
    if scorers is None:
        scorers = default_scorers(cases)
    if not isinstance(scorers, Mapping) or not all(isinstance(name, str) and name for name in scorers):
        raise ConfigError('scorers= takes a dict from names to functions, such as {"exact": exact()}.')
    found = dict(scorers)
    for name, scorer in found.items():
        if scorer in BUILT_IN.values():
            raise ConfigError(f"The scorer {name!r} must be called first: write {scorer.__name__}().")
        if not can_take(scorer, 2):
            raise ConfigError(f"The scorer {name!r} must be a function of (case, result), not {scorer!r:.60}.")
        if not any(applies(scorer, case) for case in cases):
            raise ConfigError(f"No case gives the scorer {name!r} anything to check.")
        if isinstance(scorer, Judge) and scorer.model is None:
            found[name] = replace(scorer, model=as_model(judge_model, "The judge"))
    if idle := [case for case in cases if not any(applies(scorer, case) for scorer in found.values())]:
        others = f" The same goes for {len(idle) - 1:,} more." if idle[1:] else ""
        raise ConfigError(
            f"{place_of(idle[0])}: no scorer has anything to check. Give it expected, contains, calls, never_calls, "
            f"members, rubric or a max_ limit, or add a scorer of your own.{others}"
        )
    return found


def applies(scorer: Scorer, case: Case) -> bool:
    return not isinstance(scorer, Check | Judge) or scorer.wanted(case) is not None


async def grade(scorer: Scorer, case: Case, result: TrialResult) -> Score:
    """Never raises for the scorer's sake: what goes wrong becomes the score's `error`."""
    try:
        verdict: Any
        if isinstance(scorer, Check | Judge) or inspect.iscoroutinefunction(scorer):
            verdict = scorer(case, result)
        else:  # it may block, or make a sync call on a runner
            verdict = await asyncio.to_thread(_call, scorer, case, result)
        return _as_score(await verdict if inspect.isawaitable(verdict) else verdict)
    except (Exception, SystemExit) as error:
        return Score(None, error=describe(error))


def _call(scorer: Scorer, case: Case, result: TrialResult) -> Any:
    try:
        return scorer(case, result)
    except StopIteration as error:  # a future cannot carry it
        raise RuntimeError("the scorer raised StopIteration") from error


def _as_score(verdict: Any) -> Score:
    score = verdict if isinstance(verdict, Score) else Score(verdict)
    if score.error:
        return structs.replace(score, value=None)
    value: Any = score.value
    if getattr(value, "shape", None) == ():  # one of NumPy's scalars
        value = value.item()
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        problem = f"ValueError: A scorer gives a bool or a number from 0 to 1, not {value!r:.60}."
        return Score(None, usage=score.usage, error=problem)
    return Score(float(value), str(score.reason), score.usage)
