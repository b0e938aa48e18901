"""What calls cost."""

import pytest
from providers.dialects import says

from retinue import Agent, ConfigError, LimitError, Limits, Team
from retinue.core.prices import SMALLEST_TIER, listed_cost
from retinue.models import Fallback, Price

CHAT = "openai-chat"


def cost(server, api, **options):
    """Of 600 fresh input tokens, 400 cached ones and 50 of output."""
    return Agent(name="a", model=server.model(api, says(api, "Hi"), **options)).run("go").usage.cost


@pytest.mark.parametrize(
    ("api", "name", "fresh", "cached", "output"),
    [
        (CHAT, "gpt-4o", 2.5, 1.25, 10),
        ("openai-responses", "gpt-4o", 2.5, 1.25, 10),
        ("anthropic", "claude-sonnet-4-5", 3, 0.3, 15),
        ("gemini", "gemini-3-flash-preview", 0.5, 0.05, 3),
        ("gemini", "models/gemini-3-flash-preview", 0.5, 0.05, 3),
    ],
)
def test_a_listed_model_is_priced_with_its_cached_tokens(server, api, name, fresh, cached, output):
    assert cost(server, api, name=name) == pytest.approx((600 * fresh + 400 * cached + 50 * output) / 1e6)


def test_the_users_price_wins(server):
    assert cost(server, CHAT, name="gpt-4o", price=Price(input=10, cached=1, output=100)) == pytest.approx(0.0114)


@pytest.mark.parametrize("options", [{"name": "unheard-of"}, {"name": "gpt-4o", "provider": "ollama"}])
def test_an_unknown_price_is_none_and_cannot_be_limited(server, options):
    assert cost(server, CHAT, **options) is None
    for model in (
        server.model(CHAT, **options),
        Fallback(server.model(CHAT, name="gpt-4o"), server.model(CHAT, **options)),
    ):
        with pytest.raises(ConfigError, match="price"):
            Agent(name="a", model=model).run("go", limits=Limits(cost=1))


def test_a_teams_cost_is_broken_down_by_member_and_bound_by_its_limit(server, other):
    def leader(seen):
        done = seen.body["messages"][-1]["role"] == "tool"
        return (says(CHAT, "Done") if done else says(CHAT, "", [("ask_aide", {"task": "t"})]))(seen)

    aide = Agent(name="aide", model=other.model("gemini", says("gemini", "Ok"), price=Price(input=1, output=0)))
    team = Team(name="lead", members=[aide], model=server.model(CHAT, leader, name="gpt-4o"))
    usage = team.run("go").usage
    assert {name: part.cost for name, part in usage.by_member.items()} == pytest.approx({"lead": 0.005, "aide": 0.001})
    with pytest.raises(LimitError):
        team.run("go", limits=Limits(cost=0.003))


def test_many_short_prompts_do_not_add_up_to_a_long_prompts_price():
    one = listed_cost("anthropic", "claude-sonnet-4-5", 10_000, 10, 3000, 1000)
    assert one == pytest.approx((6000 * 3 + 3000 * 0.3 + 1000 * 3.75 + 10 * 15) / 1e6)
    many = listed_cost("anthropic", "claude-sonnet-4-5", 1_000_000, 1000, 300_000, 100_000, calls=100)
    assert many == pytest.approx(100 * one)


def test_a_mean_call_can_be_priced_when_its_tokens_are_all_cached():
    assert listed_cost("anthropic", "claude-sonnet-4-5", 1000, 0, 100, 900, calls=7) == pytest.approx(3405e-6)
    for cached in range(1, 60):
        assert listed_cost("anthropic", "claude-sonnet-4-5", 61, 1, cached, 61 - cached, calls=7) > 0


def test_a_server_known_by_its_address_has_its_own_prices_and_a_gateway_the_makers():
    tokens = 1000, 10, 0, 0
    assert (
        listed_cost("api.cerebras.ai", "gpt-oss-120b", *tokens) == listed_cost("cerebras", "gpt-oss-120b", *tokens) > 0
    )
    assert listed_cost("llm.example.com", "gpt-4o", *tokens) == listed_cost("openai", "gpt-4o", *tokens)


def test_no_listed_price_changes_below_the_smallest_tier():
    from genai_prices.data import providers
    from genai_prices.types import TieredPrices

    models = [model for provider in providers for model in provider.models]
    lists = [[c.prices for c in m.prices] if isinstance(m.prices, list) else [m.prices] for m in models]
    prices = [price for listed in lists for each in listed for price in vars(each).values()]
    assert (
        min(tier.start for price in prices if isinstance(price, TieredPrices) for tier in price.tiers) > SMALLEST_TIER
    )
