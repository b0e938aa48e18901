"""One branch writes a number, another writes after it, and then the first fails."""

import asyncio
import copy
import json
import pickle

import pytest

from retinue import Parallel, workflow


def after_undoing(first, second, start=None):
    first_wrote, second_wrote = asyncio.Event(), asyncio.Event()

    @workflow
    async def failing(ctx, _):
        exec(first, {"s": ctx.state})
        first_wrote.set()
        await second_wrote.wait()
        raise ValueError("no stock")

    @workflow
    async def staying(ctx, _):
        await first_wrote.wait()
        exec(second, {"s": ctx.state})
        second_wrote.set()

    @workflow
    async def both(ctx, _):
        ctx.state.update(start or {})
        await ctx.call(Parallel(name="parallel", members=[failing, staying], on_error="ignore"), "go")

    return both.run("go").state


@pytest.mark.parametrize(
    ("start", "first", "second", "left"),
    [
        (None, "s['n'] = 100", "s['n'] = 7 if s['n'] else 0", 7),
        (50, "s['n'] = 100 if s['n'] else 0", "s['n'] = 7 if s['n'] else 0", 7),
        (50, "s['n'] += 1", "s['n'] = max(s['n'], 70)", 70),
        (50, "s['n'] += 10", "s['n'] *= 2", 120),
        (50, "s['n'] += 10", "s['n'] += s['n']", 120),
        (50, "s['n'] += 10", "s['n'] = 100 - s['n']", 40),
        (None, "s['n'] = 100", "s['n'] -= 10", 90),
        (None, "s['n'] = s.get('n', 100) - 10", "s['n'] = s.get('n', 100) - 5", 95),
        (None, "s['n'] = s.get('n', 0) + 100", "s['n'] = s.get('n', 0) + 7", 7),
        (50, "s['n'] += 100", "n = 7 + s['n']; s['n'] = n", 57),
        (0.5, "s['n'] += 100", "s['n'] = round(s['n'] + 0.25, 2)", 0.75),
        (None, "s['n'] = ['a']", "s['n'] = ['b']", ["b"]),
        (None, "s.setdefault('n', []).append('a')", "s.setdefault('n', []).append('b')", ["b"]),
    ],
)
def test_an_assignment_stays_as_written_and_an_increment_is_kept(start, first, second, left):
    state = after_undoing(first, second, start and {"n": start})
    assert (state, type(state["n"])) == ({"n": left}, type(left))


def test_a_number_from_the_state_behaves_as_a_number():
    @workflow
    async def reader(ctx, _):
        n = ctx.state["n"]
        assert [type(x) for x in (copy.deepcopy(n), pickle.loads(pickle.dumps(n)), n * 2)] == [int] * 3
        ctx.state["others"] = [n, {"n": n + 0.5}]
        return [n, f"{n} {n!r} {n:03}", json.dumps(n), await ctx.step(str, n), "abcd"[n]]

    @workflow
    async def flow(ctx, _):
        ctx.state["n"] = 3
        assert type(ctx.state["n"]) is int
        return await ctx.call(reader, "go")

    result = flow.run("go")
    assert (result.output, result.state) == ([3, "3 3 003", "3", "3", "d"], {"n": 3, "others": [3, {"n": 3.5}]})
