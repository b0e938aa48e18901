"""Options that the `retinue eval` commands share."""

from pathlib import Path
from typing import Annotated

import typer

UI = "http://127.0.0.1:8001"

Name = Annotated[str, typer.Argument(metavar="NAME", help="An evaluation, as `retinue eval list` names it.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")]
Junit = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Write JUnit XML, with a test a case.")]
Html = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write a page, with score against cost.")]
Csv = Annotated[Path | None, typer.Option("--csv", metavar="FILE", help="Write a row for each trial.")]
Inspector = Annotated[
    str, typer.Option("--inspector", metavar="URL", help="Where the page's links lead: `retinue ui`, or your server.")
]
