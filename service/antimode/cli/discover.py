"""The command that looks for the slice behind a low mode."""

from typing import Annotated

import typer

from antimode.cli.client import DEFAULT_URL, ServiceUrl, call
from antimode.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, Format, config_of, reading
from antimode.cli.display import say, show_table
from antimode.errors import InputError
from antimode.monitor.discovery.findings import Discovery
from antimode.offline import discover as on_files

app = typer.Typer()


@app.command()
def discover(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="Without files, a service's recent events."),
    ] = None,
    metric: Annotated[str | None, typer.Option(help="Default: the only criterion.")] = None,
    variant: Annotated[str | None, typer.Option(help="Only this variant's events.")] = None,
    window: Annotated[str | None, typer.Option(help="On a service: how far back.")] = None,
    config: ConfigPath = DEFAULT_CONFIG,
    format: Format = None,
    url: ServiceUrl = DEFAULT_URL,
    as_json: AsJson = False,
) -> None:
    """Find the slice behind a low mode, and print it as configuration."""
    if not paths:
        result = call(url, "/v1/discover", Discovery, metric=metric, variant=variant, window=window)
    elif window:
        raise InputError("--window is for a running service; a file is searched whole")
    else:
        with reading(paths, format) as events:
            result = on_files.discover(events, config_of(events, config), metric, variant=variant)
    if as_json:
        print(result.model_dump_json())
    else:
        show_discovery(result)


def show_discovery(result: Discovery) -> None:
    say(result.summary, "bold")
    if not result.configuration:
        return
    say(f"Confirmed on the {result.held_out:,} of {result.n:,} events that the search never saw:\n")
    show_table(
        ["rule", "n", "mean", "rest", "low", "rest low", "explains", "p"],
        (
            [
                found.rule,
                f"{found.n:,}",
                *[f"{mean:.3g}" for mean in (found.mean, found.rest_mean)],
                *[f"{s:.0%}" for s in (found.low_share, found.rest_low_share, found.explains)],
                f"{found.p_value:.1g}" if found.p_value else "<1e-300",
            ]
            for found in result.slices
        ),
    )
    say(f"\nUnexplained: {result.unexplained:.0%}. To watch this from now on, configure:\n")
    say(result.configuration)
