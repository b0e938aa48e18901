"""Evaluations in the database: a header for each, and a record for each finished trial."""

import contextlib
from typing import Any

import msgspec
from msgspec import Struct

from retinue.core.blocking import block_on
from retinue.core.errors import NotFoundError, StoreError, suggestion
from retinue.core.jsonio import dumps, loads, loads_as
from retinue.engine.runner import Runner, service_of
from retinue.evals.report import Report, Trial
from retinue.stores.base import RunFilter
from retinue.stores.evaluations import EvaluationRecords

_HEADER, _TOTALS = "header", "totals"
_PAGE = 500


class Header(Struct, kw_only=True):
    name: str
    member: str
    version: str  # of the member
    created: float
    scorers: tuple[str, ...]
    cases: dict[str, str]  # their versions, by id
    trials: int


class SavedTrial(Struct, kw_only=True):
    trial: Trial
    case_version: str
    scorer_versions: dict[str, str] = {}
    turns: int = 0  # how many runs it took; 0 if it could not be played to its end


Finished = dict[tuple[str, int], SavedTrial]  # by the case's id and the trial's number

_HEADERS, _TRIALS = msgspec.json.Decoder(Header), msgspec.json.Decoder(SavedTrial)


class Evaluations:
    """One tenant's."""

    def __init__(self, runner: Runner[Any], tenant: str | None = None) -> None:
        self._runner, self._tenant, self._store = runner, tenant, service_of(runner).store
        self._records = EvaluationRecords(self._store, tenant)

    async def load(self, name: str) -> tuple[Header | None, Finished]:
        items = await self._records.items(name)
        header, _ = items.pop(_HEADER, None), items.pop(_TOTALS, None)
        try:
            saved = [loads_as(data, _TRIALS) for data in items.values()]
            return loads_as(header, _HEADERS) if header else None, {(s.trial.case_id, s.trial.number): s for s in saved}
        except ValueError as error:
            raise StoreError(f"The store holds a damaged evaluation {name!r}: {error}") from error

    async def begin(self, header: Header) -> None:
        await self._records.put(header.name, _TOTALS, dumps({"name": header.name, "created": header.created}))
        await self._records.put(header.name, _HEADER, dumps(header))

    async def add(self, name: str, saved: SavedTrial, user_id: str | None) -> None:
        await self._records.put(name, f"{saved.trial.number}:{saved.trial.case_id}", dumps(saved), user_id)

    async def finish(self, report: Report) -> None:
        """Its totals are kept, so that listing evaluations reads no trials."""
        await self._records.put(report.name, _TOTALS, dumps(report.to_dict(results=False)))

    async def report(self, name: str) -> Report:
        header, finished = await self.load(name)
        if header is None:
            names = [totals["name"] for totals in await self._totals()]
            raise NotFoundError(f"There is no evaluation {name!r}.{suggestion(name, names[:10])}")
        return report_of(header, finished)

    async def _totals(self) -> list[dict[str, Any]]:
        return sorted(map(loads, await self._records.of_each(_TOTALS)), key=lambda totals: -totals["created"])

    async def summaries(self, limit: int) -> list[dict[str, Any]]:
        """The totals of each, newest first."""
        found = []
        for totals in (await self._totals())[:limit]:
            with contextlib.suppress(NotFoundError):
                found.append(
                    totals if "overall" in totals else (await self.report(totals["name"])).to_dict(results=False)
                )
        return found

    async def delete(self, name: str) -> None:
        """With its trials' runs."""
        while page := await self._store.runs(RunFilter(trial=name, tenant=self._tenant), _PAGE):
            for session_id in {row.session_id for row in page} - {None}:
                await self._runner.delete_async(session_id=str(session_id), tenant=self._tenant)
            for row in page:
                if row.session_id is None:
                    await self._runner.delete_async(row.run_id, tenant=self._tenant)
        await self._records.remove(name)


def report_of(header: Header, finished: Finished) -> Report:
    trials = [
        msgspec.structs.replace(
            trial, scores={name: trial.scores[name] for name in header.scorers if name in trial.scores}
        )
        for id, version in header.cases.items()
        for number in range(1, header.trials + 1)
        if (saved := finished.get((id, number))) and saved.case_version == version
        for trial in [saved.trial]
    ]
    return Report(
        name=header.name,
        member=header.member,
        scorers=header.scorers,
        cases=header.cases,
        trials_per_case=header.trials,
        trials=[trial for trial in trials if trial.scores],
        created=header.created,
    )


async def load_report_async(runner: Runner[Any], name: str, *, tenant: str | None = None) -> Report:
    """`load_report`, to `await`."""
    return await Evaluations(runner, tenant).report(name)


def load_report(runner: Runner[Any], name: str, *, tenant: str | None = None) -> Report:
    """The report of an evaluation in the runner's database, as far as it has got."""
    return block_on(load_report_async(runner, name, tenant=tenant))
