"""The commands on a service's kept examples."""

import sys
from enum import StrEnum
from itertools import count
from typing import Annotated

import msgspec
import typer
from xxhash import xxh32_intdigest

from antimode.cli.client import DEFAULT_URL, Application, ServiceUrl, call
from antimode.cli.common import UnusedConfig, errors
from antimode.cli.display import say
from antimode.errors import InputError
from antimode.examples.example import Erased, Example, ExampleList

app = typer.Typer(help="Export or erase a service's kept examples.", no_args_is_help=True)
_A_PAGE = 1000


class Split(StrEnum):
    development = "development"
    decision = "decision"


def split_of(example: Example) -> Split:
    """For good, so that no later export moves a case that has been looked at into a decision."""
    name = example.unit or example.input or example.pair or example.id
    return Split.decision if xxh32_intdigest(name.encode(), seed=1) % 2 else Split.development


@app.command()
def export(
    metric: Annotated[str | None, typer.Option(help="The failures of this metric.")] = None,
    alert: Annotated[str | None, typer.Option(help="The failures behind this alert.")] = None,
    rollout: Annotated[
        str | None, typer.Option(help="The canary's failures in this rollout.")
    ] = None,
    variant: Annotated[str | None, typer.Option(help="Only this variant's failures.")] = None,
    window: Annotated[str | None, typer.Option(help="How far back to look. Default: all.")] = None,
    split: Annotated[
        Split | None, typer.Option(help="Only development or decision cases, by hash.")
    ] = None,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    _: UnusedConfig = None,
) -> None:
    """Print kept failures as events in JSON Lines."""
    if not (metric or alert or rollout) or (alert and (metric or rollout)):
        raise InputError("give one of --metric, --alert and --rollout")
    wanted = {"metric": metric, "alert": alert, "rollout": rollout, "variant": variant}
    seen: set[tuple[str, str]] = set()
    for offset in count(0, _A_PAGE):
        page = call(
            url,
            "/v1/examples",
            ExampleList,
            None,
            offset=offset,
            limit=_A_PAGE,
            window=window,
            **wanted,
        )
        for example in page.examples:
            # New examples push some onto the next page too.
            if (example.id, example.variant) not in seen and split in (None, split_of(example)):
                seen.add((example.id, example.variant))
                sys.stdout.buffer.write(msgspec.json.encode(example.event()) + b"\n")
        if len(page.examples) < _A_PAGE:
            break
    if not seen:
        errors.print("No such failure is kept.")


@app.command()
def erase(
    event_id: Annotated[str | None, typer.Option("--id", help="One request.")] = None,
    unit: Annotated[str | None, typer.Option(help="A unit's requests.")] = None,
    where: Annotated[
        str | None,
        typer.Option(metavar="ATTRIBUTE=VALUE", help="The requests with this attribute's value."),
    ] = None,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    _: UnusedConfig = None,
) -> None:
    """Erase what is kept of some requests: their text, attributes and comments."""
    if not (event_id or unit or where):
        raise InputError("give --id, --unit or --where")
    result = call(url, "/v1/examples/erase", Erased, {"id": event_id, "unit": unit, "where": where})
    say(f"Erased {result.erased:,}.")
