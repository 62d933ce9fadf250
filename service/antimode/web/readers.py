"""Alerts and rollouts come with users' values withheld. This puts them back for a reviewer."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from antimode.monitor.alert import Alert
from antimode.rollouts.status import RolloutSummary
from antimode.rollouts.withheld import Told
from antimode.runtime.alerts import all_alerts
from antimode.web.addressing import address_of
from antimode.web.dependencies import reads_text


@dataclass
class Reader:
    request: Request

    def alerts(self) -> list[Alert]:
        return all_alerts(address_of(self.request).service, reads_text(self.request))

    def alert(self, alert_id: str) -> Alert:
        return address_of(self.request).service.alerts.get(alert_id, reads_text(self.request))

    def rollout(self, told: Told) -> Told:
        rollouts = address_of(self.request).service.rollouts
        return rollouts.revealed(told) if reads_text(self.request) else told

    def rollouts(self) -> list[RolloutSummary]:
        return [*map(self.rollout, address_of(self.request).service.rollouts.summaries())]


async def _reader(request: Request) -> Reader:
    return Reader(request)


TheReader = Annotated[Reader, Depends(_reader)]
