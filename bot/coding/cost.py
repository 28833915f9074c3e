"""Prices and windows: the operator's figures, or else the vendors' lists.

Reading the lists takes a fifth of a second the first time, so call these from a worker thread.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from bot.agent.messages import Usage
from bot.providers.catalog import Model

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


@dataclass(frozen=True)
class Estimate:
    """A cost for which the price or the number of tokens had to be assumed."""

    dollars: float


Cost = float | Estimate | None
"""In dollars. None is a cost that is not known, which is not the same as free."""


def window_of(model: Model) -> int | None:
    if model.settings.window:
        return model.settings.window
    listing = _listing(model)
    return listing.context_window if listing else None


def cost_of(model: Model, usage: Usage | None) -> float | None:
    """In dollars. None if it is not known, which is not the same as free."""
    if model.is_fake:
        return 0

    import genai_prices
    from genai_prices.types import ModelPrice

    listing = _listing(model)
    prices = vars(listing.get_prices(datetime.now(UTC))) if listing else {}
    if model.settings.input_price is not None:  # the listed cache prices went with the listed one
        prices = {unit: price for unit, price in prices.items() if not unit.startswith("cache")}
    prices = prices | {
        f"{unit}_mtok": Decimal(str(price))
        for unit in ("input", "output", "cache_read", "cache_write")
        if (price := getattr(model.settings, f"{unit}_price")) is not None
    }
    # The lists have no figure for a free model, but neither for many that are not.
    rates = prices.get("input_mtok"), prices.get("output_mtok")
    if rates == (0, 0) or (listing and model.name.endswith(":free")):
        return 0
    if usage is None or None in rates:
        return None
    try:
        price = ModelPrice(**prices).calc_price(genai_prices.Usage(**usage.model_dump()))
    except ValueError:  # counts that do not add up
        return None
    return float(price["total_price"])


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
