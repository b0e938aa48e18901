"""Try a member on a set of cases, score what it does, and tell whether a change made it better."""

from retinue.evals.case_files import add_cases, read_cases
from retinue.evals.cases import Case
from retinue.evals.comparison import Comparison, compare
from retinue.evals.evaluation import evaluate, evaluate_async
from retinue.evals.exports import to_csv, to_junit
from retinue.evals.from_runs import case_from_run, case_from_run_async
from retinue.evals.judging import judge
from retinue.evals.page import to_html
from retinue.evals.report import Report, Score, Trial
from retinue.evals.saved import load_report, load_report_async
from retinue.evals.scorers import calls, contains, exact, never_calls, visits, within
from retinue.evals.transcript import TrialResult

__all__ = [
    "Case",
    "Comparison",
    "Report",
    "Score",
    "Trial",
    "TrialResult",
    "add_cases",
    "calls",
    "case_from_run",
    "case_from_run_async",
    "compare",
    "contains",
    "evaluate",
    "evaluate_async",
    "exact",
    "judge",
    "load_report",
    "load_report_async",
    "never_calls",
    "read_cases",
    "to_csv",
    "to_html",
    "to_junit",
    "visits",
    "within",
]
