import pytest

from bot.agent.messages import Usage
from bot.coding.usage import EstimatedCost, abridged, cost_of, find_window, window_of
from bot.providers.catalog import Catalog
from bot.providers.settings import BUILT_IN, ModelSettings, ProviderSettings
from tests.standins.model.logins import codex_login

USAGE = Usage(input_tokens=100_000, output_tokens=10_000, cache_read_tokens=50_000)
SONNET = "anthropic/claude-sonnet-4-5"
PROVIDERS = {
    "local": ProviderSettings(base_url="http://127.0.0.1:8080/v1"),
    "gateway": ProviderSettings(base_url="https://models.example.com/v1"),
    "work": ProviderSettings(api="anthropic", base_url="https://api.anthropic.com/v1"),
}
KEYS = {provider.api_key_env: "k" for provider in BUILT_IN.values() if provider.api_key_env}


def model(name, **settings):
    return Catalog(PROVIDERS, KEYS, None, models={name: ModelSettings(**settings)}).find(name)


@pytest.mark.parametrize("name", [SONNET, "work/claude-sonnet-4-5"])
def test_cached_input_is_priced_apart(name):
    # $3 a million in, $0.30 a million from the cache, $15 a million out
    assert cost_of(model(name), USAGE) == pytest.approx(0.315)


def test_the_settings_override_only_the_figures_that_they_give():
    assert cost_of(model(SONNET, output_price=5), USAGE) == pytest.approx(0.215)
    assert cost_of(model("local/a", input_price=1, output_price=2), USAGE) == pytest.approx(0.12)
    assert cost_of(model(SONNET, input_price=0, output_price=0), USAGE) == 0
    assert window_of(model(SONNET, window=50_000)) == 50_000


def test_windows_come_from_the_lists():
    assert window_of(model("anthropic/claude-haiku-4-5")) == 200_000
    assert window_of(model("huggingface/Qwen/Qwen3-Coder-480B-A35B-Instruct:together")) == 262_144
    assert window_of(model("local/anything")) is None


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("huggingface/moonshotai/Kimi-K3", {}, 0.75),
        ("google/gemma-3", {}, 0.75),  # it is listed, with no prices
        ("gateway/a", {"input_price": 1}, 0.35),
        ("gateway/a", {"input_price": 0}, 0.25),
        ("gateway/a", {"output_price": 0}, 0.5),
        ("gateway/a", {"cache_read_price": 1}, 0.55),
        ("local/a", {"input_price": 1}, 0.35),
    ],
)
def test_a_price_that_is_not_known_is_assumed(name, settings, expected):
    # $5 a million in, cached or not, and $25 a million out
    assert cost_of(model(name, **settings), USAGE) == EstimatedCost(pytest.approx(expected))


@pytest.mark.parametrize(
    ("host", "is_free"),
    [
        *((host, True) for host in ("localhost", "127.0.0.2", "[::1]", "0.0.0.0")),
        *((host, False) for host in ("localhost.example.com", "127.example.com", "192.0.2.1")),
    ],
)
def test_only_loopback_is_free_without_prices(host, is_free):
    tables = {"own": ProviderSettings(base_url=f"http://{host}:8080/v1")}
    assert (cost_of(Catalog(tables, {}, None).find("own/a"), USAGE) == 0) == is_free


def test_a_listed_model_keeps_its_price_behind_a_gateway_on_loopback():
    tables = {"anthropic": ProviderSettings(base_url="http://127.0.0.1:4000/v1")}
    assert cost_of(Catalog(tables, KEYS, None).find(SONNET), USAGE) == pytest.approx(0.315)


def test_a_subscription_is_free(tmp_path):
    (tmp_path / "auth.json").write_text(codex_login())
    catalog = Catalog({}, {"CODEX_HOME": str(tmp_path)}, None, personal=True)
    assert cost_of(catalog.find("codex/gpt-6.2-sol"), USAGE) == 0


def test_a_reported_cost_yields_only_to_the_operators_prices():
    assert cost_of(model(SONNET), USAGE, 2) == cost_of(model("local/a"), USAGE, 2) == 2
    assert cost_of(model("gateway/a", input_price=1), USAGE, 2) == 2
    assert cost_of(model("gateway/a", input_price=0, output_price=0), USAGE, 2) == 0


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("anthropic/claude-sonnet-5-6", {}, 0.05 + 0.16),  # $2.50 a million, and $4 for an hour
        ("anthropic/claude-sonnet-5-6", {"cache_write_price": 5}, 0.1 + 0.32),
        ("gateway/a", {"input_price": 1, "output_price": 1}, 0.02 + 0.08),
    ],
)
def test_a_write_for_an_hour_costs_more(name, settings, expected):
    usage = Usage(input_tokens=60_000, cache_write_tokens=60_000, cache_write_1h_tokens=40_000)
    assert cost_of(model(name, **settings), usage) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("openai/gpt-6.2-sol", {}, 272_000),
        ("openrouter/openai/gpt-5.6-sol", {}, 272_000),
        ("openrouter/openai/gpt-6.2-sol", {}, 272_000),  # only OpenAI's own list has it
        ("gateway/gpt-6.2-sol", {}, 272_000),
        ("gateway/anthropic/claude-haiku-5-5", {}, 100_000),
        ("gateway/a", {}, None),
        ("openrouter/qwen/qwen3-coder-flash", {}, 128_000),  # not its first rise, at 32,000
        ("anthropic/claude-haiku-5-5", {}, 100_000),
        ("google/gemini-3.1-pro-preview", {}, 200_000),
        ("anthropic/claude-sonnet-5-6", {}, 1_000_000),
        ("openai/gpt-6.2-sol", {"window": 900_000}, 900_000),
        ("openai/gpt-6.2-sol", {"input_price": 1}, 1_050_000),
    ],
)
async def test_a_conversation_is_kept_below_a_rise_in_price(name, settings, expected):
    assert await find_window(model(name, **settings)) == expected


@pytest.mark.parametrize(
    ("url", "name"),
    [
        (
            "bedrock-runtime.us-east-1.amazonaws.com/anthropic/v1",
            "global.anthropic.claude-sonnet-5-6",
        ),
        ("acme.services.ai.azure.com/anthropic/v1", "claude-sonnet-5-6"),
        ("acme.openai.azure.com/openai/v1", "gpt-6.2-sol"),
        (
            "aiplatform.googleapis.com/v1/projects/a/locations/global/publishers/anthropic",
            "claude-sonnet-5-6",
        ),
    ],
)
def test_a_model_in_a_cloud_has_its_listed_price(url, name):
    found = Catalog({"cloud": ProviderSettings(base_url=f"https://{url}")}, {}, None)
    assert cost_of(found.find(f"cloud/{name}"), USAGE) == pytest.approx(0.205)


def test_abridging_counts_bytes_and_cuts_no_character_in_half():
    assert abridged("始" + "中" * 100 + "終", 4) == "始中\n[...]\n中終"
