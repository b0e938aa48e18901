"""Two ways to lead the specialists that manager.md lists. Each ends with the diff and the verifier's verdict."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retinue.core.context import Context
from retinue.member import Member
from retinue.members.files import load
from retinue.members.workflow import workflow
from retinue.tools.workspace import diff


@dataclass(frozen=True)
class Report:
    """What the team says that it did, what really changed, and what the verifier made of it."""

    summary: str
    diff: str
    approved: bool
    reason: str

    def __str__(self) -> str:
        verdict = "Approved" if self.approved else "Rejected"
        return f"{self.summary.strip()}\n\n{self.diff.rstrip()}\n\n{verdict}: {self.reason}"


async def changes(ctx: Context, *, clipped: bool = True) -> str:
    async def read_diff() -> str:
        return await diff(ctx, clipped=clipped)

    return await ctx.step(read_diff, idempotent=True)


async def verify(ctx: Context, verifier: Member[Any], task: str) -> Any:
    return await ctx.call(verifier, f"Task: {task}\n\nDiff:\n{await changes(ctx)}")


def delegated(team: Member[Any], rounds: int = 3) -> Member[Report]:
    specialists = {member.name: member for member in team.members}
    study, coder, verifier = specialists["study"], specialists["coder"], specialists["verifier"]

    @workflow(members=[study, coder, verifier])
    async def delegator(ctx: Context, task: str) -> Report:
        """Studies the repository, then codes and verifies until the work is approved or the rounds run out."""
        notes = await ctx.call(study, f"A coder will get this task: {task}\n\nList the files, and study them for it.")
        feedback = ""
        for _ in range(rounds):
            summary = await ctx.call(coder, f"Notes on the repository: {notes}\n\nTask: {task}{feedback}")
            verdict = await verify(ctx, verifier, task)
            if verdict.approved:
                break
            feedback = f"\n\nThe last attempt is in the workspace. It was rejected: {verdict.reason}"
        return Report(summary, await changes(ctx, clipped=False), verdict.approved, verdict.reason)

    return delegator


def managed(team: Member[Any]) -> Member[Report]:
    verifier = next(member for member in team.members if member.name == "verifier")

    @workflow(members=[verifier], description=verifier.description, read_only=True)
    async def review(ctx: Context, task: str) -> Any:
        return await verify(ctx, verifier, task)

    leader = team.replace(members=[review if member is verifier else member for member in team.members])

    @workflow(members=[leader, verifier])
    async def software(ctx: Context, task: str) -> Report:
        """Has the manager choose specialists for the task, then has the result verified."""
        summary = await ctx.call(leader, task)
        # Against the user's own words, whatever the manager chose to have checked.
        verdict = await verify(ctx, verifier, task)
        return Report(summary, await changes(ctx, clipped=False), verdict.approved, verdict.reason)

    return software


TEAM = load(Path(__file__).with_name("manager.md"))
manager = managed(TEAM)
delegator = delegated(TEAM)
