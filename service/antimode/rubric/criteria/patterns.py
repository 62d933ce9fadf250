"""Users' regular expressions, on RE2, whose time is linear in the text."""

import re
from functools import lru_cache
from typing import Annotated, Any

import re2
from pydantic import AfterValidator, Field

_RESCAN_BYTES = 1 << 22
_SHORT_ENDING, _ENDINGS_REMEMBERED = 48, 1024
_PREFIXED = re.compile(
    r"""
    ([\w :=\#<>/"',-]+) [\w :=\#<>/"',-]  # Plain text. Its last character may have a quantifier.
    (?: \( [^()\[\\]* \) )?               # Perhaps a simple group, which may hold alternatives.
    [^|]*                                 # There are no others.
    """,
    re.VERBOSE,
)


def _prefix_of(source: str) -> str:
    """Text with which every match begins, such as `Answer:`. Empty if none is plain to see."""
    found = _PREFIXED.fullmatch(source)
    return found[1] if found else ""


class Pattern:
    """It searches bytes, since RE2 would spend most of its time counting characters in a text."""

    def __init__(self, source: str, ignore_case: bool = False) -> None:
        options = re2.Options()
        options.log_errors = False
        options.case_sensitive = not ignore_case
        try:
            self._regexp = re2.compile(source, options)
            self._to_the_end = re2.compile(f"(?:({source})|\\C)*", options)
        except re2.error as error:
            raise ValueError(
                f"not a valid RE2 pattern ({error.args[0].decode(errors='replace')}); "
                "RE2 has no lookahead, lookbehind or backreferences, and writes \\Z as \\z"
            ) from None
        self._groups = [*range(1, self._regexp.groups + 1), 0]
        self._prefix = "" if ignore_case else _prefix_of(source)
        self._last_in_ending = lru_cache(_ENDINGS_REMEMBERED)(self._last)

    def is_in(self, text: str) -> bool:
        return self._regexp.search(text.encode()) is not None

    def last(self, text: str) -> str | None:
        """The last match that is not empty: its first group that took part, else all of it."""
        if (start := text.find(self._prefix)) < 0:
            return None
        # Nothing before the prefix matters, and endings such as `Answer: B` come again and again.
        ending = text[start:]
        return self._last_in_ending(ending) if len(ending) <= _SHORT_ENDING else self._last(ending)

    def _last(self, text: str) -> str | None:
        data, last = text.encode(), None
        # Each search may read to the end of the text, so their number is bounded. Past the
        # bound, one slower pass finds the last match in linear time.
        searches = _RESCAN_BYTES // (len(data) + 1)
        for found in self._regexp.finditer(data):
            start, end = self._answer_in(found)
            if end > start or found[0]:
                last = start, end
            if end == len(data):
                break
            if (searches := searches - 1) <= 0:
                start, end = found.span()
                rest = self._to_the_end.fullmatch(data, end + (end == start))
                if rest[1]:
                    # Matched again, since that pass's groups may be left from earlier matches.
                    last = self._answer_in(self._regexp.match(data, rest.start(1)))
                break
        return data[last[0] : last[1]].decode(errors="replace") if last else None

    def _answer_in(self, found: Any) -> tuple[int, int]:
        for group in self._groups:
            span: tuple[int, int] = found.span(group)
            if span[0] >= 0:
                break
        return span


def _check(source: str) -> str:
    Pattern(source)
    return source


PatternSource = Annotated[str, Field(min_length=1), AfterValidator(_check)]
