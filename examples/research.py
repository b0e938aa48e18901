"""A research fan-out: plan the questions, answer them all at once, and write up what was found.

    python examples/research.py "Should a small shop use SQLite or PostgreSQL?"

It uses RETINUE_MODEL, or else the embedded model. The researchers answer from what the model knows.
"""

import logging
import os
import sys
from typing import Literal

from pydantic import BaseModel, Field

from retinue import Agent, Context, Limits, workflow


class Plan(BaseModel):
    questions: list[str] = Field(min_length=1, max_length=3)


class Finding(BaseModel):
    answer: str
    confidence: Literal["low", "medium", "high"]


class Report(BaseModel):
    summary: str
    findings: dict[str, Finding]
    unanswered: list[str]


planner = Agent(name="planner", instructions="Split the topic into up to three short questions.", output_type=Plan)
researcher = Agent(name="researcher", instructions="Answer the question in one sentence.", output_type=Finding)
writer = Agent(name="writer", instructions="Answer the topic in two sentences, from the findings alone.")


@workflow(members=[researcher])
async def investigate(ctx: Context, question: str) -> tuple[str, Finding]:
    return question, await ctx.call(researcher, question)


@workflow(members=[planner, investigate, writer], on_error="report", limits=Limits(model_calls=20))
async def research(ctx: Context, topic: str) -> Report:
    """Researches a topic from several sides at once."""
    plan = await ctx.call(planner, topic)
    findings = dict(await ctx.map(investigate, plan.questions))  # a failed one is left out
    if not findings:
        raise RuntimeError("none of the questions could be answered")
    summary = await ctx.call(writer, {"topic": topic, "findings": findings})
    return Report(summary=summary, findings=findings, unanswered=[q for q in plan.questions if q not in findings])


if __name__ == "__main__":
    # Retinue logs a contained failure as a warning, with its traceback. This program prints its own line.
    logging.getLogger("retinue").setLevel(logging.ERROR)
    topic = " ".join(sys.argv[1:]) or "Should a small shop use SQLite or PostgreSQL?"
    result = research.run(topic, model=os.environ.get("RETINUE_MODEL") or "local")
    report = result.output
    for question, finding in report.findings.items():
        print(f"{question}\n  {finding.answer} ({finding.confidence} confidence)")
    for question in report.unanswered:
        print(f"{question}\n  No answer.")
    for error in result.errors:
        print(f"(skipped) {error}")
    print(f"\n{report.summary}\n\n{result.usage.model_calls} model calls, {result.usage.total_tokens} tokens")
