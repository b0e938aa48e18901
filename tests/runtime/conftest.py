import asyncio

import pytest

from retinue import Runner


def _sync(runner, input, **options):
    return runner.run(input, **options)


def _async(runner, input, **options):
    return asyncio.run(runner.run_async(input, **options))


def _sync_stream(runner, input, **options):
    stream = runner.run(input, stream=True, **options)
    list(stream)
    return stream.result


def _async_stream(runner, input, **options):
    async def read():
        stream = runner.run_async(input, stream=True, **options)
        async for _ in stream:
            pass
        return stream.result

    return asyncio.run(read())


@pytest.fixture(params=[_sync, _async, _sync_stream, _async_stream], ids=lambda way: way.__name__[1:])
def run(request):
    """Runs a member or a runner in each of the four ways. `run.events` holds what a subscriber got."""

    def run(target, input="go", **options):
        with target if isinstance(target, Runner) else Runner(target) as runner:
            run.events = []
            runner.subscribe("test", run.events.append)
            try:
                return request.param(runner, input, **options)
            finally:
                runner.unsubscribe("test")

    return run
