"""Users' regular expressions, on RE2, whose time is linear in the text."""

from typing import Annotated

import re2
from pydantic import AfterValidator, Field

# The public wrapper builds a generator and a match object and recounts offsets in characters,
# which takes several times as long as the search. So Pattern calls the binding beneath it.
_ANYWHERE = re2._re2.RE2.Anchor.UNANCHORED
_THROUGHOUT = re2._re2.RE2.Anchor.ANCHOR_BOTH
_RESCAN_BYTES = 1 << 22


class Pattern:
    def __init__(self, source: str, ignore_case: bool = False) -> None:
        options = re2.Options()
        options.log_errors = False
        options.case_sensitive = not ignore_case
        try:
            self._match = re2.compile(source, options)._regexp.Match
            self._match_all = re2.compile(f"(?:({source})|\\C)*", options)._regexp.Match
        except re2.error as error:
            raise ValueError(
                f"not a valid RE2 pattern ({error.args[0].decode(errors='replace')}); "
                "RE2 has no lookahead, lookbehind or backreferences, and writes \\Z as \\z"
            ) from None

    def is_in(self, text: str) -> bool:
        data = text.encode()
        start: int = self._match(_ANYWHERE, data, 0, len(data))[0][0]
        return start >= 0

    def last(self, text: str) -> str | None:
        """The last match that is not empty: its first group that took part, else all of it."""
        data = text.encode()
        size, position, spans = len(data), 0, None
        # Each search may read to the end of the text, so their number is bounded. Past the
        # bound, one slower pass finds the last match in linear time.
        for _ in range(_RESCAN_BYTES // (size + 1)):
            found = self._match(_ANYWHERE, data, position, size)
            start, position = found[0]
            if position > start:
                spans = found
            elif start >= 0:
                position += 1
            if start < 0 or position >= size:
                break
        else:
            found = self._match_all(_THROUGHOUT, data, position, size)[1:]
            spans = found if found[0][1] > found[0][0] else spans
        if spans is None:
            return None
        for start, end in (*spans[1:], spans[0]):  # noqa: B007
            if start >= 0:
                break
        return data[start:end].decode(errors="replace")


def _check(source: str) -> str:
    Pattern(source)
    return source


PatternSource = Annotated[str, Field(min_length=1), AfterValidator(_check)]
