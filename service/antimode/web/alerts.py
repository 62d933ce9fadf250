"""Alerts, the references they are judged against, and discovery on recent events."""

from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Query
from pydantic import AwareDatetime, BaseModel, model_validator

from antimode.alerts.job import AlertList, ReferenceList
from antimode.guard.spec import Variant
from antimode.monitor.alert import Alert
from antimode.monitor.discovery.findings import Discovery, WithTopics
from antimode.monitor.drift.reference import OfflineRun
from antimode.runtime import alerts
from antimode.schema import PositiveDuration, Section
from antimode.state.topics import read_topics
from antimode.web.dependencies import Actor, TheService
from antimode.web.readers import TheReader
from antimode.web.rollouts import OverrideRequest

router = APIRouter(prefix="/v1")


class UnpinRequest(Section):
    variant: Variant


class PinRequest(UnpinRequest):
    """Either a period, or an offline run as `antimode alerts pin` sends it."""

    start: AwareDatetime | None = None
    end: AwareDatetime | None = None
    of: Variant | None = None
    """Whose period it is, if not the variant's own."""
    run: OfflineRun | None = None

    @model_validator(mode="after")
    def _is_one_reference(self) -> Self:
        if (self.start is None) == (self.run is None):
            raise ValueError("give either a period, with start, or an offline run")
        if self.start and self.start >= (self.end or datetime.now(UTC)):
            raise ValueError("the period must start before it ends")
        return self


@router.get("/alerts")
def list_alerts(reader: TheReader, state: Literal["firing", "resolved"] | None = None) -> AlertList:
    return AlertList(alerts=[a for a in reader.alerts() if state in (None, a.state)])


@router.get("/alerts/{alert_id}")
def get_alert(reader: TheReader, alert_id: str) -> Alert:
    return reader.alert(alert_id)


@router.get("/alerts/{alert_id}/topics")
def alert_topics(service: TheService, alert_id: str) -> WithTopics:
    return read_topics(service.store, service.alerts.get(alert_id))


@router.post("/alerts/{alert_id}/accept")
def accept_alert(
    service: TheService, actor: Actor, alert_id: str, request: OverrideRequest
) -> Alert:
    """Resolve the alert, and make the level behind it the reference."""
    alert = alerts.accept_alert(service, alert_id, request.reason, actor.in_trail(request.by))
    actor.did("accept", alert_id, request.reason)
    return alert


@router.get("/references")
def list_references(service: TheService) -> ReferenceList:
    """The references that do not trail at present."""
    return ReferenceList(references=service.alerts.references())


@router.post("/references/pin")
def pin_reference(service: TheService, actor: Actor, request: PinRequest) -> ReferenceList:
    if request.run:
        service.alerts.pin_run(request.variant, request.run)
    elif request.start:
        of, end = request.of or request.variant, request.end or datetime.now(UTC)
        service.alerts.pin_period(request.variant, of, request.start, end)
    actor.did("pin", request.variant, "To an offline run." if request.run else "To a period.")
    return list_references(service)


@router.post("/references/unpin")
def unpin_reference(service: TheService, actor: Actor, request: UnpinRequest) -> ReferenceList:
    service.alerts.unpin(request.variant)
    actor.did("unpin", request.variant)
    return list_references(service)


class Search(BaseModel):
    metric: str | None = None
    variant: str | None = None
    window: PositiveDuration | None = None
    ignore: list[str] = []


@router.get("/discover")
def discover(service: TheService, search: Annotated[Search, Query()]) -> Discovery:
    """The slices behind a low mode, in the sample of recent events."""
    return service.alerts.discover(search.metric, search.variant, search.window, search.ignore)


@router.get("/discover/topics")
def discover_topics(service: TheService, search: Annotated[Search, Query()]) -> WithTopics:
    """The same, with what each topic's file would hold."""
    return WithTopics.of(discover(service, search))
