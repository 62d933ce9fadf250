"""The command that checks a judge against reference labels."""

from itertools import groupby
from typing import Annotated

import typer

from antimode.cli.common import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigPath,
    Files,
    Format,
    config_of,
    reading,
)
from antimode.cli.display import say, show_table
from antimode.offline.calibrate import calibrate
from antimode.rubric.calibration import Calibration, Figure

app = typer.Typer()
_MOST_DISAGREEMENTS = 10


@app.command("calibrate")
def calibrate_files(
    paths: Files,
    labels: Annotated[str, typer.Option(help="The column or path of the reference labels.")],
    metric: Annotated[
        str | None, typer.Option(help="The criterion. Default: the only judge or criterion.")
    ] = None,
    passing: Annotated[
        list[str] | None,
        typer.Option("--pass", help="A label that passes; all others then fail. Repeatable."),
    ] = None,
    pass_at: Annotated[
        float | None,
        typer.Option(help="The worst score that passes. Default: gate_at, or mid-range."),
    ] = None,
    probes: Annotated[int, typer.Option(min=0, help="Events to probe, at four calls each.")] = 50,
    config: ConfigPath = DEFAULT_CONFIG,
    format: Format = None,
    as_json: AsJson = False,
) -> None:
    """Check a judge against reference labels, and correct its pass rate for its errors."""
    with reading(paths, format) as events:
        result = calibrate(
            events,
            config_of(events, config),
            metric,
            labels=labels,
            passing=passing or (),
            pass_at=pass_at,
            probes=probes,
        )
    if as_json:
        print(result.model_dump_json())
    else:
        _show(result)


def _figure(figure: Figure | None, form: str = ".1%") -> str:
    if figure is None:
        return "-"
    return f"{figure.value:{form}} ({figure.interval[0]:{form}} to {figure.interval[1]:{form}})"


def _show(result: Calibration) -> None:
    by = f", judged by {result.model}," if result.model else ""
    say(f"{result.metric}{by} against the reference, with 95% intervals", "bold")
    show_table(
        ["slice", "labelled", "unscored", "agreed", "agreement", "kappa"],
        [
            [
                row.slice,
                *[f"{count:,}" for count in (row.labelled, row.unscored, row.agreed)],
                _figure(row.agreement),
                _figure(row.kappa, ".2f"),
            ]
            for row in result.rows
        ],
    )
    say("\nConfusion", "bold")
    show_table(
        ["reference", *[f"judge: {name}" for name in result.classes]],
        [
            [name, *[f"{count:,}" for count in counts]]
            for name, counts in zip(result.classes, result.rows[0].confusion, strict=True)
        ],
    )
    say(f"\nPass rate, where {result.pass_at:g} or better passes", "bold")
    show_table(
        ["slice", "events", "judge alone", "labels alone", "corrected"],
        [
            [
                row.slice,
                f"{row.events:,}",
                "-" if row.judge_pass_rate is None else f"{row.judge_pass_rate:.1%}",
                _figure(row.labelled_pass_rate),
                _figure(row.corrected_pass_rate),
            ]
            for row in result.rows
        ],
    )
    for why, rows in groupby(result.rows, lambda row: row.not_corrected):
        if why:
            say(f"No rate for {', '.join(row.slice for row in rows)}. {why}", "yellow")
    if best := result.best_threshold:
        say(f"\nThe best pass mark is {best.pass_at:.3g}, which agrees on {best.agreement:.1%}.")
    if result.probes:
        say("\nProbes that should change nothing", "bold")
        show_table(
            ["probe", "scored", "unscored", "verdict changed", "better", "worse", "p"],
            [
                [
                    *map(str, (probe.name, probe.n, probe.unscored)),
                    _figure(probe.changed),
                    *map(str, (probe.better, probe.worse)),
                    f"{probe.p_value:.2g}",
                ]
                for probe in result.probes
            ],
        )
    if listed := result.disagreements[:_MOST_DISAGREEMENTS]:
        total = len(result.disagreements)
        say(f"\nDisagreements: {len(listed)} of {total:,}, all of which --json lists", "bold")
        show_table(
            ["place", "id", "reference", "judge", "reason"],
            [[d.place, d.id or "-", f"{d.reference:g}", f"{d.judge:g}", d.reason] for d in listed],
        )
