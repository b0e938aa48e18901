"""Hashes that tell whether a stored trial still stands for today's member, case and scorers."""

import inspect
from functools import partial
from types import CodeType
from typing import Any

from retinue.core.fingerprint import fingerprint
from retinue.evals.cases import Case
from retinue.evals.judging import Judge
from retinue.evals.scorers import Check, Scorer
from retinue.models import Model
from retinue.tools.base import Tool


def case_version(case: Case) -> str:
    return fingerprint(case.to_dict())


def scorer_version(scorer: Scorer, case: Case) -> str:
    if isinstance(scorer, Judge):
        return fingerprint(scorer.wanted(case), _outline(scorer.model))
    if isinstance(scorer, Check):
        return fingerprint(scorer.wanted(case), _outline(scorer.test))
    return fingerprint(_outline(scorer))


def member_version(member: Any, model: object) -> str:
    """Of what its models are and are told. The code of tools is left out, so that one may be mended half-way."""

    def tree(member: Any) -> list[Any]:
        told = [
            getattr(member, name, None) for name in ("name", "kind", "description", "instructions", "model", "tools")
        ]
        return [*map(_outline, told), *map(tree, member.members)]

    return fingerprint(tree(member), _outline(model))


def _outline(value: Any) -> Any:
    """The same in every process."""
    if isinstance(value, Model):
        return f"{value.provider}:{value.name}"
    if isinstance(value, Tool):
        return [value.spec.name, value.spec.description, value.spec.parameters]
    if isinstance(value, partial):
        return _outline([value.func, value.args, list(value.keywords.items())])
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, _outline(value.co_consts)]
    if inspect.isfunction(value) or inspect.ismethod(value):
        return _outline([value.__code__, value.__defaults__])
    if isinstance(value, list | tuple):
        return list(map(_outline, value))
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    return value if isinstance(value, str | int | float | None) else type(value).__qualname__
