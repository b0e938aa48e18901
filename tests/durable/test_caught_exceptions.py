"""A workflow that caught an exception must take the same path when a replay raises it again."""

import json
import subprocess
import sys
from dataclasses import dataclass

import pytest
from durable.support import approve
from pydantic import TypeAdapter, ValidationError

from retinue import RunError, workflow


class Declined(Exception):
    def __init__(self, code, headers):
        super().__init__(code)
        self.code, self.headers = code, headers

    def __str__(self):
        return f"declined with {self.code} and {len(self.headers)} headers"


def decline():
    raise Declined(402, {"authorization": "hunter2"})


def fail_a_command():
    subprocess.run([sys.executable, "-c", "raise SystemExit('no')"], check=True, capture_output=True)


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Problems(Exception):
    def __len__(self):  # so it is false
        return 0


def raising(make):
    def fail():
        raise make()

    return fail


def several():
    return ExceptionGroup("fetch", [KeyError(1), ExceptionGroup("retry", [Declined(402, {}), ValueError("no")])])


def read_group(group):
    first, inner = group.exceptions
    return [str(group), repr(first), inner.exceptions[0].code, repr(group.subgroup(ValueError))]


CASES = [
    (raising(lambda: Frozen(7)), Frozen, lambda error: error.code),
    (raising(lambda: Problems("none")), Problems, str),
    (raising(several), ExceptionGroup, read_group),
    (decline, Declined, lambda error: [error.code, str(error)]),
    (lambda: open("missing.txt"), FileNotFoundError, lambda error: [error.errno, error.filename, str(error)]),  # noqa: SIM115
    (lambda: {}[5], KeyError, lambda error: [error.args[0], str(error)]),
    (lambda: json.loads("{"), json.JSONDecodeError, lambda error: [error.pos, str(error)]),
    (lambda: b"\xff".decode(), UnicodeDecodeError, lambda error: [error.reason, str(error)]),
    (fail_a_command, subprocess.CalledProcessError, lambda error: [error.returncode, error.stderr, str(error)]),
    (lambda: TypeAdapter(int).validate_python("x"), ValidationError, lambda error: "valid integer" in str(error)),
]


@pytest.mark.parametrize(("fail", "kind", "read"), CASES, ids=[case[1].__name__ for case in CASES])
def test_a_replayed_exception_has_its_class_and_its_simple_attributes(make, fail, kind, read):
    seen = []

    @workflow
    async def inner(ctx, input):
        fail()

    @workflow
    async def flow(ctx, input):
        with pytest.raises(kind) as direct:
            await ctx.step(fail)
        with pytest.raises(RunError) as nested:
            await ctx.call(inner, input)
        seen.extend([read(direct.value), read(nested.value.__cause__)])
        return await ctx.ask("Go on?")

    runner = make(flow)
    assert approve(runner, runner.run("go"), "yes").output == "yes"
    assert seen == [seen[0]] * 4


def test_an_exceptions_dicts_stay_out_of_the_journal(opened, file, tmp_path):
    @workflow
    async def flow(ctx, input):
        await ctx.step(decline)

    with opened(flow, db=file) as runner, pytest.raises(RunError, match="declined with 402"):
        runner.run("go")
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.iterdir() if path.is_file())
