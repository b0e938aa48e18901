"""Holds a run to its tenant's quota. This is imported only by a runner that has one."""

import time

from retinue.core.errors import ConfigError, LimitError
from retinue.core.hooks import invoke
from retinue.core.quotas import Quota, window_of
from retinue.engine.execution.checks import check_model
from retinue.engine.steps.step import Step
from retinue.models.base import Model
from retinue.stores.ledger import Ledger

_UNITS = ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1)


async def admit(root: Step) -> None:
    """Find the quota for this attempt, and count the run against it if it has not been counted."""
    execution, rule = root.execution, root.execution.settings.quota
    if execution.row.trial is not None:
        return
    quota = await invoke(rule, execution.row.tenant) if callable(rule) else rule
    if not isinstance(quota, Quota | None):
        raise ConfigError(f"The quota function must return a Quota or None, not {quota!r:.40}.")
    execution.quota = quota
    if quota is None or quota.runs is None:
        return
    # A run that began before there was a quota may finish. A fork's steps may be only its original's.
    has_begun = root.recorded and root.recorded.children and execution.row.forked_from is None
    if not has_begun and not await Ledger(execution.environment.store).admit(execution.row, _start(quota), quota.runs):
        raise _reached(root, quota, f"{quota.runs:,} runs")


async def check_spending(step: Step, quota: Quota, model: Model) -> None:
    """Raises LimitError if the tenant may not pay for another call."""
    if quota.cost is None and quota.tokens is None:
        return
    execution = step.execution
    check_model(model, step.frame.member.name, priced=quota.cost is not None)
    await execution.commit()  # so that this run's own calls are in the ledger
    tokens, cost = await Ledger(execution.environment.store).spent(execution.row.tenant, _start(quota))
    if quota.cost is not None and round(cost, 9) >= quota.cost:
        raise _reached(step, quota, f"${quota.cost:,.10g}")
    if quota.tokens is not None and tokens >= quota.tokens:
        raise _reached(step, quota, f"{quota.tokens:,} tokens")


def _start(quota: Quota) -> float:
    window = window_of(quota)
    return 0.0 if window is None else max(0.0, time.time() - window)


def _reached(step: Step, quota: Quota, amount: str) -> Exception:
    """Marks the whole run's budget as spent, so that no `on_error` contains or retries the error."""
    if window := window_of(quota):
        unit, count = next(((unit, window / size) for unit, size in _UNITS if window % size == 0), ("second", window))
        amount += f" in {count:g} {unit}{'s' * (count != 1)}"
    tenant = step.execution.row.tenant
    who = "The runs with no tenant have reached their" if tenant is None else f"The tenant {tenant!r} has reached its"
    error = step.frame.error(LimitError, f"{who} quota of {amount}. Resume the run once there is room.")
    step.frame.budgets[0].breach = step.frame.budgets[0].breach or error
    return error
