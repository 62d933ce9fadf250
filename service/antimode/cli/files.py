"""Commands that work on files. What is slow to load, such as the page, is imported where used."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from antimode.cli.common import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigPath,
    Deadline,
    Files,
    Format,
    Mirror,
    Notes,
    ReportPath,
    Steps,
    Weight,
    config_of,
    errors,
    reading,
    share_option,
    steps_in,
    variant_notes,
)
from antimode.cli.display import present, say, show_profile, show_table
from antimode.errors import InputError
from antimode.guard.decision import EXIT_CODES, Decision
from antimode.offline import files
from antimode.offline.harness import arms_of, arms_of_files
from antimode.offline.regression import ledger
from antimode.offline.regression.gate import CAVEAT, RegressionCheck, check_regressions

app = typer.Typer()
HtmlPath = Annotated[
    Path | None, typer.Option("--html", help="Also write the views here, as one HTML file.")
]


@app.command()
def score(paths: Files, config: ConfigPath = DEFAULT_CONFIG, format: Format = None) -> None:
    """Print each event's scores and their reasons, one JSON line an event."""
    with reading(paths, format, bar=not sys.stdout.isatty()) as events:
        for scored in files.score(events, config_of(events, config)):
            print(scored.model_dump_json())


@app.command()
def profile(
    paths: Files,
    config: ConfigPath = DEFAULT_CONFIG,
    format: Format = None,
    fail_on: Annotated[
        Literal["bimodal"] | None,
        typer.Option(help="Exit 1 if a criterion has this shape in any variant or slice."),
    ] = None,
    html: HtmlPath = None,
    as_json: AsJson = False,
) -> None:
    """Show distributions by variant, slice and metric."""
    with reading(paths, format) as events:
        loaded = config_of(events, config)
        result = files.profile(events, loaded)
    if html:
        from antimode.web.page.files import profile_html

        html.write_text(profile_html(result, loaded), encoding="utf-8")
    if as_json:
        print(result.model_dump_json())
    else:
        show_profile(result)
    _mention_resends(result.resends)
    if fail_on and result.split_scores():
        raise typer.Exit(1)


@app.command()
def compare(
    paths: Files,
    baseline: Annotated[
        str | None, typer.Option(help="The variant in production. Of two files, the first.")
    ] = None,
    canary: Annotated[str | None, typer.Option(help="The variant that would replace it.")] = None,
    config: ConfigPath = DEFAULT_CONFIG,
    format: Format = None,
    record: Notes = None,
    report_path: ReportPath = None,
    html: HtmlPath = None,
    min_pass: Annotated[
        float | None, share_option("For past failures: only check that this share now passes.")
    ] = None,
    ledger_path: Annotated[
        Path | None,
        typer.Option("--ledger", help="Where to note the canary. Default: beside the set."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Decide on an offline set. Exits 0 on promote, 1 on stop or revert, 3 on wait."""
    if min_pass is not None and (html or record or ledger_path):
        raise InputError("--min-pass takes none of --html, --record and --ledger")
    with reading(paths, format) as events:
        if events.runs and events.runs.variants:
            baseline, canary = arms_of(events.runs, baseline, canary)
        if min_pass is not None:
            if canary is None and len(paths) > 1:
                baseline, canary = arms_of_files(paths, baseline, canary)
            check = check_regressions(
                events,
                config_of(events, config),
                min_pass=min_pass,
                baseline=baseline,
                canary=canary,
            )
            _present_check(check, as_json, report_path)
            raise typer.Exit(int(check.verdict == "fail"))
        baseline, canary = arms_of_files(paths, baseline, canary)
        loaded, notes = config_of(events, config), variant_notes(record, baseline, canary)
        decision = files.compare(events, loaded, baseline=baseline, canary=canary, variants=notes)
    _enter(ledger_path or ledger.ledger_beside(paths, canary), decision)
    if html:
        from antimode.web.page.files import decision_html

        html.write_text(decision_html(decision, loaded), encoding="utf-8")
    present(decision, as_json, report_path)
    raise typer.Exit(EXIT_CODES[decision.verdict])


@app.command("replay")
def replay_files(
    paths: Files,
    baseline: Annotated[str | None, typer.Option(help="With --canary, guard a rollout.")] = None,
    canary: Annotated[str | None, typer.Option(help="The variant on trial.")] = None,
    config: ConfigPath = DEFAULT_CONFIG,
    format: Format = None,
    weight: Weight = None,
    mirror: Mirror = None,
    steps: Steps = None,
    deadline: Deadline = None,
    record: Notes = None,
    report_path: ReportPath = None,
    html: HtmlPath = None,
    as_json: AsJson = False,
) -> None:
    """Show what the service would have done with these events. Exits as `compare` does."""
    from antimode.cli.alerts import show_alerts
    from antimode.offline.replay import replay

    with reading(paths, format) as events:
        loaded = config_of(events, config)
        result = replay(
            events,
            loaded,
            baseline,
            canary,
            weight=weight,
            mirror=mirror,
            steps=steps_in(steps),
            deadline=deadline,
            variants=variant_notes(record, baseline or "", canary or ""),
        )
    if html:
        from antimode.web.page.files import decision_html

        page = decision_html(result, loaded, result.transitions, result.alerts)
        html.write_text(page, encoding="utf-8")
    present(result, as_json, report_path, result.transitions)
    _mention_resends(result.resends)
    if result.redated:
        errors.print(
            f"{result.redated:,} rows are dated far from all others, "
            "and were filed at the nearer end of the file."
        )
    if not as_json:
        show_alerts(result.alerts)
    raise typer.Exit(EXIT_CODES[result.verdict])


@app.command()
def plan(
    paths: Files,
    steps: Steps = None,
    per_day: Annotated[
        float | None, typer.Option(help="Units a day, such as conversations. Default: the file's.")
    ] = None,
    within: Annotated[
        str | None, typer.Option(help="Find tolerances that can be shown in this time, such as 7d.")
    ] = None,
    drop: Annotated[
        float | None, typer.Option(help="A fall to catch, in the criterion's own units.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="The criterion that falls. Default: the first.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="The variant to resample. Default: the busiest.")
    ] = None,
    canary: Annotated[
        str | None, typer.Option(help="Plan paired traffic from these pairs.")
    ] = None,
    weight: Annotated[float, share_option("Without steps, the canary's share of traffic.")] = 0.1,
    config: ConfigPath = DEFAULT_CONFIG,
    format: Format = None,
    as_json: AsJson = False,
) -> None:
    """Estimate the days and units that it takes to promote an equal canary, or to catch a drop."""
    from antimode.offline import sizing

    with reading(paths, format) as events:
        result = sizing.plan(
            events,
            config_of(events, config),
            drop=drop,
            metric=metric,
            baseline=baseline,
            canary=canary,
            weight=weight,
            steps=steps_in(steps),
            per_day=per_day,
            within=within,
        )
    if as_json:
        print(result.model_dump_json())
    else:
        say(result.summary)


def _enter(ledger_path: Path | None, decision: Decision) -> None:
    try:
        if ledger_path and decision.manifest:
            decision.manifest.canaries_tried = ledger.record(ledger_path, decision)
    except OSError as error:
        errors.print(f"{ledger_path}: {error.strerror}. Keep the ledger elsewhere with --ledger.")


def _present_check(check: RegressionCheck, as_json: bool, report_path: Path | None) -> None:
    if report_path:
        report_path.write_text(check.markdown(), encoding="utf-8")
    if as_json:
        print(check.model_dump_json())
        return
    say(f"{check.verdict.upper()}  {check.reason}", "bold")
    say(CAVEAT, "dim")
    if check.failing:
        show_table(["case", "result", "why"], check.rows())


def _mention_resends(resends: int) -> None:
    if resends:
        errors.print(f"{resends:,} rows repeat an earlier id and variant, and were left out.")
