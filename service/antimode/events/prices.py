"""Cost from tokens: the user's own prices, then those that genai-prices ships. None is fetched."""

import math
import re
import time
from datetime import datetime
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field

from antimode.events.event import Event, ModelCall
from antimode.schema import Section, moment

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_MILLION = 1e6
_PERIOD = 1800
"""Listed prices change on a date, or on the half hour for off-peak rates."""
_MAX_REMEMBERED = 4096
_PREFIXED = re.compile(r"([^/:]+)[/:](?:chat:|responses:|messages:)?(.+)")
_GATEWAYS = ("openai", "litellm", "litellm_proxy", "openrouter", "gateway", "vercel_ai_gateway")
"""These prefixes may name the way to a model, not its provider: `openai/azure/gpt-4o-mini`."""
_BEDROCK = re.compile(r"(?:arn:aws[^/]*/)?((?:[a-z-]+\.){1,2}[a-z][^/]*)")
"""A vendor and its model, perhaps behind a region or in an ARN: `us.amazon.nova-pro-v1:0`."""
_TOKEN_PRICES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")


class Price(Section):
    """US dollars a million tokens."""

    input: float = Field(ge=0)
    """US dollars for a million input tokens."""
    output: float = Field(ge=0)
    """US dollars for a million output tokens."""
    cached: float | None = Field(default=None, ge=0)
    """The same for input tokens read from a cache. Unless set, it is `input`."""
    cache_write: float | None = Field(default=None, ge=0)
    """The same for input tokens written to a cache. Unless set, it is `input`."""


PricesConfig = dict[str, Price]
"""By a model's name, or a glob of names."""


class _Rates(NamedTuple):
    above: int
    """They apply to the whole of a call that has more input tokens than this."""
    input: float
    output: float
    cached: float
    cache_write: float
    fee: float


class Prices:
    def __init__(self, own: PricesConfig) -> None:
        self._own = {name.lower(): price for name, price in own.items()}
        self._tiers = lru_cache(_MAX_REMEMBERED)(self._look_up)

    def cost(self, event: Event) -> float:
        """NaN unless every call has a bill, or a known model and its counts."""
        calls = event.model_calls
        if not calls and event.input_tokens is None:
            return math.nan
        period = (time.time() if event.time is None else event.time) // _PERIOD
        if calls:
            return sum(self._cost(call, call.cache_write_tokens or 0, period) for call in calls)
        return self._cost(event, 0, period)

    def _cost(self, call: Event | ModelCall, written: int, period: float) -> float:
        if call.cost_usd is not None:
            return call.cost_usd
        read, made, cached = call.input_tokens, call.output_tokens, call.cached_tokens or 0
        if read is None or call.model is None or cached + written > read:
            return math.nan
        for above, fresh_rate, made_rate, cached_rate, write_rate, fee in self._tiers(
            call.model, period
        ):
            if read > above:
                if made is None and made_rate:
                    break
                fresh = (read - cached - written) * fresh_rate
                kept = cached * cached_rate + written * write_rate
                return fee + (fresh + kept + (made or 0) * made_rate) / _MILLION
        return math.nan

    def _look_up(self, model: str, period: float) -> list[_Rates]:
        """The highest tier first. Empty for a model that is not known."""
        name = model.lower()
        if price := self._own.get(name) or self._own_price(name):
            return [_rates(-1, price.input, price.output, price.cached, price.cache_write)]
        listed = _listed(name)
        return _listed_tiers(listed, moment(period * _PERIOD)) if listed else []

    def _own_price(self, name: str) -> Price | None:
        for pattern, price in self._own.items():
            if fnmatchcase(name, pattern):
                return price
        # A price for gpt-4o must also hold for azure/gpt-4o and gpt-4o-2024-08-06.
        if (bare := name.rpartition("/")[2]) in self._own:
            return self._own[bare]
        listed = _listed(name) if self._own else None
        return self._own.get(listed.id.lower()) if listed else None


def _rates(
    above: int,
    input: float,
    output: float | None,
    cached: float | None,
    cache_write: float | None,
    fee: float = 0.0,
) -> _Rates:
    kept = (input if rate is None else rate for rate in (cached, cache_write))
    return _Rates(above, input, output or 0.0, next(kept), next(kept), fee)


@lru_cache(_MAX_REMEMBERED)
def _listed(name: str) -> "ModelInfo | None":
    # No provider claims these by their bare names.
    if name.startswith(("text-embedding-", "ft:")):
        return _find(name, "openai")
    if (bedrock := _BEDROCK.fullmatch(name)) and (found := _find(bedrock[1], "aws")):
        return found
    if not (prefixed := _PREFIXED.fullmatch(name)):
        return _find(name)
    provider, model = prefixed.groups()
    if found := _find(model, provider):
        return found
    if provider in _GATEWAYS:
        return _listed(model)
    # A model with a tag, such as Ollama's `deepseek-r1:8b`, is not the one that its maker sells.
    found = _find(name)
    is_tagged = name.startswith(f"{provider}:") and found is _find(provider)
    return None if is_tagged else found


def _find(model: str, provider: str | None = None) -> "ModelInfo | None":
    # Slow to import.
    from genai_prices import Usage
    from genai_prices.data_snapshot import DataSnapshot, get_snapshot

    # A snapshot of its own, because the shared one remembers every miss for ever.
    snapshot = DataSnapshot(get_snapshot().providers, from_auto_update=False)
    try:
        return snapshot.calc(Usage(), model, provider, None, None).model
    except LookupError:
        return None


def _listed_tiers(model: "ModelInfo", when: datetime) -> list[_Rates]:
    listed = model.get_prices(when)
    prices: list[Any] = [getattr(listed, key) for key in _TOKEN_PRICES]
    if prices[0] is None:
        return []
    fee = _rate(listed.requests_kcount, -1) or 0.0
    starts = {tier.start for price in prices for tier in getattr(price, "tiers", ())}
    tiers = []
    for above in sorted({-1, *starts}, reverse=True):
        read, made, cached, written = (_rate(price, above) for price in prices)
        tiers.append(_rates(above, read or 0.0, made, cached, written, fee / 1000))
    return tiers


def _rate(price: Any, above: int) -> float | None:
    if hasattr(price, "tiers"):
        price = [price.base, *(tier.price for tier in price.tiers if tier.start <= above)][-1]
    return None if price is None else float(price)
