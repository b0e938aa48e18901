"""Calls that share a key share its rate limit. The long runs are on a simulated clock."""

import asyncio
import selectors
import threading
from types import SimpleNamespace

import pytest
from providers.dialects import says
from providers.server import Reply, complete, request

from retinue import ModelError, ModelResponse
from retinue.models import Fallback, OpenAIChat, get_reply
from retinue.models.faults import refused
from retinue.models.pacing import pacer_for

CHAT = "openai-chat"


class Simulation(asyncio.SelectorEventLoop):
    """An event loop whose clock jumps to the next timer."""

    now = 1000.0

    def __init__(self):
        selector = selectors.DefaultSelector()
        real = selector.select

        def select(timeout):
            self.now += timeout or 0
            return real(0)

        selector.select = select
        super().__init__(selector)

    def time(self):
        self.now += 1e-7
        return self.now


@pytest.fixture
def simulate(monkeypatch):
    """Runs calls at once against a provider that admits what `allows(now, key)` does. Gives the outcome."""

    def run(allows, calls=200, *, latency=0.01, headers=None, keys=("k",)):
        loop, sent = Simulation(), []

        async def post(self, body, fields, decoder, deltas):
            await asyncio.sleep(latency / 2)
            sent.append((loop.time() - 1000, fields["Authorization"]))
            admitted = allows(*sent[-1])
            await asyncio.sleep(latency / 2)
            if not admitted:
                raise refused(429, b"Slow down.", headers or {})
            return ModelResponse(text="Hi")

        async def main():
            models = [OpenAIChat("m", base_url="http://127.0.0.1:1", api_key=keys[n % len(keys)]) for n in range(calls)]
            return await asyncio.gather(*(get_reply(model, request()) for model in models), return_exceptions=True)

        monkeypatch.setattr("retinue.models.transport.Route.post", post)
        monkeypatch.setattr("retinue.models.pacing.time", SimpleNamespace(monotonic=loop.time))
        try:
            results = loop.run_until_complete(main())
        finally:
            loop.close()
            pacer_for.cache_clear()
        return SimpleNamespace(done=sum(isinstance(r, ModelResponse) for r in results), sent=sent, took=loop.now - 1000)

    return run


def window(limit, seconds=1, sliding=True):
    admitted = []

    def allows(now, key):
        since = now - seconds if sliding else now // seconds * seconds
        if room := sum(moment >= since for moment in admitted[-limit:]) < limit:
            admitted.append(now)
        return room

    return allows


def bucket(rate):
    state = SimpleNamespace(tokens=rate, at=0)

    def allows(now, key):
        state.tokens, state.at = min(rate, state.tokens + (now - state.at) * rate), now
        state.tokens -= (room := state.tokens >= 1)
        return room

    return allows


@pytest.mark.parametrize("limit", [lambda: window(20), lambda: window(20, sliding=False), lambda: bucket(20)])
@pytest.mark.parametrize("headers", [{}, {"retry-after": "1"}, {"retry-after": "0"}])
@pytest.mark.parametrize("latency", [0.01, 0.2])
def test_two_hundred_calls_get_through_twenty_a_second_with_few_refusals(simulate, limit, headers, latency):
    outcome = simulate(limit(), headers=headers, latency=latency)
    assert outcome.done == 200 and len(outcome.sent) <= 300 and outcome.took < 25


def test_calls_get_through_a_limit_for_each_minute(simulate):
    outcome = simulate(window(60, 60), headers={"retry-after": "20"})
    assert outcome.done == 200 and len(outcome.sent) <= 300


def test_a_provider_that_refuses_everything_fails_a_long_queue_soon(simulate):
    outcome = simulate(lambda now, key: False, headers={"retry-after": "1"})
    assert outcome.done == 0 and len(outcome.sent) == 600 and outcome.took < 15


def test_one_keys_limit_does_not_hold_back_another(simulate):
    outcome = simulate(lambda now, key: key.endswith("b") or now > 30, 20, headers={"retry-after": "30"}, keys="ab")
    assert outcome.done == 20 and all(now < 1 for now, key in outcome.sent if key.endswith("b"))


def test_a_burst_that_is_not_refused_is_hardly_delayed(simulate):
    outcome = simulate(lambda now, key: True, 500, latency=5)
    assert len(outcome.sent) == 500 and outcome.took < 5.4


def test_a_refusal_holds_back_a_call_from_another_thread_and_model(server):
    first = server.model(CHAT, Reply("", 429, {"Retry-After": "30"}), says(CHAT, "Hi"), retries=1)

    async def briefly(model):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(get_reply(model, request()), 0.2)

    with pytest.raises(ModelError):
        asyncio.run(first.complete(request(), None))
    thread = threading.Thread(target=asyncio.run, args=[briefly(server.model(CHAT, name="other", retries=1))])
    thread.start()
    thread.join()
    pacer_for.cache_clear()
    assert len(server.requests) == 1


def test_a_fallback_on_the_same_key_is_not_held_back_by_a_model_without_retries(server):
    first = server.model(CHAT, Reply("", 429, {"Retry-After": "59"}), says(CHAT, "Hi"))
    second = server.model(CHAT, name="other", retries=2)
    assert asyncio.run(asyncio.wait_for(get_reply(Fallback(first, second), request()), 30)).text == "Hi"
    assert complete(first).text == "Hi"
