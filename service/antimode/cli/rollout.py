"""Commands that drive rollouts on a running service."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, get_args
from urllib.parse import quote

import typer
from pydantic import ValidationError

from antimode.cli.client import DEFAULT_URL, Application, By, ServiceUrl, call, login
from antimode.cli.common import (
    AsJson,
    Deadline,
    Mirror,
    Notes,
    ReportPath,
    Steps,
    UnusedConfig,
    Weight,
    errors,
    printable,
    share,
    steps_in,
    variant_notes,
)
from antimode.cli.display import say, show_audit, show_table
from antimode.cli.files import present
from antimode.errors import InputError, UnavailableError
from antimode.guard.audit import Audit
from antimode.guard.decision import EXIT_CODES, Decision
from antimode.guard.rollout import Override
from antimode.schema import seconds_of
from antimode.state.rollout_status import RolloutList, RolloutStatus

app = typer.Typer(help="Start, watch and override rollouts.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="The rollout's name.")]
_OVERRIDE_HELP: dict[Override, str] = {
    "stop": "Hold the canary's weight until someone resumes.",
    "resume": "Lift a stop. Only a failed check or a new cause will halt it again.",
    "revert": "Send all traffic back to the baseline. This is final.",
    "promote": "Send all traffic to the canary. This is final.",
}
_POLL_SECONDS = 1.0
_OUTAGE_SECONDS = 300
_REPEAT_SECONDS = 30


def _path(name: str) -> str:
    return f"/v1/rollouts/{quote(name, safe='')}"


def _tell(status: RolloutStatus, as_json: bool) -> None:
    if as_json:
        print(status.model_dump_json())
    else:
        say(f"{status.name}, attempt {status.attempt}: {status.transitions[-1].reason}")


@app.command()
def start(
    name: Name,
    baseline: Annotated[str, typer.Option(help="The variant in production.")],
    canary: Annotated[str, typer.Option(help="The variant on trial.")],
    weight: Weight = None,
    mirror: Mirror = None,
    steps: Steps = None,
    tolerance: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE|off", help="A tolerance for this rollout. Repeatable."),
    ] = None,
    deadline: Deadline = None,
    observe_only: Annotated[
        bool, typer.Option("--observe-only", help="Reach verdicts, but have nothing act on them.")
    ] = False,
    auto_revert: Annotated[
        bool, typer.Option(help="Without it, whatever would revert stops, and a person decides.")
    ] = True,
    offline: Annotated[
        Path | None, typer.Option(help="The output of `compare --json`, to show beside it.")
    ] = None,
    record: Notes = None,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """Start guarding a canary. A name that was used before gets a new attempt."""
    body = {
        "name": name,
        "baseline": baseline,
        "canary": canary,
        "weight": weight,
        "mirror": mirror,
        "steps": steps_in(steps),
        "tolerances": dict(map(_tolerance, tolerance or ())),
        "deadline": deadline,
        "observe_only": observe_only,
        "auto_revert": auto_revert,
        "variants": variant_notes(record, baseline, canary),
        "offline": offline and _offline_result(offline),
    }
    _tell(call(url, "/v1/rollouts", RolloutStatus, body), as_json)


@app.command()
def restart(
    name: Name,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """Start a new attempt in place of a stopped one, from the weight that it has."""
    _tell(call(url, f"{_path(name)}/restart", RolloutStatus, {}), as_json)


def _tolerance(given: str) -> tuple[str, object]:
    name, equals, value = (part.strip() for part in given.partition("="))
    if not equals:
        raise InputError(f"--tolerance {given}: write NAME=VALUE, such as cost=30% or cost=off")
    with suppress(ValueError):
        return name, float(value)
    return name, value.lower()


def _offline_result(path: Path) -> object:
    try:
        return Decision.model_validate_json(path.read_bytes()).model_dump(mode="json")
    except ValidationError:
        raise InputError(f"{path}: this is not the output of `antimode compare --json`") from None


@app.command("list")
def list_rollouts(
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """List each rollout's latest attempt."""
    listing = call(url, "/v1/rollouts", RolloutList)
    if as_json:
        print(listing.model_dump_json())
        return
    show_table(
        ["name", "attempt", "verdict", "baseline", "canary", "canary units", "started (UTC)"],
        (
            [
                r.name,
                str(r.attempt),
                f"{r.verdict}{' (observe only)' * r.observe_only}",
                *map(str, (r.baseline, r.canary)),
                f"{r.canary_units:,}",
                f"{r.started:%Y-%m-%d %H:%M}",
            ]
            for r in listing.rollouts
        ),
    )


@app.command()
def status(
    name: Name,
    attempt: Annotated[int | None, typer.Option(help="Which attempt. Default: the latest.")] = None,
    report_path: ReportPath = None,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """Show the verdict and the checks behind it."""
    found = call(url, _path(name), RolloutStatus, attempt=attempt)
    present(found, as_json, report_path, found.transitions, found.offline)


@app.command()
def audit(
    name: Name,
    attempt: Annotated[int | None, typer.Option(help="Which attempt. Default: the latest.")] = None,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """Work the verdict out again from its evidence. Exits 1 if it does not follow."""
    found = call(url, f"{_path(name)}/audit", Audit, attempt=attempt)
    if as_json:
        print(found.model_dump_json())
    else:
        show_audit(found)
    ended_by_guard = found.by == "guard" and found.verdict in ("promote", "revert")
    raise typer.Exit(int(ended_by_guard and not found.agrees))


@app.command()
def watch(
    name: Name,
    timeout: Annotated[
        str | None, typer.Option(help="Give up after this long, and exit 3.")
    ] = None,
    report_path: ReportPath = None,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """Wait for the verdict. Exits 0 on promote, and 1 on stop or revert."""
    give_up = time.monotonic() + (seconds_of(timeout, "--timeout") if timeout else float("inf"))
    found = call(url, _path(name), RolloutStatus)
    heard, told = time.monotonic(), -float("inf")
    while found.verdict == "wait" and time.monotonic() < give_up:
        if time.monotonic() - told >= _REPEAT_SECONDS:
            errors.print(printable(found.reason))
            told = time.monotonic()
        time.sleep(_POLL_SECONDS)
        try:
            # By its number, so that a later attempt's verdict is never taken for this one's.
            found = call(url, _path(name), RolloutStatus, attempt=found.attempt)
            heard = time.monotonic()
        except UnavailableError:
            if time.monotonic() - heard > _OUTAGE_SECONDS:
                raise
    present(found, as_json, report_path, found.transitions, found.offline)
    if found.observe_only:
        errors.print("This rollout only observes, so there is nothing to act on.")
    raise typer.Exit(EXIT_CODES["wait" if found.observe_only else found.verdict])


@app.command("weight")
def declare_weight(
    name: Name,
    weight: Annotated[float, typer.Argument(parser=share, help="The new share, such as 25%.")],
    by: By = None,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """Tell the guard that you have changed the canary's share of traffic."""
    body = {"weight": weight, "by": by or login()}
    _tell(call(url, f"{_path(name)}/weight", RolloutStatus, body), as_json)


def _add_override(action: Override) -> None:
    @app.command(action, help=_OVERRIDE_HELP[action])
    def override(
        name: Name,
        reason: Annotated[str, typer.Option(help="Why, for the audit trail.")],
        by: By = None,
        url: ServiceUrl = DEFAULT_URL,
        _app: Application = None,
        as_json: AsJson = False,
        _: UnusedConfig = None,
    ) -> None:
        body = {"reason": reason, "by": by or login()}
        _tell(call(url, f"{_path(name)}/{action}", RolloutStatus, body), as_json)


for _action in get_args(Override):
    _add_override(_action)
