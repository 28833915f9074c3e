"""Prices and windows: the operator's figures, or else the vendors' lists.

Reading the lists takes a fifth of a second the first time, so call `window_of` and `cost_of`
from a worker thread.

How much of a window something takes. Only the vendor knows exactly.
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

# Dollars for a million tokens where no price is known. Few models cost more, so a cap errs early.
_ASSUMED_PRICES = {"input_mtok": Decimal(5), "output_mtok": Decimal(25)}
_ONE_HOUR = "cache_write_1h_mtok"
_STEEP_RISE = Decimal("1.5")  # a smaller one is not worth what a summary loses
_LEAST_TIER = 64_000  # tokens; within less, a coding task would be summarised all the time


@dataclass(frozen=True)
class Estimate:
    """A cost for which the price or the number of tokens had to be assumed."""

    dollars: float


Cost = float | Estimate | None
"""In dollars. None is a cost that a stored record gives as unknown, which is not free."""


async def find_window(model: Model) -> int | None:
    """Return the tokens within which a conversation is kept.

    That is the least of the window that is set or listed, the one that the server gives, and the
    size at which the price rises.
    """
    known = await anyio.to_thread.run_sync(window_of, model)
    price_rise = await anyio.to_thread.run_sync(price_rise_of, model)
    served = await model.ask_window() if model.ask_window else None
    return min(filter(None, (known, price_rise, served)), default=None)


def price_rise_of(model: Model) -> int | None:
    """Return the size of a request above which all its tokens cost much more, if there is one.

    An operator who sets the window or the price has decided otherwise.
    """
    from genai_prices.types import TieredPrices

    if model.settings.window or model.settings.input_price is not None or model.by_subscription:
        return None
    listing = _listing(model) or _makers_listing(model)
    price = _listed_prices(listing, with_cache=False).get("input_mtok")
    if not isinstance(price, TieredPrices):
        return None
    steep = (tier.start for tier in price.tiers if tier.price >= price.base * _STEEP_RISE)
    return next((start for start in steep if start >= _LEAST_TIER), None)


def window_of(model: Model) -> int | None:
    if model.settings.window:
        return model.settings.window
    listing = _listing(model)
    return listing.context_window if listing else None


def cost_of(
    model: Model, usage: Usage, reported: float | None = None, *, guessed: bool = False
) -> float | Estimate:
    """Return what a request cost, in dollars.

    `reported` is the server's own figure. `guessed` says that `usage` is not the server's count.
    """
    if model.is_fake:
        return 0

    import genai_prices
    from genai_prices.types import ModelPrice

    own, listing = _own_prices(model), _listing(model)
    prices = _listed_prices(listing, with_cache="input_mtok" not in own) | own
    is_priced = prices.keys() >= _ASSUMED_PRICES.keys()
    if reported is not None and not (own and is_priced):
        return reported
    # The lists have no figure for a free model, but neither for many that are not.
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
    if usage.cache_write_1h_tokens and ("cache_write_mtok" in own or _ONE_HOUR not in prices):
        prices[_ONE_HOUR] = _one_hour_price(prices)
        prices.setdefault("cache_write_mtok", prices["input_mtok"])  # the library wants both
    dollars = float(ModelPrice(**prices).calc_price(counts)["total_price"])
    return dollars if is_priced and not guessed else Estimate(dollars)


def _one_hour_price(prices: dict[str, Any]) -> Any:
    """Return the price of caching for an hour: 2 times the input's, where five minutes is 1.25."""
    from genai_prices.types import Tier, TieredPrices

    unit = "cache_write_mtok" if "cache_write_mtok" in prices else "input_mtok"
    price, factor = prices[unit], Decimal(2 if unit == "input_mtok" else "1.6")
    if not isinstance(price, TieredPrices):
        return price * factor
    tiers = [Tier(tier.start, tier.price * factor) for tier in price.tiers]
    return TieredPrices(price.base * factor, tiers)


def _own_prices(model: Model) -> dict[str, Any]:
    return {
        f"{unit}_mtok": Decimal(str(price))
        for unit in ("input", "output", "cache_read", "cache_write")
        if (price := getattr(model.settings, f"{unit}_price")) is not None
    }


def _listed_prices(listing: "ModelInfo | None", *, with_cache: bool) -> dict[str, Any]:
    """Return the listed prices. Those of the cache hold only beside the listed input price."""
    prices = vars(listing.get_prices(datetime.now(UTC))) if listing else {}
    return {
        unit: price
        for unit, price in prices.items()
        if price is not None and (with_cache or not unit.startswith("cache"))
    }


def total_usage(usages: Iterable[Usage]) -> Usage:
    parts = list(usages)
    return Usage(**{name: sum(getattr(u, name) for u in parts) for name in Usage.model_fields})


def _listing(model: Model) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    provider, _, name = model.name.partition("/")
    if provider == "huggingface":  # priced by the backend, which is named after a colon
        name, _, backend = name.partition(":")
        provider = f"huggingface_{backend}"
    for by_name, by_address in ((provider, None), (None, model.base_url)):
        with suppress(LookupError):
            return get_snapshot().find_provider_model(name, None, by_name, by_address)[1]
    return None


def _makers_listing(model: Model) -> "ModelInfo | None":
    """Find a model by its name alone. A gateway's prices may differ, but its tiers do not."""
    from genai_prices.data_snapshot import get_snapshot

    with suppress(LookupError):
        name = model.name.rpartition("/")[2]
        return get_snapshot().find_provider_model(name, None, None, None)[1]
    return None


BYTES_A_TOKEN = 4
_FRAME = 4  # a role and its markers
_IMAGE = 1600


def text_tokens(text: str) -> int:
    return -(-len(text.encode()) // BYTES_A_TOKEN)


def message_tokens(message: Message) -> int:
    if isinstance(message, AssistantMessage):
        calls = len(to_json(message.tool_calls)) // BYTES_A_TOKEN
        return _FRAME + text_tokens(message.text) + calls
    return _FRAME + text_tokens(message.content) + _IMAGE * len(message.images)


def request_tokens(fixed: int, messages: Sequence[Message]) -> int:
    """The vendor's last count plus an estimate of what followed, or else an estimate of all.

    The larger counts: a server that silently cuts a request short reports only what it kept.
    """
    estimated = counted = fixed
    for message in messages:
        size = message_tokens(message)
        estimated, counted = estimated + size, counted + size
        if isinstance(message, AssistantMessage) and message.usage:
            counted = message.usage.input_tokens + message.usage.output_tokens
    return max(estimated, counted)


def abridged(text: str, tokens: int) -> str:
    """The start and the end."""
    data, half = text.encode(), tokens * BYTES_A_TOKEN // 2
    if len(data) <= 2 * half:
        return text
    return (data[:half] + b"\n[...]\n" + data[len(data) - half :]).decode(errors="ignore")
