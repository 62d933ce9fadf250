"""What each row of the table of what is missing says, and what to do about it."""

from antimode.events.slices import ALL
from antimode.guard.cause import Cause, Kind
from antimode.guard.inference.measures import COST_CAP
from antimode.guard.plan import GROSS
from antimode.stats.arrays import Floats
from antimode.stats.imbalance import Rates

_UNUSABLE = {
    Kind.LATE: (
        "came too late to be evidence",
        "Look for slow requests, slow logging or a slow clock, or raise `guard.lateness`",
    ),
    Kind.MISDATED: ("are dated before the start", "Check the clock and zone of their `time`"),
    Kind.REFUSED: ("were refused", "The reply to each request, or `/v1/status`, says why"),
    Kind.ID_REUSED: ("reuse an `id` with other content", "Give each request an id of its own"),
}


def of_shares(cause: Cause, counts: Floats, arms: tuple[str, str]) -> str:
    (baseline, canary), (hits, trials, expected, _) = arms, counts
    where = "" if cause.slice == ALL else f" in {cause.slice}"
    if cause.kind == Kind.UNANSWERED:
        return (
            f"{canary} leaves pairs unanswered: {hits / trials:.0%} of the pairs{where}, where "
            f"{expected / trials:.0%} were expected. Look for dropped or hanging requests, or "
            "declare the true `mirror`"
        )
    if cause.kind == Kind.NOT_STICKY:
        return (
            f"routing is not sticky: {hits / trials:.0%} of the units that began on {canary} and "
            f"went on were also served by {baseline}. Keep each unit on one arm"
        )
    many = cause.kind == Kind.TOO_MANY
    served, due = (hits, expected) if many else (trials - hits, trials - expected)
    if cause.kind == Kind.DROPPED_SLICE:
        return (
            f"{canary} has answered {served:,.0f} units{where}, where {due:,.0f} were due. Look "
            "for dropped or hanging requests there. If the variant decides that attribute, "
            "resume, and add it to `guard.set_by_variant`"
        )
    return (
        f"{canary} reports {'more' if many else 'fewer'} units than the declared weight promises "
        f"({served / trials:.1%} of all, against {due / trials:.1%}). Check the router and look "
        "for dropped requests, or declare the true weight"
    )


def of_rates(cause: Cause, row: Rates, arms: tuple[str, str]) -> str:
    (other_rate, rate), arm, other = row.rates, arms[cause.arm], arms[1 - cause.arm]
    if cause.kind in _UNUSABLE:
        what, advice = _UNUSABLE[cause.kind]
        return (
            f"{rate:.1%} of the events of {arm} {what}, against {other_rate:.1%} for {other}. "
            f"{advice}"
        )
    if cause.kind == Kind.UNREPORTED:
        return unreported(cause, 1 - rate, 1 - other_rate, arms)
    if cause.kind == Kind.SELDOM_SCORED:
        return (
            f"{cause.subject} is scored for {other_rate:.1%} of the canary's events and {rate:.1%} "
            "of the baseline's, so the scores that it does get prove nothing. If they come from "
            f"users, give {cause.subject} the type `feedback`, which lifts this hold"
        )
    if cause.kind == Kind.ABANDONED:
        return (
            f"{rate:.1%} of its answers were abandoned before their end, against {other_rate:.1%} "
            "of the baseline's. A slow or a long answer drives users away"
        )
    if cause.kind == Kind.COMPLAINTS:
        return (
            f"{rate:.1%} of its units drew bad feedback on {cause.subject}, against "
            f"{other_rate:.1%} of the baseline's"
        )
    what = f"cost over {COST_CAP} times the baseline's mean"
    what = f"took over {GROSS} times the baseline's p99" if cause.kind == Kind.HANGS else what
    return (
        f"{row.hits[1]:,.0f} of its {row.events[1]:,.0f} requests {what}, against "
        f"{row.hits[0]:,.0f} of the baseline's {row.events[0]:,.0f}"
    )


def unreported(cause: Cause, share: float, other_share: float, arms: tuple[str, str]) -> str:
    hint = ", and give each model a price" if cause.subject == "cost" else ""
    if cause.subject == "unit":
        return (
            f"`unit` is reported by {arms[1 - cause.arm]} but not by {arms[cause.arm]}, so the two "
            "cannot be compared. Make both arms report it"
        )
    return (
        f"{cause.subject} is reported for {other_share:.0%} of the events of {arms[1 - cause.arm]} "
        f"but {share:.0%} of those of {arms[cause.arm]}, so the two cannot be compared. Make both "
        f"arms report it{hint}"
    )
