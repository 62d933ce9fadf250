"""Finishing touches on HTML that has already been escaped."""

import re
from collections.abc import Sequence
from itertools import cycle

from markupsafe import Markup, escape

_RIGHT_TO_LEFT = (
    "\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
)
_OVERRIDES = "\u202a-\u202e\u2066-\u2069"
_EITHER, _OVERRIDE = re.compile(f"[{_RIGHT_TO_LEFT}{_OVERRIDES}]"), re.compile(f"[{_OVERRIDES}]")
_RUN = re.compile(f"[{_RIGHT_TO_LEFT}](?:[ _.\u200c\u200d-]*[{_RIGHT_TO_LEFT}])*")
# A kept request is a paragraph with a direction of its own, which nothing in it can leave.
_TEXT = re.compile(r'<p class="quoted".*?</p>|(<[^>]*>)([^<]*)', re.DOTALL)


def isolated(text: str, around: str = "\u2068{}\u2069") -> str:
    """Arabic or Hebrew leaves its neighbours in place, and a change of direction is spelt out."""
    text = _OVERRIDE.sub(lambda found: f"[U+{ord(found[0]):04X}]", text)
    return _RUN.sub(lambda run: around.format(run[0]), text)


def in_reading_order(html: str) -> str:
    """Names also come inside finished sentences, so this is done once, to all of a page's text."""

    def isolate(found: re.Match[str]) -> str:
        tag, text = found.groups()
        if tag is None:
            return found[0]
        is_plain = tag.startswith(("<title", "<option"))
        return str(tag + (isolated(text) if is_plain else isolated(text, "<bdi>{}</bdi>")))

    return _TEXT.sub(isolate, html) if _EITHER.search(html) else html


def prose(sentence: str) -> Markup:
    """The service's sentences put settings and commands between backticks."""
    # Given Markup, re.sub would escape the tags that it adds.
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


def labelled(rows: Markup, columns: Sequence[str]) -> Markup:
    """Each cell knows its column, so that a phone can show a row as a list."""
    names = cycle(escape(column.removeprefix("#")) for column in columns)
    cells = re.sub(r"<t[dh]\b", lambda cell: f'{cell[0]} data-label="{next(names)}"', rows)
    return Markup(cells)
