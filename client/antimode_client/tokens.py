"""A provider's `usage`, as an event's token counts and cost.

The service links to this file, so it imports nothing but the standard library.
"""

from functools import lru_cache
from typing import Any

_MEANINGS = {
    name: meaning
    for meaning, names in {
        "input": "inputtokens promptevalcount",
        # Unlike Anthropic's and Bedrock's `input_tokens`, these include the cache's.
        "prompt": "prompttokens prompttokencount",
        "output": "outputtokens completiontokens candidatestokencount evalcount",
        "total": "totaltokens totaltokencount",
        "cached": "cachedtokens cachedcontenttokencount promptcachehittokens cacheread",
        "cached_anew": "cachewritetokens cachecreation",
        "read": "cachereadinputtokens",
        "written": "cachecreationinputtokens cachewriteinputtokens",
        "reasoning": "reasoningtokens",
        "thoughts": "thoughtstokencount",
        "tool_results": "tooluseprompttokencount",
        "cost": "cost totalcost",
        "ticks": "costinusdticks",
        "own_key": "isbyok",
        "upstream_cost": "upstreaminferencecost",
        "group": "prompttokensdetails inputtokensdetails inputtokendetails costdetails billedunits "
        "completiontokensdetails outputtokensdetails",
    }.items()
    for name in names.split()
}
_TICKS_A_DOLLAR = 1e10
_LARGEST = 1e15


@lru_cache(1024)
def meaning_of(name: str) -> str | None:
    """What a key of `usage` counts, however it is capitalised. None for any other key."""
    return _MEANINGS.get("".join(filter(str.isalnum, name.lower())))


class Usage(dict[str, float]):
    """What one call's `usage` has stated so far, by meaning."""

    def add(self, usage: Any, summed: bool = False) -> None:
        """A stream's later counts replace its earlier ones, unless they are to be `summed`."""
        if not isinstance(usage, dict):
            usage = getattr(usage, "__dict__", {}) | (getattr(usage, "model_extra", None) or {})
        for name, value in usage.items():
            if value is None or not (meaning := meaning_of(str(name))):
                continue
            if not isinstance(value, int | float):
                if meaning in ("group", "cost"):
                    self.add(value, summed)
            elif 0 <= value <= _LARGEST:
                self[meaning] = value + (self.get(meaning, 0) if summed else 0)

    @property
    def tokens(self) -> dict[str, int]:
        """The input includes the cache's tokens, and the output includes reasoning."""
        get = self.get
        given, made = get("input", get("prompt")), get("output")
        cached, written = get("cached", get("read")), get("cached_anew", get("written"))
        if "thoughts" in self:
            made = (made or 0) + self["thoughts"]
        if given is not None:
            given += get("tool_results", 0)
            beside = get("read", 0) + get("written", 0)
            gap = get("total", 0) - given - (made or 0)
            # A gateway that converts Anthropic's usage counts the cache within, and keeps its keys.
            if gap == beside or not ("prompt" in self or "cached" in self):
                given, gap = given + beside, gap - beside
            # xAI and Gemini bill reasoning that only the total shows.
            if made is not None and gap > 0 and ("prompt" in self or gap == get("reasoning")):
                made += gap
        counts = {
            "input_tokens": given,
            "output_tokens": made,
            "cached_tokens": cached,
            "cache_write_tokens": written or None,
        }
        return {name: int(count) for name, count in counts.items() if count is not None}

    @property
    def bill(self) -> float | None:
        """In US dollars, where the provider or gateway states one."""
        if "ticks" in self:
            return self["ticks"] / _TICKS_A_DOLLAR
        cost = self.get("cost")
        if cost is not None and self.get("own_key"):
            # With the customer's own key, OpenRouter's `cost` is only its fee.
            return cost + self["upstream_cost"] if "upstream_cost" in self else None
        return cost

    def fields(self, model: str | None) -> dict[str, Any]:
        """As event fields. Only `model_calls` has a place for writes to the cache."""
        fields: dict[str, Any] = self.tokens
        if "cache_write_tokens" in fields:
            fields["model_calls"] = [{"model": model} | fields]
            del fields["cache_write_tokens"]
        if (bill := self.bill) is not None:
            fields["cost_usd"] = bill
        return fields
