"""The commands on a service's kept examples."""

import sys
from collections.abc import Iterable
from enum import StrEnum
from itertools import count
from typing import Annotated, Any

import msgspec
import typer
from xxhash import xxh32_intdigest

from antimode.cli.client import DEFAULT_URL, Application, ServiceUrl, call
from antimode.cli.common import UnusedConfig, errors
from antimode.cli.display import say
from antimode.errors import InputError
from antimode.examples.example import Erased, Example, ExampleList
from antimode.review.results import LabelledAnswers
from antimode.rubric.calibration import CHANCE, PICKED

app = typer.Typer(help="Export or erase a service's kept examples.", no_args_is_help=True)
_A_PAGE = 1000
_Case = tuple[Example, dict[str, Any]]
"""An example, and the event that is printed for it."""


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
    random: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Not failures, but N at random, whatever their scores."
        ),
    ] = None,
    labelled: Annotated[
        bool, typer.Option("--labelled", help="Not failures, but what people have labelled.")
    ] = False,
    split: Annotated[
        Split | None, typer.Option(help="Only development or decision cases, by hash.")
    ] = None,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    _: UnusedConfig = None,
) -> None:
    """Print kept failures, a random sample or labelled answers, as events in JSON Lines."""
    if random and labelled:
        raise InputError("give --random or --labelled")
    if (random or labelled) and (alert or rollout or (labelled and window)):
        raise InputError("--random and --labelled go with --metric, --variant and --split")
    wanted: dict[str, Any] = {"metric": metric, "variant": variant, "window": window}
    if random:
        examples = call(url, "/v1/examples", ExampleList, random=random, **wanted).examples
        found: Iterable[_Case] = [(example, example.event()) for example in examples]
        if 0 < len(examples) < random:
            errors.print(f"Only {len(examples):,} are kept that make a fair sample.")
    elif labelled:
        found = (case for case in _labelled(url, metric) if variant in (None, case[0].variant))
    elif not (metric or alert or rollout) or (alert and (metric or rollout)):
        raise InputError("give one of --metric, --alert, --rollout, --random and --labelled")
    else:
        found = _failures(url, wanted | {"alert": alert, "rollout": rollout})
    events = [event for example, event in found if split in (None, split_of(example))]
    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(events))
    if not events:
        errors.print(f"No such {'answer' if random or labelled else 'failure'} is kept.")


def _failures(url: str, wanted: dict[str, Any]) -> Iterable[_Case]:
    # New examples push some onto the next page too.
    found: dict[tuple[str, str], _Case] = {}
    for offset in count(0, _A_PAGE):
        page = call(url, "/v1/examples", ExampleList, offset=offset, limit=_A_PAGE, **wanted)
        for example in page.examples:
            event = example.event()
            event["attributes"][PICKED] = "failure"
            found.setdefault((example.id, example.variant), (example, event))
        if len(page.examples) < _A_PAGE:
            break
    return found.values()


def _labelled(url: str, criterion: str | None) -> Iterable[_Case]:
    found: dict[tuple[str, str], _Case] = {}
    for answer in call(url, "/v1/labels", LabelledAnswers, criterion=criterion).answers:
        example = answer.example
        _, event = found.setdefault((example.id, example.variant), (example, example.event()))
        event.setdefault("labels", {})[answer.criterion] = answer.label
        event.setdefault("labelled_by", {})[answer.criterion] = answer.reviewer
        event["attributes"][f"{CHANCE}.{answer.criterion}"] = answer.chance
    return found.values()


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
    for name in result.flags:
        say(f"The flag of {name} needs an erased audience's value, which goes when its split ends.")
    if where and not result.erased:
        errors.print(
            "No kept request was found by that attribute and value. Name a nested field by its "
            "dotted path, such as user.email. Text, scores and measurements are not searched."
        )
