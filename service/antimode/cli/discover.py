"""The command that looks for the slice behind a low mode."""

from typing import Annotated
from urllib.parse import quote

import typer

from antimode.cli.client import DEFAULT_URL, Application, ServiceUrl, call
from antimode.cli.common import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigPath,
    Format,
    config_of,
    errors,
    printable,
    reading,
)
from antimode.cli.display import say, show_table
from antimode.errors import InputError
from antimode.monitor.discovery.findings import Discovery, WithTopics
from antimode.offline import discover as on_files
from antimode.topics.topic import save_topic

app = typer.Typer()


@app.command()
def discover(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE]...", help="Events. Default: a service's recent ones."),
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="What fails. Default: the only criterion.")
    ] = None,
    variant: Annotated[str | None, typer.Option(help="Only this variant's events.")] = None,
    window: Annotated[str | None, typer.Option(help="On a service, how far back to look.")] = None,
    alert: Annotated[str | None, typer.Option(help="The topics that this alert found.")] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(help="A feature to leave out; input for the text. Repeatable."),
    ] = None,
    save: Annotated[
        bool, typer.Option("--save", help="Write each topic to topics/, beside the configuration.")
    ] = False,
    config: ConfigPath = DEFAULT_CONFIG,
    format: Format = None,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
) -> None:
    """Find the slice behind a low mode, and print it as configuration."""
    if alert and (paths or metric or variant or window or ignore):
        raise InputError("--alert shows what that alert found, and takes nothing else to search")
    if alert:
        found = call(url, f"/v1/alerts/{quote(alert, safe='')}/topics", WithTopics)
    elif not paths:
        search = {"metric": metric, "variant": variant, "window": window, "ignore": ignore}
        found = call(url, "/v1/discover/topics", WithTopics, None, **search)
    elif window:
        raise InputError("--window is for a running service; a file is searched whole")
    else:
        with reading(paths, format) as events:
            settings = config_of(events, config)
            found = WithTopics.of(
                on_files.discover(events, settings, metric, variant=variant, ignore=ignore or ())
            )
    result = found.discovery
    if as_json:
        print(result.model_dump_json())
    else:
        show_discovery(result)
    if save:
        for name, topic in found.topics.items():
            errors.print(printable(f"Saved {save_topic(name, topic, config.parent)}."))
    elif found.topics and not as_json:
        errors.print("A topic also needs its file: run this again with --save.")


def show_discovery(result: Discovery) -> None:
    say(result.summary, "bold")
    if not result.slices:
        return
    say(f"Confirmed on the {result.held_out:,} of {result.n:,} events that the search never saw:\n")
    show_table(
        ["rule", "n", "mean", "rest", "low", "rest low", "explains", "p"],
        (
            [
                found.rule + " (symptom)" * found.symptom,
                f"{found.n:,}",
                *[f"{mean:.3g}" for mean in (found.mean, found.rest_mean)],
                *[f"{s:.0%}" for s in (found.low_share, found.rest_low_share, found.explains)],
                f"{found.p_value:.1g}" if found.p_value else "<1e-300",
            ]
            for found in result.slices
        ),
    )
    for found in result.slices:
        if found.phrases:
            say(f"\n{found.rule} often says: {', '.join(found.phrases)}.")
            if found.examples:
                say(f"Examples: {', '.join(found.examples[:5])}", "dim")
    advice = " To watch this from now on, configure:\n" if result.configuration else ""
    say(f"\nUnexplained: {result.unexplained:.0%}.{advice}")
    if result.configuration:
        say(result.configuration)
