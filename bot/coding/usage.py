"""Estimates tokens, and works out a model's context window and what a request costs.

Prices and windows come from the operator's settings, or else from the lists in `genai_prices`.
Loading those lists takes a fifth of a second, so call `window_of`, `price_rise_of` and `cost_of`
from a worker thread.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import anyio.to_thread
from pydantic_core import to_json

from bot.agent.messages import AssistantMessage, Message, Usage
from bot.providers.catalog import Model

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

BYTES_PER_TOKEN = 4
_MESSAGE_OVERHEAD_TOKENS = 4  # a role and its markers
_IMAGE_TOKENS = 1600

# Dollars for a million tokens where no price is known. Few models cost more, so a spending cap is
# reached too early rather than too late.
_ASSUMED_PRICES = {"input_mtok": Decimal(5), "output_mtok": Decimal(25)}
_ONE_HOUR_CACHE_UNIT = "cache_write_1h_mtok"
_STEEP_PRICE_RISE = Decimal("1.5")  # avoiding a smaller rise is not worth what a summary loses
_MIN_TIER_TOKENS = 64_000  # below this, a coding task would be summarised all the time


@dataclass(frozen=True)
class EstimatedCost:
    """A cost for which the price or the number of tokens had to be assumed."""

    dollars: float


Cost = float | EstimatedCost | None
"""A cost in dollars. None means that a stored record gives it as unknown, not that it is free."""


def text_tokens(text: str) -> int:
    """Estimate a text's tokens from its size. Only the vendor knows the exact number."""
    return -(-len(text.encode()) // BYTES_PER_TOKEN)


def message_tokens(message: Message) -> int:
    """Estimate a message's tokens, with its tool calls and images."""
    if isinstance(message, AssistantMessage):
        calls = len(to_json(message.tool_calls)) // BYTES_PER_TOKEN
        return _MESSAGE_OVERHEAD_TOKENS + text_tokens(message.text) + calls
    return (
        _MESSAGE_OVERHEAD_TOKENS
        + text_tokens(message.content)
        + _IMAGE_TOKENS * len(message.images)
    )


def request_tokens(fixed: int, messages: Sequence[Message]) -> int:
    """Estimate a request's tokens, of which the system prompt and the tools take `fixed`.

    The result is the vendor's last count plus an estimate of what followed, unless an estimate of
    everything is larger. A server that silently cuts a request reports only what it kept.
    """
    estimated = counted = fixed
    for message in messages:
        size = message_tokens(message)
        estimated, counted = estimated + size, counted + size
        if isinstance(message, AssistantMessage) and message.usage:
            counted = message.usage.input_tokens + message.usage.output_tokens
    return max(estimated, counted)


def abridged(text: str, tokens: int) -> str:
    """Cut the middle out of a text that is longer than `tokens`."""
    data, half = text.encode(), tokens * BYTES_PER_TOKEN // 2
    if len(data) <= 2 * half:
        return text
    return (data[:half] + b"\n[...]\n" + data[len(data) - half :]).decode(errors="ignore")


def total_usage(usages: Iterable[Usage]) -> Usage:
    parts = list(usages)
    return Usage(**{name: sum(getattr(u, name) for u in parts) for name in Usage.model_fields})


async def find_window(model: Model) -> int | None:
    """Return the number of tokens within which a conversation is kept, or None if it is unknown.

    That is the least of three: the window that is set or listed, the window that the server
    reports, and the size at which the price rises.
    """
    known = await anyio.to_thread.run_sync(window_of, model)
    price_rise = await anyio.to_thread.run_sync(price_rise_of, model)
    served = await model.fetch_window() if model.fetch_window else None
    return min(filter(None, (known, price_rise, served)), default=None)


def window_of(model: Model) -> int | None:
    """Return the context window from the settings or the price lists, or None if neither has it."""
    if model.settings.window:
        return model.settings.window
    listing = _listing(model)
    return listing.context_window if listing else None


def price_rise_of(model: Model) -> int | None:
    """Return the size of a request above which all its tokens cost much more, if there is one.

    It is None for a subscription, and if the operator has set the window or the input price.
    """
    from genai_prices.types import TieredPrices

    if model.settings.window or model.settings.input_price is not None or model.by_subscription:
        return None
    listing = _listing(model) or _listing_by_name(model)
    price = _listed_prices(listing, with_cache=False).get("input_mtok")
    if not isinstance(price, TieredPrices):
        return None
    steep = (tier.start for tier in price.tiers if tier.price >= price.base * _STEEP_PRICE_RISE)
    return next((start for start in steep if start >= _MIN_TIER_TOKENS), None)


def cost_of(
    model: Model, usage: Usage, reported: float | None = None, *, guessed: bool = False
) -> float | EstimatedCost:
    """Return what a request cost, in dollars.

    `reported` is the server's own figure. `guessed` says that `usage` is not the server's count.
    """
    if model.is_fake:
        return 0

    import genai_prices
    from genai_prices.types import ModelPrice

    configured, listing = _configured_prices(model), _listing(model)
    prices = _listed_prices(listing, with_cache="input_mtok" not in configured) | configured
    is_priced = prices.keys() >= _ASSUMED_PRICES.keys()
    if reported is not None and not (configured and is_priced):
        return reported
    # The lists give no price for a free model, but also none for many paid ones.
    may_be_free = is_priced or model.is_on_loopback or model.by_subscription
    if may_be_free and not (prices.get("input_mtok") or prices.get("output_mtok")):
        return 0
    if listing and model.name.endswith(":free"):
        return 0
    if (cached := usage.cache_read_tokens + usage.cache_write_tokens) > usage.input_tokens:
        # This server leaves the cached tokens out of its count of the input.
        usage = usage.model_copy(update={"input_tokens": usage.input_tokens + cached})
    counts = genai_prices.Usage(**{name: count for name, count in usage if count})
    prices = _ASSUMED_PRICES | prices
    if usage.cache_write_1h_tokens and (
        "cache_write_mtok" in configured or _ONE_HOUR_CACHE_UNIT not in prices
    ):
        prices[_ONE_HOUR_CACHE_UNIT] = _one_hour_price(prices)
        prices.setdefault("cache_write_mtok", prices["input_mtok"])  # the library wants both
    dollars = float(ModelPrice(**prices).calc_price(counts)["total_price"])
    return dollars if is_priced and not guessed else EstimatedCost(dollars)


def _one_hour_price(prices: dict[str, Any]) -> Any:
    """Return the price of caching for an hour.

    It is twice the input price, where caching for five minutes costs 1.25 times the input price.
    """
    from genai_prices.types import Tier, TieredPrices

    unit = "cache_write_mtok" if "cache_write_mtok" in prices else "input_mtok"
    price, factor = prices[unit], Decimal(2 if unit == "input_mtok" else "1.6")
    if not isinstance(price, TieredPrices):
        return price * factor
    tiers = [Tier(tier.start, tier.price * factor) for tier in price.tiers]
    return TieredPrices(price.base * factor, tiers)


def _configured_prices(model: Model) -> dict[str, Any]:
    return {
        f"{unit}_mtok": Decimal(str(price))
        for unit in ("input", "output", "cache_read", "cache_write")
        if (price := getattr(model.settings, f"{unit}_price")) is not None
    }


def _listed_prices(listing: "ModelInfo | None", *, with_cache: bool) -> dict[str, Any]:
    """Return today's listed prices. The cache prices are valid only with the listed input price."""
    prices = vars(listing.get_prices(datetime.now(UTC))) if listing else {}
    return {
        unit: price
        for unit, price in prices.items()
        if price is not None and (with_cache or not unit.startswith("cache"))
    }


def _listing(model: Model) -> "ModelInfo | None":
    """Find a model in the price lists, by its provider's name or else by its address."""
    from genai_prices.data_snapshot import get_snapshot

    provider, _, name = model.name.partition("/")
    if provider == "huggingface":  # priced by the backend, which is named after a colon
        name, _, backend = name.partition(":")
        provider = f"huggingface_{backend}"
    for by_name, by_address in ((provider, None), (None, model.base_url)):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(name, None, by_name, by_address)[1]
    return None


def _listing_by_name(model: Model) -> "ModelInfo | None":
    """Find a model by its name alone. A gateway's prices may differ, but its tiers do not."""
    from genai_prices.data_snapshot import get_snapshot

    with suppress(LookupError):
        name = model.name.rpartition("/")[2]
        return get_snapshot().find_provider_model(name, None, None, None)[1]
    return None
