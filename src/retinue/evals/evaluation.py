"""`evaluate`: runs the trials that are missing, scores them, and stores each as it ends."""

import asyncio
import difflib
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypedDict, Unpack

from msgspec.structs import replace

from retinue.core.blocking import block_on
from retinue.core.errors import ConfigError
from retinue.core.fingerprint import fingerprint
from retinue.core.hooks import invoke
from retinue.core.limits import is_number
from retinue.core.values import to_json
from retinue.engine.execution.checks import walk
from retinue.engine.format.inputs import freeze_input, read_input
from retinue.engine.options import as_dependencies, as_id, refuse_unknown
from retinue.engine.runner import Runner, service_of
from retinue.evals.case_files import read_cases
from retinue.evals.cases import Case, UniqueIds, expected_call, place_of
from retinue.evals.grading import applies, checked_scorers, grade
from retinue.evals.judging import as_model
from retinue.evals.report import Report, Score, Trial, summed
from retinue.evals.saved import Evaluations, Finished, Header, SavedTrial, report_of
from retinue.evals.scorers import Scorer
from retinue.evals.transcript import TrialResult
from retinue.evals.trials import Player, first_input
from retinue.evals.users import User, UserFailed
from retinue.evals.versions import case_version, member_version, scorer_version
from retinue.models import Model
from retinue.tools.base import Tool

Cases = Iterable[Case] | str | os.PathLike[str]


class EvaluateOptions(TypedDict, total=False):
    scorers: Mapping[str, Scorer] | None
    trials: int
    concurrency: int
    name: str | None
    restart: bool
    tenant: str | None
    dependencies: Mapping[str, Any] | Callable[[Case], Any] | None
    judge_model: Model | str | None
    user_model: Model | str | None
    progress: Callable[[int, int], object] | None


def evaluate(runner: Runner[Any], cases: Cases, **options: Unpack[EvaluateOptions]) -> Report:
    """Try the runner's member on each case `trials` times, `concurrency` at once. `cases` may be a file's path.

    `scorers` has functions of `(case, result)` by name. By default it has the built-in ones that the cases call for.
    An evaluation with a `name` that the database knows goes on where it was, unless `restart`.
    `dependencies` may be a function of the case, to give each trial its own. `judge_model` and `user_model` default to
    the runner's model. `progress(finished, total)` is called at the start and after each trial.
    """
    return block_on(evaluate_async(runner, cases, **options))


async def evaluate_async(runner: Runner[Any], cases: Cases, **options: Unpack[EvaluateOptions]) -> Report:
    """`evaluate`, to `await`."""
    refuse_unknown("evaluate", options, EvaluateOptions)
    if not isinstance(runner, Runner):
        raise ConfigError(f"evaluate takes a Runner, such as Runner(member), not {runner!r:.60}.")
    return await _Evaluation(runner, _checked_cases(cases, service_of(runner).require_member()), options).run()


def new_name(member: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', member).strip('-')[:40] or 'eval'}-{os.urandom(4).hex()}"


def _checked_cases(cases: Cases, member: Any) -> list[Case]:
    found = read_cases(cases) if isinstance(cases, str | os.PathLike) else cases
    if not isinstance(found, Iterable) or not (found := list(found)) or not all(isinstance(c, Case) for c in found):
        raise ConfigError("evaluate takes a list of at least one Case, or the path of a file of cases.")
    tools = {tool.name for each in walk(member) for tool in getattr(each, "tools", ()) if isinstance(tool, Tool)}
    for case in found:
        try:
            _check_forbidden_names(case, tools)
            if case.input is not None:
                read_input(*freeze_input(first_input(case, case.input), member), member)
        except ConfigError as error:
            raise ConfigError(f"{place_of(case)}: {error}") from None
    return list(map(UniqueIds(), found))


def _check_forbidden_names(case: Case, tools: set[str]) -> None:
    """A misspelt tool is never called, so the case would always pass."""
    for name in {expected_call(call).name for call in case.never_calls or ()} - tools:
        if near := difflib.get_close_matches(name.lower(), tools, 1, 0.85):
            raise ConfigError(f"never_calls: there is no tool {name!r}. Did you mean {near[0]!r}?")


def _at_least_one(name: str, value: Any) -> int:
    if not is_number(value, least=1):
        raise ConfigError(f"{name}= takes a whole number of at least 1, not {value!r:.40}.")
    return int(value)


class _Evaluation:
    """Everything that can be wrong with the call is found on making one, before any model is called."""

    def __init__(self, runner: Runner[Any], cases: list[Case], options: EvaluateOptions) -> None:
        service = service_of(runner)
        member, model = service.require_member(), service.settings.model or os.environ.get("RETINUE_MODEL")
        self._runner, self._cases, self._options = runner, cases, options
        self._concurrency = _at_least_one("concurrency", options.get("concurrency", 4))
        self._tenant = as_id("tenant", options.get("tenant"))
        self._scorers = checked_scorers(
            options.get("scorers"), cases, options.get("judge_model") or model or member.model
        )
        self._user_model = None
        if any(case.user for case in cases):
            self._user_model = as_model(options.get("user_model") or model or member.model, "The played user")
        given = options.get("dependencies")
        self._make_dependencies = given if callable(given) else None
        self._dependencies = {} if callable(given) else as_dependencies(given)
        service.admission.check({})
        self._saved = Evaluations(runner, self._tenant)
        self._finished: Finished = {}
        self._header = Header(
            name=as_id("name", options.get("name")) or new_name(member.name),
            member=member.name,
            version=member_version(member, model),
            created=time.time(),
            scorers=tuple(self._scorers),
            cases={case.id: case_version(case) for case in cases},
            trials=_at_least_one("trials", options.get("trials", 1)),
        )

    async def run(self) -> Report:
        header = self._header
        if self._options.get("restart"):
            await self._saved.delete(header.name)
        earlier, self._finished = await self._saved.load(header.name)
        if earlier and earlier.version != header.version:
            raise ConfigError(
                f"The evaluation {header.name!r} was made with other members, instructions, models or tools. "
                "Give this one another name, so that you can compare the two, or restart it."
            )
        header.created = earlier.created if earlier else header.created
        await self._saved.begin(header)
        # Round by round, so that an evaluation that is cut short has seen as many cases as it could.
        jobs = [(case, n) for n in range(1, header.trials + 1) for case in self._cases if not self._is_done(case, n)]
        self._left = len(jobs)
        await self._show_progress()
        queue = iter(jobs)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(self._concurrency, len(jobs))):
                    group.create_task(self._work(queue))
        except BaseExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
        await self._saved.finish(report := report_of(header, self._finished))
        return report

    async def _show_progress(self) -> None:
        if progress := self._options.get("progress"):
            total = len(self._cases) * self._header.trials
            await invoke(progress, total - self._left, total)

    async def _work(self, queue: Iterator[tuple[Case, int]]) -> None:
        for case, number in queue:
            self._finished[case.id, number] = saved = await self._trial(case, number)
            await self._saved.add(self._header.name, saved, case.user_id)
            self._left -= 1
            await self._show_progress()

    def _scorer_versions(self, case: Case) -> dict[str, str]:
        return {name: scorer_version(scorer, case) for name, scorer in self._scorers.items() if applies(scorer, case)}

    def _played(self, case: Case, number: int) -> SavedTrial | None:
        saved = self._finished.get((case.id, number))
        return saved if saved and saved.turns and saved.case_version == self._header.cases[case.id] else None

    def _is_done(self, case: Case, number: int) -> bool:
        saved = self._played(case, number)
        return saved is not None and _standing(saved, versions := self._scorer_versions(case)).keys() == versions.keys()

    async def _trial(self, case: Case, number: int) -> SavedTrial:
        """Plays it, or if it has been played scores it with the scorers that are new, have changed or raised."""
        header, versions = self._header, self._scorer_versions(case)
        identity = header.name, case.id, header.cases[case.id], number
        id = f"trial_{fingerprint(*identity)}{fingerprint(identity)[:8]}"
        player, saved, result = (
            Player(self._runner, header.name, self._tenant, case, id),
            self._played(case, number),
            None,
        )
        if saved and saved.trial.error is None and not self._make_dependencies:  # what those held is gone
            result = await player.reread(saved.turns, self._dependencies)
        if saved is None or (saved.trial.error is None and result is None):
            saved, result = await self._play(player, case, number, id)
        trial, scores = saved.trial, _standing(saved, versions)
        for name in versions:
            if not saved.turns:
                scores[name] = Score(None, error=trial.error)
            elif name not in scores:
                scores[name] = (
                    Score(0.0) if trial.error or not result else await grade(self._scorers[name], case, result)
                )
        return replace(saved, trial=replace(trial, scores=scores), scorer_versions=versions)

    async def _play(self, player: Player, case: Case, number: int, id: str) -> tuple[SavedTrial, TrialResult | None]:
        make, user = self._make_dependencies, User(case, self._user_model)
        dependencies = as_dependencies(await invoke(make, case)) if make else self._dependencies
        known: dict[str, Any] = {"case_id": case.id, "number": number, "expected": to_json(case.expected)}
        known["input"] = case.user if case.input is None else to_json(case.input)
        version = self._header.cases[case.id]
        try:
            result = await player.play(user, dependencies, afresh=make is not None)
        except UserFailed as error:
            spent = summed(run.usage for run in player.runs)
            trial = Trial(
                **known, run_id=id, status="interrupted", error=str(error), usage=spent, user_usage=user.usage
            )
            return SavedTrial(trial=trial, case_version=version), None
        why = player.unanswered or (str(result.error) if result.error else f"The run was {result.status}.")
        trial = Trial(
            **known,
            run_id=result.run_id,
            status=result.status,
            output=result.to_dict()["output"],
            error=None if result.status == "completed" else why,
            usage=result.usage,
            user_usage=user.usage,
        )
        return SavedTrial(trial=trial, case_version=version, turns=len(player.runs)), result


def _standing(saved: SavedTrial, versions: dict[str, str]) -> dict[str, Score]:
    """The scores that need not be worked out again."""
    return {
        name: score
        for name, score in saved.trial.scores.items()
        if score.value is not None and name in versions and saved.scorer_versions.get(name) == versions[name]
    }
