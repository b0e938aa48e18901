"""Lists everything public, one fact a line. `python -m project.surface` in tests/ prints the lines for surface.txt."""

import importlib
import inspect
import typing

import typer

import retinue
from retinue.cli import make_app
from retinue.server import create_app
from retinue.testing import ScriptedModel, call

PACKAGES = ["", ".evals", ".events", ".models", ".otel", ".server", ".software", ".temporal", ".testing", ".tools"]


def parameters(name, function):
    try:
        signature = inspect.signature(function)
    except ValueError:
        return
    for position, parameter in enumerate(signature.parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            if typing.get_origin(parameter.annotation) is typing.Unpack:
                yield from (f"{name}({key}=)" for key in typing.get_args(parameter.annotation)[0].__annotations__)
        elif (
            parameter.kind is not parameter.VAR_POSITIONAL
            and parameter.name != "self"
            and not parameter.name.startswith("_")
        ):
            place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {position}"
            yield f"{name}({parameter.name}=){place}"


def describe(name, value):
    yield name
    if inspect.isfunction(value):
        for form in typing.get_overloads(value) or [value]:
            yield from parameters(name, form)
    elif inspect.isclass(value):
        if value not in (retinue.RunResult, retinue.Stream, retinue.AsyncStream, retinue.Tool, retinue.Context):
            is_event = issubclass(value, retinue.events.Event) or value is retinue.events.Failure
            is_record = hasattr(value, "__struct_fields__")
            yield from () if is_event else parameters(name, value if is_record else value.__init__)
        own = [base for base in value.__mro__ if base.__module__.startswith("retinue")]
        for key in {key for base in own for key in vars(base) if not key.startswith("_")}:
            if value is not retinue.Tool or key in ("name", "from_schema"):
                yield from describe(f"{name}.{key}", getattr(value, key))


def surface():
    for package in PACKAGES:
        module = importlib.import_module(f"retinue{package}")
        for name in module.__all__:
            yield from describe(f"retinue{package}.{name}", getattr(module, name))
    agent = retinue.Agent(name="a", model=ScriptedModel(call("nothing"), "hi"))
    yield from (f"retinue.RunResult.{key}" for key in vars(agent.run("go")) if not key.startswith("_"))
    for name, command in typer.main.get_command(make_app()).commands.items():
        inner = {f"{name} {key}": value for key, value in getattr(command, "commands", {}).items()}
        for words, each in {name: command, **inner}.items():
            yield from (f"$ retinue {words} {flag}" for option in each.params for flag in option.opts)
    for path, methods in create_app(retinue.Runner(agent)).openapi()["paths"].items():
        yield from (f"{method.upper()} {path}" for method in methods)


if __name__ == "__main__":
    print(*sorted(set(surface())), sep="\n")
