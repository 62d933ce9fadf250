"""What a person should do about an attempt, and what each of its buttons will bring about."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from antimode.guard.cause import FINAL, Kind
from antimode.guard.health.absence import NOT_MIRRORED
from antimode.guard.report.wording import listed
from antimode.guard.rollout import Override
from antimode.web.page.deliveries import Told
from antimode.web.page.standing import Standing, name_of

_OBSERVED = "This rollout only observes, so nothing acts on the verdict."


class Advice(NamedTuple):
    headline: str
    detail: str


class Offer(NamedTuple):
    action: Override | Literal["restart"]
    consequence: str


def advice_for(standing: Standing, heard: Told) -> Advice:
    """`heard` is what has become of the last announcement."""
    rollout = standing.rollout
    if standing.latest != rollout.attempt:
        return Advice("Nothing here", f"Attempt {standing.latest} has taken its place.")
    if rollout.abandoned:
        return Advice("Nothing", "The controller has already ended this deploy.")
    if rollout.final:
        return _after_the_end(standing, heard)
    if rollout.verdict == "stop":
        return _while_stopped(standing, heard)
    return _while_running(standing, heard)


def _after_the_end(standing: Standing, heard: Told) -> Advice:
    rollout, live = standing.rollout, standing.live
    baseline, canary = rollout.spec.arms
    if rollout.trail[-1].action == "forget":
        return Advice("Nothing", "The application's default answers now.")
    if rollout.spec.observe_only:
        return Advice("Decide for yourself", _OBSERVED)
    if rollout.verdict == "promote":
        return Advice(f"Move to {canary}", _who_acts(standing, heard, "the traffic has moved"))
    # A forced baseline, or one that has since been rolled back, is not what users return to.
    served = live.variant if live else "the application's default" if rollout.forced else baseline
    if standing.was_unseen and served == baseline:
        return Advice(f"Fix {canary}", f"No user saw it: {baseline} gave every answer.")
    return Advice(f"Go back to {served}", _who_acts(standing, heard, "the traffic has moved"))


def _while_stopped(standing: Standing, heard: Told) -> Advice:
    rollout = standing.rollout
    if rollout.withdrawn and rollout.control:
        detail = f"When {rollout.control.controller} next asks, it is told to revert."
        return Advice("Retry the deploy once it is reverted", detail)
    if rollout.withdrawn and not rollout.spec.observe_only:
        detail = (
            "It came back from a backup, so its flag serves the baseline and hooks were sent a "
            "revert. If a hook undid the deploy, restart and then deploy it again."
        )
        return Advice("Restart or revert", detail)
    if rollout.needs_new_attempt:
        return Advice("Restart or revert", "No further evidence can promote this attempt.")
    if rollout.interruption:
        return Advice("Wait", "The stop lifts by itself once the guard has caught up.")
    if rollout.spec.observe_only:
        return Advice("Resume or revert", _OBSERVED)
    held = _who_acts(standing, heard, "the weight is held")
    if standing.has_failed:
        return Advice("Revert or promote", f"It has failed, and never reverts by itself. {held}")
    return Advice("Resume or revert", held)


def _while_running(standing: Standing, heard: Told) -> Advice:
    rollout, canary = standing.rollout, standing.rollout.spec.canary
    if standing.has_failed:
        return Advice(
            "Revert or promote", "It has failed, so the guard will neither promote nor revert it."
        )
    if rollout.is_halted_for(*FINAL):
        return Advice("Restart or revert", "No further evidence can promote this attempt.")
    if heard.missed:
        return Advice("Check the hooks", f"The {standing.announced} was announced.")
    if standing.awaits_canary:
        return _before_the_first_event(standing)
    if rollout.spec.observe_only:
        return Advice("Keep traffic flowing", _OBSERVED)
    if not rollout.spec.auto_revert:
        detail = f"The guard may promote {canary}. On harm it only stops, and you decide."
        return Advice("Keep traffic flowing", detail)
    return Advice("Keep traffic flowing", "The guard decides by itself.")


def _before_the_first_event(standing: Standing) -> Advice:
    rollout, canary = standing.rollout, standing.rollout.spec.canary
    waiting = f"The guard is waiting for the first event of {canary}."
    if not (rollout.weight or rollout.mirroring or rollout.audiences or rollout.control):
        detail = "With no steps and no weight, only a router of your own can serve it."
        return Advice(f"Send {canary} traffic", f"{waiting} {detail}")
    if rollout.mirroring:
        waiting += f" {NOT_MIRRORED}."
    return Advice(f"Check that {canary} is deployed", waiting)


def _who_acts(standing: Standing, heard: Told, outcome: str) -> str:
    if control := standing.rollout.control:
        return f"{control.controller} acts on it. Check that {outcome}."
    if standing.flag_is_read:
        return "Your application reads this rollout's flag, and follows by itself."
    if heard.missed:
        return ""
    if heard.sending or heard.delivered:
        return f"Check that {outcome}."
    return "No hook delivery is on record. Unless your application reads the flag, act by hand."


def offers_for(standing: Standing) -> Iterator[Offer]:
    """Only what the service would accept."""
    rollout, spec = standing.rollout, standing.rollout.spec
    if rollout.final:
        return
    if rollout.is_halted_for(*FINAL):
        weight = "the weight that it had before" if rollout.withdrawn else "this weight"
        yield Offer("restart", f"A new attempt takes over at {weight}, with no evidence yet.")
    if rollout.verdict == "stop" and not rollout.is_halted_for(Kind.RUBRIC):
        yield Offer("resume", _after_a_resume(standing))
    if rollout.verdict == "wait" or rollout.interruption:
        yield Offer("stop", "Its weight is held until someone resumes or reverts.")
    if spec.observe_only:
        yield Offer("revert", f"It ends. {_OBSERVED}")
        yield Offer("promote", f"It ends. {_OBSERVED}")
        return
    yield Offer("revert", f"It ends for good, and {spec.canary} loses its traffic.")
    yield Offer("promote", f"{_promotion(standing)}, whatever the checks say.")


def _after_a_resume(standing: Standing) -> str:
    rollout, step = standing.rollout, standing.rollout.next_step
    if rollout.withdrawn:
        return "It gets its traffic back, but the guard will never promote it."
    if standing.has_failed:
        return "It has failed, so it keeps its traffic until a person reverts or promotes it."
    if rollout.needs_new_attempt:
        return "It keeps its traffic and can still be halted, but the guard will never promote it."
    if rollout.spec.observe_only:
        follows = "the verdict moves on, and nothing acts on it"
    elif rollout.control:
        follows = f"{rollout.control.controller} may raise the weight or promote"
    else:
        follows = f"{rollout.spec.canary} goes to {name_of(step)}" if step else _promotion(standing)
    accepts = "The present grounds for the stop are accepted. " * bool(rollout.causes)
    if standing.has_passed:
        return f"{accepts}The evidence already passes this step, so at once: {follows}."
    return f"{accepts}The evidence does not pass this step yet. As soon as it does: {follows}."


def _promotion(standing: Standing) -> str:
    spec = standing.rollout.spec
    also = f" (also that of {listed(spec.excepted)})" if spec.excepted else ""
    return f"{spec.canary} is promoted and gets all traffic{also}"
