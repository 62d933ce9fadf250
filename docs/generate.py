"""Writes the reference pages that come from the code: `python -m docs.generate`.

A setting's description is the docstring under its field, and an option's is its `help`.
"""

import ast
import inspect
import json
import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from antimode import cli
from antimode.backends.kafka.settings import KafkaSettings
from antimode.config import Config
from antimode.events.prices import Price
from antimode.hooks.config import AnyHook
from antimode.hooks.receiver import Receiver
from antimode.monitor.limits.config import AlertsConfig, LimitConfig
from antimode.rubric.criterion import Settings
from antimode.rubric.rubric import TYPES
from antimode.schema import Section, format_duration, parse_duration
from antimode.web.access.machines import MachineTokens
from antimode.web.access.proxy import ProxySettings
from antimode.web.settings import ServerSettings

REFERENCE = Path(__file__).parent / "reference"
NOTICE = "<!-- Generated from the code. Edit the code, then run `make docs`. -->"
GUIDES = {
    "review": "../how-to/review.md",
    "fields": "events.md#map-your-own-records",
    "slices": "events.md#attributes-and-slices",
    "prices": "events.md#cost",
    "rubric": "rubric.md",
    "hooks": "hooks.md",
    "otlp": "../how-to/opentelemetry.md",
    "guard": "checks.md",
    "drift": "../how-to/alerts.md",
    "alerts": "../how-to/alerts.md#alert-on-what-you-promised",
    "examples": "../how-to/examples.md",
    "discovery": "../how-to/discovery.md",
    "judging": "../how-to/judges.md",
}
SHARED_BY = 4
"""An option that this many commands have alike is described once."""

CONFIGURATION = """
# Configuration

One YAML file describes one application, for both the service and the file commands. Only `rubric`
is required. An unknown key is an error that names its place, and `antimode config check` finds it.

Write a duration in seconds, or like `500ms`, `5m`, `1h30m` or `7d`. A setting that takes a list of
texts also takes one text.
"""
ENVIRONMENT = """
## Environment variables

`antimode serve` reads these. An option on [its command line](commands.md#antimode-serve) comes
first. [Tokens](../operate/team.md) can also be limited to one application.
"""
COMMANDS = """
# Commands

| Exit code | Meaning |
|---|---|
| 0 | Success, or the verdict `promote` |
| 1 | The verdict `stop` or `revert`, or a check that you asked for has failed |
| 2 | The input is bad, or the service cannot be reached. The message says where |
| 3 | The verdict `wait` |
| 70 | A fault in Antimode |

`antimode --version` prints the version. Many commands take these:
"""


@cache
def docstrings(model: type) -> dict[str, str]:
    """The text under each field that this class itself declares."""
    body = ast.parse(textwrap.dedent(inspect.getsource(model))).body[0].body
    return {
        field.target.id: " ".join(below.value.value.split())
        for field, below in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def description(model: type[BaseModel], name: str) -> str:
    for owner in model.__mro__:
        if owner.__module__.startswith("antimode") and name in docstrings(owner):
            return docstrings(owner)[name]
    raise LookupError(f"{model.__name__}.{name} needs a docstring")


def kinds(annotation: object) -> Iterator[object]:
    """A type, and every type within it."""
    yield annotation
    for inner in get_args(annotation):
        yield from kinds(inner)


def setting(model: type[BaseModel], name: str) -> tuple[str, str]:
    """Its default and its meaning, with the choices or the upper bound that the code enforces."""
    field = model.model_fields[name]
    timed = any(getattr(rule, "func", None) is parse_duration for rule in field.metadata)

    def written(value: object) -> str:
        if timed and value:
            return format_duration(value)
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(written, value))}]"
        return json.dumps(value) if isinstance(value, bool) else str(value).removesuffix(".0")

    meaning = description(model, name)
    for kind in kinds(field.annotation):
        if get_origin(kind) is Literal and get_origin(field.annotation) not in (list, tuple):
            meaning += f" One of {', '.join(f'`{choice}`' for choice in get_args(kind))}."
    for rule in field.metadata:
        if getattr(rule, "le", 1) != 1:
            meaning += f" At most {written(rule.le)}."
    if field.is_required():
        return "required", meaning
    default = field.get_default(call_default_factory=True)
    blank = default in (None, (), [], {}) or isinstance(default, Section)
    return "" if blank else f"`{written(default)}`", meaning


def table(heading: str, rows: Iterable[tuple[str, ...]]) -> str:
    lines = [f"| {heading} | Default | Meaning |", "|---|---|---|"]
    lines += ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join(lines)


def settings(model: type[BaseModel], without: Collection[str] = ("type",)) -> str:
    fields = {name: field for name, field in model.model_fields.items() if name not in without}
    return table("Key", ((f"`{f.alias or n}`", *setting(model, n)) for n, f in fields.items()))


def section(name: str) -> Iterator[str]:
    yield f"## `{name}`"
    default, meaning = setting(Config, name)
    yield " ".join(
        [meaning]
        + [f"The default is {default}."] * default.startswith("`")
        + [f"See [how it is used]({GUIDES.get(name)})."] * (name in GUIDES)
    )
    if name == "rubric":
        yield "Each criterion has a `type`, and every type takes these:"
        yield settings(Settings)
        for kind, model in TYPES.items():
            yield from (f"### `type: {kind}`", settings(model, Settings.model_fields))
    elif name == "hooks":
        yield "Each hook has a `type`. Every type takes these, but may have other defaults below:"
        yield settings(Receiver, ["type", "events"])  # Each type has its own default events.
        for model in get_args(AnyHook):
            same = [n for n in Receiver.model_fields if n not in inspect.get_annotations(model)]
            yield f"### `type: {model.model_fields['type'].default}`"
            yield settings(model, ["type", *same])
    elif name == "alerts":
        yield from (settings(AlertsConfig), "Each limit takes these:", settings(LimitConfig))
    elif name == "prices":
        yield settings(Price)
    else:
        for kind in kinds(Config.model_fields[name].annotation):
            if inspect.isclass(kind) and issubclass(kind, Section):
                yield settings(kind)


def configuration() -> Iterator[str]:
    yield CONFIGURATION
    for name in sorted(Config.model_fields, key=lambda name: name not in ("name", "rubric")):
        yield from section(name)
    yield ENVIRONMENT
    variables = (
        (f"`{model.model_config['env_prefix']}{name.upper()}`", *setting(model, name))
        for model in (ServerSettings, MachineTokens, ProxySettings, KafkaSettings)
        for name in model.model_fields
        if name != "ingest_tokens"  # Not a variable, but one for each application.
    )
    yield table("Variable", variables)


def every_command() -> dict[str, Any]:
    found = {}
    for name in cli.COMMANDS:
        command = cli.load_command(name)
        for below, leaf in getattr(command, "commands", {"": command}).items():
            found[f"antimode {name} {below}".strip()] = leaf
    return found


def option(parameter: Any) -> tuple[str, str, str]:
    if not parameter.help:
        raise LookupError(f"{parameter.opts[0]} needs a help text")
    names = [*parameter.opts, *parameter.secondary_opts]
    if names[0].startswith("-"):
        shown = ", ".join(f"`{name}`" for name in names)
        shown = f"{shown[:-1]} {parameter.metavar}`" if parameter.metavar else shown
    else:
        shown = f"`{parameter.metavar or parameter.name.upper()}`"
    default = "on" if parameter.default is True else parameter.default
    default = "" if default is None or default is False else f"`{default}`"
    variable = f" Also `{parameter.envvar}`." if parameter.envvar else ""
    return shown, "required" if parameter.required else default, parameter.help + variable


def commands() -> Iterator[str]:
    found = every_command()
    options = {
        path: [option(parameter) for parameter in command.params if not parameter.hidden]
        for path, command in found.items()
    }
    uses = Counter(row for rows in options.values() for row in rows)
    shared = {row: row[0].split(", ")[-1] for row, count in uses.items() if count >= SHARED_BY}
    yield from (COMMANDS, table("Option", shared))
    for path, command in found.items():
        rows = options[path]
        also = ", ".join(shared[row] for row in rows if row in shared)
        yield f"## `{path}`"
        yield " ".join(command.help.split()) + (f" Takes {also}." if also else "")
        if own := [row for row in rows if row not in shared]:
            yield table("Option", own)


def pages() -> dict[Path, str]:
    return {
        REFERENCE / f"{page.__name__}.md": "\n\n".join(map(str.strip, [NOTICE, *page()])) + "\n"
        for page in (configuration, commands)
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
