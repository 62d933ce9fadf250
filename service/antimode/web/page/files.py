"""The same views as one file that needs no server and no network."""

from collections.abc import Sequence

from antimode.config import Config
from antimode.guard.decision import Decision, Transition
from antimode.monitor.alert import Alert
from antimode.monitor.profile import Profile
from antimode.web.page.decision import DecisionView
from antimode.web.page.distributions import file_panels
from antimode.web.page.render import render


def profile_html(profile: Profile, config: Config) -> str:
    panels = file_panels(profile.rows, config)
    return render("profile_file", name=config.name, rubric=profile.rubric, by_metric=panels)


def decision_html(
    decision: Decision,
    config: Config,
    trail: Sequence[Transition] = (),
    alerts: Sequence[Alert] = (),
) -> str:
    view = DecisionView(decision, trail)
    return render("decision_file", name=config.name, view=view, links=config.links, alerts=alerts)
