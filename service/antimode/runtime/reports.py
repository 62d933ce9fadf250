"""What a running application has counted: its status, and its rolling profile."""

from pydantic import BaseModel

from antimode.ingest.ingest import Refusal, refusals_in, rejections_in
from antimode.judging.job import JudgeStatus
from antimode.late_scores.tables import LATE_TALLY, UnmatchedScore
from antimode.monitor.profile import Profile, cursor_of, notes_on, profile_row, series_at
from antimode.runtime.service import Service
from antimode.schema import moment
from antimode.state.positions import DeadLetter, Loss, offsets, total_counts
from antimode.state.tables import LABELS
from antimode.state.watermark import read_losses, read_watermark
from antimode.stats.arrays import finite
from antimode.traces.store import OtlpStatus, otlp_status


class Status(BaseModel):
    """Whether data is flowing. Counts are over all replicas, since the store was new."""

    name: str
    rubric: str
    accepted: int
    rejected: int
    rejected_because: dict[str, int] = {}
    dropped_fields: int
    """Fields that could not be read, of events that were accepted without them."""
    refused: list[Refusal]
    counted: int
    resends: int
    unscored: int
    """Counted events with at least one criterion that could not be scored on arrival."""
    scored_later: list[str] = []
    """The criteria that wait for a judge or an evaluator, which `unscored` leaves out."""
    late_scores: int
    late_scores_filed: int
    """The rest wait for their events, repeat an earlier score, or name no event that lacks one."""
    late_scores_unmatched: int
    """Events that scores have named, and that have not come."""
    recent_unmatched_scores: list[UnmatchedScore]
    judge: JudgeStatus | None
    dead_letters: int
    recent_dead_letters: list[DeadLetter]
    losses: list[Loss]
    """The latest that each shard has noticed, newest first."""
    otlp: OtlpStatus | None
    """None until the first span has come."""
    backlog: int
    lag_seconds: float | None
    variants: list[str]
    """Seen within about the last hour."""
    troubles: list[str]
    config_error: str | None = None
    """Why this replica refused its configuration files, and runs the last good ones."""


def status_of(service: Service) -> Status:
    watermark, now = read_watermark(service.store), service.store.now()
    positions = watermark.positions
    counts = total_counts(positions) + service.ingest.counts()
    late = LATE_TALLY.read(service.store)
    letters = [letter for position in positions for letter in position.dead_letters]
    return Status(
        name=service.config.name,
        rubric=service.config.criteria.fingerprint,
        accepted=counts["accepted"],
        rejected=counts["rejected"],
        rejected_because=rejections_in(counts),
        dropped_fields=counts["dropped_fields"],
        refused=refusals_in(counts),
        counted=counts["counted"],
        resends=counts["resends"],
        unscored=counts["unscored"],
        scored_later=[scale.name for scale in service.config.criteria.scales if scale.wait],
        late_scores=late.received,
        late_scores_filed=late.filed,
        late_scores_unmatched=late.unmatched,
        recent_unmatched_scores=late.recent_unmatched,
        judge=service.judge and service.judge.status(counts),
        dead_letters=counts["dead_letters"],
        recent_dead_letters=sorted(letters, key=lambda letter: letter.time)[-100:],
        losses=read_losses(service.store),
        otlp=otlp_status(service.store),
        backlog=service.log.backlog(offsets(positions)),
        lag_seconds=finite(service.rest.lag(watermark)),
        variants=sorted(LABELS.read(service.store).variants(now - 3600).values()),
        troubles=service.health.troubles(),
        config_error=service.config_error,
    )


def profile_of(
    service: Service,
    window: float,
    variant: str | None = None,
    slice: str | None = None,
    metric: str | None = None,
    limit: int | None = None,
    after: str | None = None,
) -> Profile:
    """Requests that started in the last `window` seconds."""
    now = service.store.now()
    start, _ = service.windows.span(now - window, now, now)
    seen = service.windows.read_in_order(
        now - window,
        now,
        (variant, slice, metric),
        series_at(after) if after else None,
        limit and limit + 1,
    )
    rows = [profile_row(series, distribution) for series, distribution in seen]
    counted_under = service.windows.counted_under(slice) if slice else None
    return Profile(
        rubric=service.config.criteria.fingerprint,
        start=moment(start),
        end=moment(now),
        notes=notes_on(window, now - start, slice, counted_under),
        rows=rows[:limit],
        next=cursor_of(rows[limit - 1]) if limit and len(rows) > limit else None,
    )
