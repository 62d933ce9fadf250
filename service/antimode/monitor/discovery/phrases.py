"""Naming a topic by what its requests say and others don't. A name is a label, not evidence."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from antimode.topics.ngrams import excerpt

MIN_UNITS = 5
MAX_PHRASES = 8
_MAX_OWN, _MAX_OTHERS, _CANDIDATES = 400, 2000, 300
_COMMON = 0.03
_LONGEST_WORD, _LONGEST_PIECE = 20, 8
# Not \w, which would cut Hindi and Thai at their vowel signs.
_WORD = re.compile(
    r"(?<!\w)(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0963\u0970-\u0e3e\u0e47-\u0e4e])+(?!\w)"
)
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u9fff]")


def phrases_of(texts: Sequence[str], units: Sequence[int], others: Sequence[str]) -> list[str]:
    """The most distinctive first. Each recurs in five units, so none is one person's words."""
    own = list(zip(texts, units, strict=True))[:: len(texts) // _MAX_OWN + 1]
    spaced = sum(" " in text for text, _ in own) > len(own) / 10
    said_by: dict[str, set[int]] = defaultdict(set)
    counts: Counter[str] = Counter()
    for text, unit in own:
        counts.update(found := list(dict.fromkeys(_pieces(text, spaced))))
        for phrase in found:
            said_by[phrase].add(unit)
    recurring = {phrase for phrase, said in said_by.items() if len(said) >= MIN_UNITS}
    rest = others[:: len(others) // _MAX_OTHERS + 1]
    elsewhere = Counter(p for text in rest for p in recurring.intersection(_pieces(text, spaced)))

    def merit(phrase: str) -> float:
        here, there = counts[phrase] / len(own), (elsewhere[phrase] + 0.5) / (len(rest) + 1)
        return float(here * (here / (here + 10 * there)) ** 2 * min(len(phrase), 8) ** 0.5)

    def is_filler(phrase: str) -> bool:
        return any(elsewhere[word] > _COMMON * len(rest) for word in phrase.split())

    chosen: list[str] = []
    for phrase in sorted(recurring, key=lambda phrase: (is_filler(phrase), -merit(phrase), phrase))[
        :_CANDIDATES
    ]:
        distinctive = counts[phrase] / len(own) > 4 * elsewhere[phrase] / max(len(rest), 1)
        # One that the same people said as an earlier one adds nothing.
        new = all(len(said_by[phrase] & said_by[p]) < 0.7 * len(said_by[phrase]) for p in chosen)
        if distinctive and new and len(chosen) < MAX_PHRASES:
            chosen.append(phrase)
    return chosen


def name_of(phrases: Sequence[str], taken: Collection[str]) -> str:
    words = dict.fromkeys(word for phrase in phrases[:3] for word in phrase.split())
    name = "-".join(list(words)[:3]) or "unnamed"
    names = (name, *(f"{name}-{number}" for number in range(2, len(taken) + 3)))
    return next(name for name in names if name not in taken)


def _pieces(text: str, spaced: bool) -> Iterator[str]:
    """Words and pairs of words or, where nothing shows where words end, runs of letters."""
    text = excerpt(text).lower()
    before = None
    for word in _WORD.finditer(text):
        letters = word[0]
        dense = bool(_UNSPACED.search(letters))
        if dense or (not spaced and len(letters) > _LONGEST_PIECE):
            for size in range(2 if dense else 4, _LONGEST_PIECE + 1):
                yield from (letters[at : at + size] for at in range(len(letters) - size + 1))
        elif 2 < len(letters) <= _LONGEST_WORD:
            yield letters
            if before and text[before.end() : word.start()] == " ":
                yield f"{before[0]} {letters}"
            before = word
