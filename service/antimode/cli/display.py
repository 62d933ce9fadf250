"""Profiles and decisions in a terminal."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from antimode.cli.common import console, printable
from antimode.events.slices import ALL
from antimode.guard.decision import Decision, Transition
from antimode.guard.report.markdown import report, wear
from antimode.guard.report.wording import accounts, amount, listed, span, title
from antimode.monitor.profile import ABOUT_OVERFLOW, Profile, ProfileRow
from antimode.rubric.batch import OVERFLOW
from antimode.stats.histogram import Histogram

if TYPE_CHECKING:
    from antimode.guard.audit import Audit

_BLOCKS = " ▁▂▃▄▅▆▇█"
_COLOURS = {
    **dict.fromkeys(("promote", "pass"), "green"),
    **dict.fromkeys(("stop", "worse", "bimodal"), "yellow"),
    **dict.fromkeys(("revert", "fail"), "red"),
}
_MOST_CHECKS, _MOST_CASES = 14, 5
_WIDE = 200


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*[Text(printable(cell), _COLOURS.get(cell, "")) for cell in row])
    # Into a file or a pipe there is no edge to fold at.
    if not console.is_terminal:
        console.width = _WIDE
    console.print(table)


def say(text: str, style: str = "") -> None:
    console.print(printable(text), style=style, soft_wrap=True)


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def draw(histogram: Histogram) -> str:
    """Any bar with something in it is visible, however small."""
    counts, edges = histogram.counts, histogram.edges
    tallest = max(*counts, 1)
    drawn = "".join(_BLOCKS[-(-count * (len(_BLOCKS) - 1) // tallest)] for count in counts)
    return f"{_number(edges[0])} |{drawn}| {_number(edges[-1])}" if any(counts) else ""


def show_profile(profile: Profile) -> None:
    split = sorted(profile.split_scores(), key=lambda row: row.slice != ALL)
    for row in split[:_MOST_CASES]:
        say(f"{row.metric} ({row.variant}, {row.slice}) {row.populations}", "bold yellow")
    if split:
        more = len(split) - _MOST_CASES
        others = f"{more:,} more rows are bimodal. " if more > 0 else ""
        say(f"{others}`antimode discover` looks for the slice behind a low mode.\n")
    metrics = list(dict.fromkeys(row.metric for row in profile.rows))
    ordered = sorted(profile.rows, key=lambda row: metrics.index(row.metric))
    for metric, group in groupby(ordered, key=lambda row: row.metric):
        rows = list(group)
        if not any(row.n for row in rows):
            say(f"{metric}: no event has a value\n", "dim")
        elif metric in ("escalation", "errors") and not any(row.mean for row in rows):
            say(f"{metric}: none\n", "dim")
        else:
            say(metric, "bold")
            header = [
                "variant",
                "slice",
                "n",
                "missing",
                "mean",
                "p50",
                "p95",
                "histogram",
                "shape",
            ]
            show_table(header, map(_profile_cells, rows))
            console.print()
    if any(row.slice.endswith(OVERFLOW) for row in profile.rows):
        say(ABOUT_OVERFLOW, "dim")


def _profile_cells(row: ProfileRow) -> list[str]:
    error = f" ±{row.standard_error:.2g}" if row.standard_error else ""
    if (row.standard_error or 0) >= 100:
        error = f" ±{row.standard_error:,.0f}"
    return [
        row.variant,
        row.slice,
        f"{row.n:,}",
        f"{row.missing:,}",
        _number(row.mean) + error,
        *[_number(row.percentiles[name]) for name in ("p50", "p95")],
        draw(row.histogram),
        row.shape,
    ]


def show_trail(trail: Sequence[Transition]) -> None:
    for entry in trail:
        say(f"{entry.time:%Y-%m-%d %H:%M:%S}  {entry.reason}", "dim")


def show_audit(audit: "Audit") -> None:
    say(f"{audit.name}, attempt {audit.attempt}: {audit.verdict}, by {audit.by}.", "bold")
    say(f"Recomputed from the stored evidence: {audit.recomputed}.", "bold")
    say(
        "A check halts when its e-value reaches its threshold, or its p-value is within its alpha. "
        f"It passes when its pass e-value reaches {1 / audit.alpha:g}. The shares of alpha below "
        f"add up to {audit.alpha_spent:.3g} of {audit.alpha:g}.\n"
    )
    figures = "alpha", "e_value", "threshold", "pass_e_value", "p_value"
    show_table(
        ["check", "state", "n", *[name.replace("_", " ") for name in figures]],
        (
            [title(check), check.state, f"{check.n_canary:,}"]
            + [
                "" if (value := getattr(check, name)) is None else f"{value:.3g}"
                for name in figures
            ]
            for check in audit.checks
        ),
    )
    if events := audit.canary_events:
        say(accounts(events))
    for hold in audit.holds:
        say(f"Also: {hold}.")


def show_decision(decision: Decision, offline: Decision | None = None) -> None:
    verdict = decision.verdict or "none"
    say(f"{verdict.upper()}  {decision.reason}\n", f"bold {_COLOURS.get(verdict, '')}")
    notable = [
        check
        for check in decision.checks
        if check.state in ("worse", "fail")
        or (check.blocking and verdict == "wait")
        or (check.slice == ALL and "." not in check.metric)
    ]
    before = {(c.metric, c.slice): c for c in offline.checks} if offline else {}
    header = ["check", "state", "baseline", "canary", "est. difference", "interval", "n", ""]
    rows = []
    for check in notable[:_MOST_CHECKS]:
        notes = ["improved"] * check.improved
        if check.lost or check.won:
            notes.append(f"{check.lost} lost, {check.won} won")
            notes += ["improvement not established"] * (
                not check.improved and (check.won or 0) > (check.lost or 0)
            )
        if check.half_scored:
            notes.append(f"leaves out {check.half_scored:,} pairs with one answer unscored")
        if verdict == "wait" and check.blocking and check.units_needed:
            notes.append(f"about {check.units_needed:,} more units")
        if earlier := before.get((check.metric, check.slice)):
            notes.append(f"offline {amount(check.metric, earlier.difference, '+')}")
        rows.append(
            [
                title(check),
                check.state,
                *[amount(check.metric, value) for value in (check.baseline, check.canary)],
                amount(check.metric, check.difference, "+"),
                span(check),
                f"{check.n_canary:,}",
                "; ".join(notes),
            ]
        )
    show_table(header, rows)
    if hidden := len(decision.checks) - len(rows):
        say(f"The other checks ({hidden:,}) are in --json.", "dim")
    if any(OVERFLOW in check.slice for check in notable[:_MOST_CHECKS]):
        say(ABOUT_OVERFLOW, "dim")
    if decision.not_covered:
        say(f"Not covered: {listed(decision.not_covered)}.")
    if decision.cases and verdict != "promote":
        say("\nWorst lost cases", "bold")
        for case in decision.cases[:_MOST_CASES]:
            where = ", ".join([case.pair or case.id or "no id", *case.slices])
            say(f"  {case.metric} {case.canary:.3g} ({where}): {case.reason}")


def present(
    decision: Decision,
    as_json: bool,
    report_path: Path | None,
    trail: Sequence[Transition] = (),
    offline: Decision | None = None,
) -> None:
    # Files first, since printing ends the command if its reader has gone.
    if report_path:
        report_path.write_text(report(decision, trail, offline), encoding="utf-8")
    if as_json:
        print(decision.model_dump_json())
    elif decision.verdict is None:
        say(decision.reason)
    else:
        show_trail([entry for entry in trail if entry.reason != decision.reason])
        show_decision(decision, offline)
        if worn := wear(decision):
            say(worn)
