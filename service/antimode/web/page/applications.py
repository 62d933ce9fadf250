"""The front page of several applications."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from antimode.errors import UnavailableError
from antimode.monitor.alert import Alert
from antimode.rollouts.status import RolloutSummary
from antimode.runtime.alerts import all_alerts
from antimode.runtime.service import Service
from antimode.schema import moment
from antimode.web.page.deliveries import hook_troubles

_RECENT_SECONDS = 86400
_ORDER = "stop", "revert", "wait", "promote"


@dataclass
class Card:
    name: str
    troubles: list[str]
    rollouts: list[RolloutSummary] = field(default_factory=list)
    """Those that run, and those that ended in the last day."""
    alerts: list[Alert] = field(default_factory=list)

    def count(self, verdict: str) -> int:
        return sum(rollout.verdict == verdict for rollout in self.rollouts)

    @property
    def severity(self) -> tuple[int, ...]:
        """What waits for a person comes before what the guard has dealt with."""
        acted_on = [str(rollout.verdict) for rollout in self.rollouts if not rollout.observe_only]
        stopped, reverted, running = map(acted_on.count, _ORDER[:3])
        return stopped, len(self.alerts), len(self.troubles), reverted, running


def cards_of(services: Mapping[str, Service]) -> list[Card]:
    """Worst first."""
    cards = [_card(services[name]) for name in sorted(services)]
    return sorted(cards, key=lambda card: card.severity, reverse=True)


def _card(service: Service) -> Card:
    card = Card(
        service.config.name, [f"Trouble in {trouble}" for trouble in service.health.troubles()]
    )
    if service.config_error:
        card.troubles.append(f"The new configuration was refused: {service.config_error}")
    try:
        card.alerts = [alert for alert in all_alerts(service) if alert.state == "firing"]
        card.troubles += hook_troubles(service.outbox.deliveries(), moment(service.store.now()))
        since = service.store.now() - _RECENT_SECONDS
        recent = {
            rollout.id
            for rollout in service.rollouts.attempts()
            if not rollout.final or rollout.last_changed > since
        }
        rollouts = [rollout for rollout in service.rollouts.summaries() if rollout.id in recent]
        card.rollouts = sorted(rollouts, key=lambda r: _ORDER.index(r.verdict or "wait"))
    except UnavailableError as error:
        card.troubles.append(str(error))
    return card
