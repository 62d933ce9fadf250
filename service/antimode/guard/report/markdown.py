"""A decision as a Markdown report, for a pull request or a release review."""

import json
import re
from collections.abc import Iterable, Sequence

from antimode.events.slices import ALL
from antimode.guard.decision import Check, Decision, Gate, Transition
from antimode.guard.report.wording import accounts, amount, checked_by_people, dollars, span

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#@$]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|(?<=www)\.")
_MOST_ROWS = 40


def escaped(value: object) -> str:
    """Users' words, safe in a table cell: no markup, link, mention or line break."""
    return _MARKUP.sub(lambda mark: f"\\{mark[0]}", " ".join(str(value).split()))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [" | ".join(map(escaped, row)) for row in rows]
    if not lines:
        return "None."
    return "\n".join(
        f"| {line} |" for line in [" | ".join(header), "--- | " * (len(header) - 1) + "---", *lines]
    )


def _checks(checks: Sequence[Check]) -> str:
    rows = [_cells(check) for check in checks]
    header = [*dict.fromkeys(heading for row in rows for heading in row)]
    text = table(header, ([row.get(name, "") for name in header] for row in rows[:_MOST_ROWS]))
    return f"{text}\n\nAnd {len(rows) - _MOST_ROWS} more." if len(rows) > _MOST_ROWS else text


def _cells(check: Check) -> dict[str, str]:
    cells = {
        "Check": check.metric,
        "Slice": check.slice,
        "State": check.state,
        "Baseline": amount(check.metric, check.baseline),
        "Canary": amount(check.metric, check.canary),
        "Difference": amount(check.metric, check.difference, "+"),
        "Interval": span(check),
        "Tolerance": amount(check.metric, check.tolerance, "+"),
        "Ruled out": amount(check.metric, check.ruled_out, "+"),
        "n": f"{check.n_canary:,}",
    }
    if check.half_scored:
        cells["n"] += f" (and {check.half_scored} with one answer unscored)"
    if check.lost is not None:
        cells["Lost / won"] = f"{check.lost} / {check.won}"
    return cells


def _cost(decision: Decision) -> str:
    if not (cost := decision.monthly_cost):
        return ""
    return (
        f"\n\nAt the present traffic, the canary costs {dollars(cost.canary)} a month and the "
        f"baseline {dollars(cost.baseline)}: {dollars(abs(cost.canary - cost.baseline))} "
        f"{'less' if cost.canary < cost.baseline else 'more'}."
    )


def _gate(gate: Gate) -> list[str]:
    bound = "" if gate.upper_bound is None else f"under {gate.upper_bound:.2%}"
    return [
        gate.criterion,
        f"{gate.baseline_violations:,} of {gate.n_baseline:,}",
        f"{gate.canary_violations:,} of {gate.n_canary:,}",
        bound,
    ]


def _beside(live: Decision, offline: Decision) -> str:
    before = {(check.metric, check.slice): check for check in offline.checks}
    rows = [
        [c.metric, c.slice]
        + [f"{amount(c.metric, x.difference, '+')} ({span(x)}), {x.state}" for x in (earlier, c)]
        for c in live.checks
        if (earlier := before.get((c.metric, c.slice)))
        and (c.slice == ALL or {c.state, earlier.state} & {"worse", "fail"})
    ]
    sides = table(["Check", "Slice", "Offline difference", "Live difference"], rows)
    return f"Offline: **{offline.verdict}**. {escaped(offline.reason)}\n\n{sides}"


def _manifest(decision: Decision) -> str:
    rows: list[tuple[str, object]] = []
    if manifest := decision.manifest:
        rows = [("Rubric", manifest.rubric), ("Data hash", manifest.data_hash)]
        rows.append(("Alpha", manifest.alpha))
        if manifest.canaries_tried:
            rows.append(("Canaries tried on this set", manifest.canaries_tried))
        rows += [
            (f"Tolerance of {m}", "off" if t is None else t) for m, t in manifest.tolerances.items()
        ]
        for variant, notes in manifest.variants.items():
            rows += [(f"{variant}: {key}", value) for key, value in notes.items()]
        for arm, payload in manifest.config.items():
            rows.append((f"Payload of the {arm}", json.dumps(payload, ensure_ascii=False)))
    if decision.canary_events:
        rows.append(("Events", accounts(decision.canary_events)))
    if decision.labelled is not None:
        rows.append(("Labels", checked_by_people(decision)))
    if decision.sample < 1:
        rows.append(("Share of units sampled", f"{decision.sample:.2%}"))
    for why, events in decision.left_out:
        if events:
            rows.append((f"Not evidence: {why.replace('_', ' ')}", f"{events:,} events"))
    return table(["Item", "Value"], rows)


def wear(decision: Decision) -> str | None:
    """A warning, where several canaries have been tried on the same offline set."""
    tried = decision.manifest.canaries_tried if decision.manifest else None
    if not tried or tried == 1:
        return None
    return (
        f"{tried:,} canaries have been tried on this set. The more there are, the likelier that "
        "one passes by luck or by tuning: confirm it on fresh cases."
    )


def report(
    decision: Decision, trail: Sequence[Transition] = (), offline: Decision | None = None
) -> str:
    checks = [check for check in decision.checks if not check.metric.endswith(".gate")]
    criteria = {overlay.metric for overlay in decision.histograms}
    steady = [c for c in checks if c.state == "pass" and not c.improved and c.slice == ALL]
    sliced = [c for c in checks if c.ruled_out and c.slice != ALL and c.metric in criteria]
    unsettled = [c for c in checks if c.state == "open" and (c.blocking or c.slice == ALL)]
    sections = {
        "What got worse": _checks([c for c in checks if c.state in ("worse", "fail")]),
        "What improved": _checks([check for check in checks if check.improved]) + _cost(decision),
        "Within tolerance, improvement not established": _checks(steady),
        "Ruled out in each slice": _checks(sliced),
        "Not established": _checks(unsettled),
        "Not covered": table(["What", "Why"], decision.why_not_covered.items()),
    }
    if decision.gates:
        header = ["Gate", "Baseline violations", "Canary violations", "Canary's rate (95% bound)"]
        sections["Hard gates"] = table(header, map(_gate, decision.gates))
    if summary := decision.summary:
        sections["Weighted summary"] = (
            f"From {summary.baseline:.3f} to {summary.canary:.3f} ({summary.difference:+.3f}), "
            "on a scale of 0 to 1. It offsets no check and no gate."
        )
    if offline:
        sections["Offline beside live"] = _beside(decision, offline)
    sections["Worst lost cases"] = table(
        ["Case", "Criterion", "Slices", "Baseline", "Canary", "Reason"],
        (
            [
                case.pair or case.id or "",
                case.metric,
                ", ".join(case.slices),
                *[amount(case.metric, score) for score in (case.baseline, case.canary)],
                case.reason,
            ]
            for case in decision.cases
        ),
    )
    sections["Units by slice"] = table(
        ["Slice", "Baseline", "Canary"],
        ([row.slice, f"{row.n_baseline:,}", f"{row.n_canary:,}"] for row in decision.slices),
    )
    if trail:
        sections["Audit trail"] = table(
            ["Time (UTC)", "Action", "By", "Reason"],
            ([f"{t.time:%Y-%m-%d %H:%M:%S}", t.action, t.by, t.reason] for t in trail),
        )
    sections["Manifest"] = _manifest(decision)
    title = f"# {escaped(decision.canary)} against {escaped(decision.baseline)}: {decision.verdict}"
    parts = [f"## {heading}\n\n{body}" for heading, body in sections.items()]
    reason = " ".join(filter(None, [decision.reason, wear(decision)]))
    return "\n\n".join([title, escaped(reason), *parts]) + "\n"
