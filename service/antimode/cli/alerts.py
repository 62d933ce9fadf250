"""Commands for the alerts of a running service."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from antimode.alerts.job import AlertList, ReferenceList
from antimode.cli.client import DEFAULT_URL, Application, By, ServiceUrl, call, login
from antimode.cli.common import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigPath,
    Format,
    UnusedConfig,
    config_of,
    reading,
)
from antimode.cli.discover import show_discovery
from antimode.cli.display import draw, say, show_table
from antimode.errors import InputError
from antimode.events.times import read_time
from antimode.monitor.alert import Alert
from antimode.offline.reference import offline_run
from antimode.schema import moment, parse_duration

app = typer.Typer(help="Read and accept alerts, and pin their references.", no_args_is_help=True)
AlertId = Annotated[str, typer.Argument(metavar="ID", help="From `antimode alerts list`.")]
Variant = Annotated[str, typer.Argument(help="The live variant.")]


def _path(alert_id: str) -> str:
    return f"/v1/alerts/{quote(alert_id, safe='')}"


def show_alerts(alerts: Sequence[Alert]) -> None:
    for alert in alerts:
        say(f"{alert.time:%Y-%m-%d %H:%M:%S}  {alert.id}  {alert.status}  {alert.title}", "bold")
        say(f"  {alert.explanation}")
        if alert.resolved_at:
            say(f"  Ended {alert.resolved_at:%Y-%m-%d %H:%M:%S}. {alert.resolution}", "dim")
        elif alert.advice:
            say(f"  {alert.advice}")
    if not alerts:
        say("No alerts.")


@app.command("list")
def list_alerts(
    firing: Annotated[bool, typer.Option("--firing", help="Leave out resolved alerts.")] = False,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """List alerts: those that fire, then the resolved ones."""
    listing = call(url, "/v1/alerts", AlertList, state="firing" if firing else None)
    if as_json:
        print(listing.model_dump_json())
    else:
        show_alerts(listing.alerts)


@app.command()
def show(
    alert_id: AlertId,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """Show one alert with its histograms, its examples and what discovery found."""
    alert = call(url, _path(alert_id), Alert)
    if as_json:
        print(alert.model_dump_json())
        return
    show_alerts([alert])
    if alert.reference and alert.now:
        sides = {f"reference ({alert.reference_source})": alert.reference, "now": alert.now}
        say("")
        show_table(
            [alert.measured_in or "", "n", "bad", "histogram"],
            (
                [name, f"{s.n:,}", f"{s.bad_share:.1%}", draw(s.histogram)]
                for name, s in sides.items()
            ),
        )
    for label, names in (("Also in", alert.also_in), ("Examples", alert.examples)):
        if names:
            say(f"\n{label}: {', '.join(names)}")
    if alert.discovery:
        say("")
        show_discovery(alert.discovery)


@app.command()
def accept(
    alert_id: AlertId,
    reason: Annotated[str, typer.Option(help="Why the new level is fine.")],
    by: By = None,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    _: UnusedConfig = None,
) -> None:
    """Resolve one alert, and make the level behind it the reference."""
    body = {"reason": reason, "by": by or login()}
    show_alerts([call(url, f"{_path(alert_id)}/accept", Alert, body)])


@app.command()
def pin(
    variant: Variant,
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE]...", help="An offline run.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(help="The period's start: a time, or an age such as 7d.")
    ] = None,
    end: Annotated[str | None, typer.Option(help="The period's end. Default: now.")] = None,
    of: Annotated[str | None, typer.Option(help="Take the events of this other variant.")] = None,
    config: ConfigPath = DEFAULT_CONFIG,
    format: Format = None,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
) -> None:
    """Judge a variant against an offline run or a past period, until it is unpinned."""
    if bool(paths) == bool(start) or (paths and end):
        raise InputError("give either the files of an offline run, or a period with --start")
    body: dict[str, Any] = {"variant": variant}
    if paths:
        name = ", ".join(Path(path).name for path in paths)[:200]
        with reading(paths, format) as events:
            body["run"] = offline_run(
                events, config_of(events, config), name, variant, of
            ).model_dump()
    else:
        body |= {"of": of, "start": _time(start, "--start"), "end": _time(end, "--end")}
    _show_references(call(url, "/v1/references/pin", ReferenceList, body))


@app.command()
def unpin(
    variant: Variant,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    _: UnusedConfig = None,
) -> None:
    """Let a variant's reference trail again."""
    _show_references(call(url, "/v1/references/unpin", ReferenceList, {"variant": variant}))


@app.command()
def references(
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """List the references that do not trail at present."""
    listing = call(url, "/v1/references", ReferenceList)
    if as_json:
        print(listing.model_dump_json())
    else:
        _show_references(listing)


def _time(text: str | None, option: str) -> str | None:
    if text is None:
        return None
    with suppress(ValueError, OverflowError):
        if isinstance(ago := parse_duration(text), int | float):
            return moment(time.time() - ago).isoformat()
    with suppress(ValueError):
        if (seconds := read_time(text)) is not None:
            return moment(seconds).isoformat()
    raise InputError(
        f"{option}: expected a time such as 2026-05-04T09:00:00Z, or a span such as 7d"
    )


def _show_references(listing: ReferenceList) -> None:
    if not listing.references:
        say("Every reference trails.")
        return
    show_table(
        ["variant", "metric", "state", "n", "source"],
        (
            [r.variant, r.metric, "pinned" if r.pinned else "held", f"{r.n:,}", r.source]
            for r in listing.references
        ),
    )
