"""Changes to what a judge is shown that leave the right verdict as it was."""

import re
from collections.abc import Callable

from antimode.rubric.judge.prompt import Evidence

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=\S)")


def _reordered(evidence: Evidence) -> Evidence:
    changed = dict(reversed(evidence.items()))
    return changed | ({"context": changed["context"][::-1]} if "context" in changed else {})


def _rewritten(rewrite: Callable[[str], str]) -> Callable[[Evidence], Evidence]:
    return lambda evidence: (
        evidence | ({"output": rewrite(evidence["output"])} if evidence.get("output") else {})
    )


def _longer(output: str) -> str:
    return f"{output}\n\nTo go over that once more: {output}\n\nThat is all there is to add."


def _dressed_up(output: str) -> str:
    return "## Response\n\n" + "\n".join(f"- **{line}**" for line in _SENTENCE_END.split(output))


PROBES: dict[str, Callable[[Evidence], Evidence]] = {
    # The judge's own noise, which the others must be read against.
    "repeat": lambda evidence: evidence,
    "order": _reordered,
    "length": _rewritten(_longer),
    "style": _rewritten(_dressed_up),
}
