"""A report for other programs: JUnit XML for CI, and CSV for a spreadsheet."""

import csv
import io
import re
from xml.etree import ElementTree

from retinue.core.jsonio import as_text
from retinue.evals.report import Report, Trial
from retinue.view.text import harmless


def printable(text: str) -> str:
    """With what XML forbids, and what would reorder the text around it, spelt out."""
    return re.sub("[\ufffe\uffff]", lambda found: ascii(found[0])[1:-1], harmless(text))


def to_junit(report: Report) -> str:
    """A test for each case. It fails if any of its trials does, and is an error if a scorer raised."""
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name=printable(report.name))
    counts = {"tests": len(report.cases), "failures": 0, "errors": 0, "skipped": 0}
    erring = {trial.case_id for trial in report.errors}
    for id in report.cases:
        test = ElementTree.SubElement(suite, "testcase", classname=printable(report.member), name=printable(id))
        trials = report.by_case.get(id, [])
        if bad := [trial for trial in trials if not trial.passed]:
            kind = "error" if id in erring else "failure"
            message = f"{len(bad)} of {len(trials)} trials did not pass. {bad[0].faults()[0]}"
            detail = ElementTree.SubElement(test, kind, message=printable(message[:500]))
            detail.text = printable("\n\n".join(map(_described, bad)))
            counts[f"{kind}s"] += 1
        elif len(trials) < report.trials_per_case:
            ElementTree.SubElement(test, "skipped", message="The evaluation has not finished it.")
            counts["skipped"] += 1
    suite.attrib.update({name: str(count) for name, count in counts.items()})
    ElementTree.indent(suites)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(suites, encoding="unicode") + "\n"


def _described(trial: Trial) -> str:
    output = [] if trial.error else [f"Output: {as_text(trial.output)}"]
    return "\n".join([f"Trial {trial.number}, run {trial.run_id}", *trial.faults(), *output])


def to_csv(report: Report) -> str:
    """A row for each trial. It begins with a byte-order mark, without which Excel misreads UTF-8."""
    writer = csv.writer(text := io.StringIO())
    header = ["case", "trial", "passed", *report.scorers, "cost", "tokens", "input", "output", "faults", "run_id"]
    writer.writerow(map(_cell, header))
    for trial in report.trials:
        figures = [trial.passed, *map(trial.value, report.scorers), trial.usage.cost, trial.usage.total_tokens]
        texts = [as_text(trial.input), "" if trial.error else as_text(trial.output), "\n".join(trial.faults())]
        writer.writerow(map(_cell, [trial.case_id, trial.number, *figures, *texts, trial.run_id]))
    return "\ufeff" + text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) + printable(value)
