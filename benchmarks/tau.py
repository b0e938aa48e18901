"""τ-bench's retail tasks (Yao et al. 2024, github.com/sierra-research/tau-bench), from a copy that you point to.

The tools, the policy, the tasks and the check of the final database are the benchmark's own code, which this imports.
The played user is Retinue's, with its own prompt, so scores are close kin of the published ones and not the same thing.
"""

import argparse
import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

from retinue import Agent, Hooks, Limits, ModelResponse, RetinueError, Runner, Tool
from retinue.cli.eval_output import Files, ProgressBar, print_report
from retinue.evals import Case, Score, evaluate
from retinue.evals.page import INSPECTOR
from retinue.evals.users import STOP
from retinue.testing import ScriptedModel, call

MOST_STEPS = 30  # as in the benchmark: each tool call and each reply is one
ENDED = "This conversation has ended. Goodbye."


def load(copy):
    """The benchmark's environment class, and its class of actions."""
    if not (copy / "tau_bench" / "envs" / "retail").is_dir():
        sys.exit(f"{copy} is not a copy of τ-bench: it has no tau_bench/envs/retail.")
    sys.path.insert(0, str(copy))
    sys.modules["litellm"] = SimpleNamespace(completion=None)  # only its own played user needs it
    retail, types = map(importlib.import_module, ("tau_bench.envs.retail", "tau_bench.types"))
    return retail.MockRetailDomainEnv, types.Action


class Episode:
    """One trial's own database, and what was done to it."""

    def __init__(self, env, action):
        self.env, self._action = env, action

    @property
    def is_over(self):
        actions = self.env.actions
        return len(actions) >= MOST_STEPS or any(action.name in self.env.terminate_tools for action in actions)

    def use(self, tool, arguments):
        if self.is_over:
            return ENDED
        action = self._action(name=tool, kwargs=arguments)
        if tool not in self.env.terminate_tools:
            return self.env.step(action).observation
        self.env.actions.append(action)  # `step` would score the episode now, which replaces its database
        return self.env.tools_map[tool].invoke(data=self.env.data, **arguments)

    def say(self, text):
        if not self.is_over:
            self.env.actions.append(self._action(name="respond", kwargs={"content": text}))

    def reward(self):
        result = self.env.calculate_reward()
        return Score(result.reward, "" if result.reward else f"τ-bench's check gave {result.info!r}")


def agent_of(env):
    def as_tool(spec):
        def function(ctx, arguments):
            return ctx.dependencies["episode"].use(spec["name"], arguments)

        return Tool.from_schema(**spec, function=function, sequential=True)

    def stop_when_over(ctx, request):
        return ModelResponse(text=ENDED) if ctx.dependencies["episode"].is_over else None

    return Agent(
        name="retail",
        instructions=lambda ctx: env.wiki,
        tools=[as_tool(info["function"]) for info in env.tools_info],
        hooks=[Hooks(before_model=stop_when_over, after_run=lambda ctx, text: ctx.dependencies["episode"].say(text))],
        limits=Limits(model_calls=None, repeats=None),  # MOST_STEPS ends it
    )


def recorded_actions(ctx):
    """A model that plays the task's own solution, and then says the outputs that the task wants."""
    task = ctx.dependencies["episode"].env.task

    def respond(request):
        done = sum(message.role == "tool" for message in request.messages)
        if done < len(task.actions):
            return call(task.actions[done].name, **task.actions[done].kwargs)
        return " ".join(["Done.", *task.outputs])

    return ScriptedModel(respond=respond, record=False)


def options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("copy", type=Path, help="the folder that holds tau_bench/")
    parser.add_argument(
        "--model",
        required=True,
        help="provider:model, or to check the harness: recorded (plays each task's own actions) or idle (does nothing)",
    )
    parser.add_argument("--user-model", help="plays the user; by default, --model")
    parser.add_argument("--split", choices=["test", "dev", "train"], default="test")
    parser.add_argument("--tasks", type=int, nargs="+", metavar="NUMBER", help="by default, all")
    parser.add_argument("--trials", type=int, default=1)
    parser.add_argument("--concurrency", type=int, default=4)
    parser.add_argument("--db", help="with --name, a run that was cut off goes on where it was")
    parser.add_argument("--name")
    parser.add_argument("--html", type=Path)
    parser.add_argument("--json", action="store_true")
    return parser.parse_args()


def main():
    chosen = options()
    files, (environment, action) = Files(html=chosen.html, inspector=INSPECTOR), load(chosen.copy)

    def env_for(number):
        return environment(user_strategy="human", task_split=chosen.split, task_index=number)

    first = env_for(0)
    numbers = chosen.tasks or range(len(first.tasks))
    if not all(0 <= number < len(first.tasks) for number in numbers):
        sys.exit(f"The tasks of this split are numbered from 0 to {len(first.tasks) - 1}.")
    cases = [
        Case(id=f"{chosen.split}-{n}", user=first.tasks[n].instruction, max_turns=MOST_STEPS, metadata={"task": n})
        for n in numbers
    ]
    checks = {"recorded": recorded_actions, "idle": ScriptedModel(respond=lambda _: "I cannot help.", record=False)}
    terse = ScriptedModel(respond=lambda request: STOP if request.messages[1:] else "Hello.", record=False)
    model = checks.get(chosen.model, chosen.model)
    with Runner(agent_of(first), model=model, db=chosen.db) as runner, ProgressBar("τ-bench") as bar:
        report = evaluate(
            runner,
            cases,
            scorers={"reward": lambda case, result: result.dependencies["episode"].reward()},
            dependencies=lambda case: {"episode": Episode(env_for(case.metadata["task"]), action)},
            user_model=chosen.user_model or (terse if chosen.model in checks else model),
            trials=chosen.trials,
            concurrency=chosen.concurrency,
            name=chosen.name,
            progress=bar,
        )
    print_report(report, json=chosen.json)
    files.write(report)


if __name__ == "__main__":
    try:
        main()
    except RetinueError as error:
        sys.exit(f"Error: {error}")
