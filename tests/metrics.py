"""What /metrics would serve for one application, without a server."""

from antimode.web.metrics import Scrapes


def registry_of(service):
    only = {service.config.name: service}
    return Scrapes().registry(only, only)
