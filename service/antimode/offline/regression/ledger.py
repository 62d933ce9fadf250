"""The canaries that were tried on a decision set, which wears out as it is consulted."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from antimode.errors import InputError
from antimode.events.event import digest
from antimode.guard.decision import Decision, Verdict
from antimode.offline.harness import names_of_file


class LedgerEntry(BaseModel):
    time: datetime
    baseline: str | None
    canary: str | None
    figures: str
    """A hash, which tells a changed canary from the same one looked at again."""
    verdict: Verdict | None


def ledger_beside(paths: Sequence[str], canary: str) -> Path | None:
    """Hidden, so that `compare sets/*` does not read it as events."""
    first = Path(min(paths, key=lambda path: canary in names_of_file(path)))
    is_kept = first.is_file() and not first.absolute().is_relative_to("/dev")
    return first.with_name(f".{first.name}.ledger") if is_kept else None


def record(path: Path, decision: Decision) -> int:
    """Enters this canary unless it is there, and returns how many have been tried."""
    figures = sorted(f"{c.metric} {c.slice} {c.canary or 0:.9g}" for c in decision.checks)
    entry = LedgerEntry(
        time=datetime.now(UTC),
        baseline=decision.baseline,
        canary=decision.canary,
        figures=digest(repr(figures), 12),
        verdict=decision.verdict,
    )
    text = path.read_bytes() if path.exists() else b""
    tried = set()
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if line.strip():
                earlier = LedgerEntry.model_validate_json(line)
                tried.add((earlier.canary, earlier.figures))
        except ValidationError:
            raise InputError(f"{path}, line {number}: not an entry of a ledger") from None
    if (entry.canary, entry.figures) not in tried:
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" * (text[-1:] not in b"\n") + entry.model_dump_json() + "\n")
    return len(tried | {(entry.canary, entry.figures)})
