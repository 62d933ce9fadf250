"""Commands that drive rollouts on a running service.

Scripts call these in loops, so what only one of them needs is imported when it is run.
"""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated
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
from antimode.cli.display import present, say, show_audit, show_table
from antimode.errors import InputError, UnavailableError
from antimode.guard.decision import EXIT_CODES, Decision
from antimode.rollouts.status import Forgotten, RolloutList, RolloutStatus
from antimode.schema import seconds_of

app = typer.Typer(help="Start, watch and override rollouts.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="The rollout's name.")]
_OVERRIDE_HELP = {
    "stop": "Hold the canary's weight until someone resumes.",
    "resume": "Lift a stop, and accept its cause.",
    "revert": "Send all traffic back to the baseline. This is final.",
    "promote": "Send all traffic to the canary, and make it the live variant.",
    "rollback": "Make the variant before the last promotion live again.",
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
    canary: Annotated[str, typer.Option(help="The variant on trial.")],
    baseline: Annotated[
        str | None, typer.Option(help="The variant in production. Default: the live one.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option("--config", help="The canary's payload, in JSON or YAML.")
    ] = None,
    baseline_config: Annotated[
        Path | None, typer.Option(help="The baseline's payload. Default: the live one.")
    ] = None,
    weight: Weight = None,
    mirror: Mirror = None,
    steps: Steps = None,
    excepted: Annotated[
        list[str] | None,
        typer.Option(
            "--except",
            metavar="ATTRIBUTE=VALUE",
            help="Who stays on the baseline until the promotion. Repeatable.",
        ),
    ] = None,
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
    force: Annotated[
        bool,
        typer.Option("--force", help="Start despite another live variant, or an unsent revert."),
    ] = False,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: Annotated[Path | None, typer.Option("-c", hidden=True)] = None,
) -> None:
    """Start guarding a canary. A name that was used before gets a new attempt."""
    from antimode.rollouts.payloads import read_payload

    body = {
        "name": name,
        "baseline": baseline,
        "canary": canary,
        "weight": weight,
        "mirror": mirror,
        "steps": steps_in(steps),
        "except": excepted,
        "config": {
            arm: read_payload(path)
            for arm, path in (("baseline", baseline_config), ("canary", config))
            if path
        },
        "force": force,
        "tolerances": dict(map(_tolerance, tolerance or ())),
        "deadline": deadline,
        "observe_only": observe_only,
        "auto_revert": auto_revert,
        "variants": variant_notes(record, baseline or "", canary),
        "offline": offline and _offline_result(offline),
    }
    _tell(started := call(url, "/v1/rollouts", RolloutStatus, body), as_json)
    # As it was read, since YAML cuts a line at a # and takes 1.10 for a number.
    for arm, payload in started.manifest.config.items() if started.manifest and not as_json else ():
        say(f"The {arm}'s payload: {json.dumps(payload, ensure_ascii=False)}")


@app.command()
def restart(
    name: Name,
    reason: Annotated[str | None, typer.Option(help="Why, for the audit trail.")] = None,
    by: By = None,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """Start a new attempt in place of a stopped or unpromotable one, at the same weight."""
    body = {"reason": reason, "by": by or login()}
    _tell(call(url, f"{_path(name)}/restart", RolloutStatus, body), as_json)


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
    """List each name's live variant and latest attempt."""
    listing = call(url, "/v1/rollouts", RolloutList)
    if as_json:
        print(listing.model_dump_json())
        return
    live = {name: found.variant for name, found in listing.live.items()}
    rows = [
        [
            r.name,
            live.pop(r.name, ""),
            str(r.attempt),
            f"{r.label}{' (observe only)' * r.observe_only}",
            *map(str, (r.baseline, r.canary)),
            f"{r.canary_units:,}",
            f"{r.started:%Y-%m-%d %H:%M}",
        ]
        for r in listing.rollouts
    ]
    show_table(
        ["name", "live", "attempt", "verdict", "baseline", "canary", "units", "started (UTC)"],
        rows + [[name, variant, *[""] * 6] for name, variant in live.items()],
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
    if found.live and not as_json:
        back = f" A rollback would go back to {found.live.rollback_to}."
        say(f"The live variant is {found.live.variant}.{back * bool(found.live.rollback_to)}")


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
    from antimode.guard.audit import Audit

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
    while (found.verdict == "wait" or found.interrupted) and time.monotonic() < give_up:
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
    raise typer.Exit(
        EXIT_CODES["wait" if found.observe_only or found.interrupted else found.verdict]
    )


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


@app.command()
def forget(
    name: Name,
    reason: Annotated[str | None, typer.Option(help="Why, for the audit trail.")] = None,
    by: By = None,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """Drop the live variant, and hand the choice back to the application's default."""
    done = call(url, f"{_path(name)}/forget", Forgotten, {"reason": reason, "by": by or login()})
    if as_json:
        print(done.model_dump_json())
    else:
        say(f"{name} has no live variant now. The application's default answers.")


def _add_override(action: str) -> None:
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


for _action in _OVERRIDE_HELP:
    _add_override(_action)
