"""Alerts on traffic and the watchdog's alerts on the service, as the one list that users see."""

from antimode.errors import UnavailableError
from antimode.monitor.alert import Alert
from antimode.runtime.service import Service


def all_alerts(service: Service, with_values: bool = False) -> list[Alert]:
    """While the store is away, the alert that says so is the only one that can be given."""
    outage = [alert] if (alert := service.watchdog.outage.alert) else []
    try:
        return outage + service.alerts.all(with_values)
    except UnavailableError:
        if not outage:
            raise
        return outage


def accept_alert(service: Service, alert_id: str, reason: str, by: str) -> Alert:
    alert = service.alerts.get(alert_id)
    if alert.kind not in ("service", "still_serving") or alert.state != "firing":
        return service.alerts.accept(alert_id, reason, by)
    service.watchdog.accept(alert_id, reason, by)
    return service.alerts.get(alert_id)
