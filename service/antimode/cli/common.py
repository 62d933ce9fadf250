"""Options, consoles and input that several commands share."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from antimode.errors import InputError
from antimode.guard.config import percent_as_share
from antimode.guard.decision import VariantNotes

if TYPE_CHECKING:
    from antimode.config import Config
    from antimode.offline.files import FileEvents


def share(text: str) -> float:
    """As a fraction or a percentage. A parser's name is what the help calls its value."""
    return float(percent_as_share(text))


def steps_in(text: str | None) -> list[str]:
    return [step.strip() for step in text.split(",")] if text else []


def share_option(what: str) -> Any:
    return typer.Option(parser=share, help=f"{what} Such as 0.1 or 10%.")


DEFAULT_CONFIG = Path("antimode.yaml")
_LONG_FILE = 8 << 20
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

ConfigPath = Annotated[
    Path, typer.Option("-c", "--config", envvar="ANTIMODE_CONFIG", help="The configuration file.")
]
ConfigPaths = Annotated[
    list[Path] | None,
    typer.Option(
        "-c",
        "--config",
        envvar="ANTIMODE_CONFIG",
        help="An application's file, or a folder of them. Repeatable. Default: antimode.yaml.",
    ),
]
UnusedConfig = Annotated[Path | None, typer.Option("-c", "--config", hidden=True)]
"""Every command takes -c, so that a script can pass it throughout."""
Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE...", help="Files of events. - is standard input."),
]
Format = Annotated[
    str | None,
    typer.Option(help="Read as jsonl, csv, xlsx, parquet, otlp, lm-eval, inspect or promptfoo."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ReportPath = Annotated[
    Path | None, typer.Option("--report", help="Also write a decision report in Markdown here.")
]
Notes = Annotated[
    list[str] | None,
    typer.Option(
        "--record",
        metavar="ARM.KEY=VALUE",
        help="For the manifest, such as canary.prompt=v7. ARM is baseline or canary. Repeatable.",
    ),
]
Weight = Annotated[float | None, share_option("The canary's share of split traffic.")]
Mirror = Annotated[float | None, share_option("The share of pairs that the canary is asked.")]
Steps = Annotated[
    str | None,
    typer.Option(help="Rising weights, each with an optional least time: shadow,10%,95%:1d,100%."),
]
Deadline = Annotated[
    str | None, typer.Option(help="Stop if undecided after this long, such as 6h.")
]

# Markup is off, so that a slice named [red] is shown as it is.
console = Console(markup=False, highlight=False, emoji=False)
errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """Users' text without the control characters that a terminal would obey."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


@contextmanager
def reading(paths: Sequence[str], format: str | None, bar: bool = True) -> Iterator["FileEvents"]:
    """The files' events, with a progress bar on a terminal for each file that is long."""
    # Not above, so that a command that only calls the service starts without them.
    from rich.progress import DownloadColumn, Progress, TaskID

    from antimode.offline.files import FileEvents

    columns = [*Progress.get_default_columns()[1:], DownloadColumn()]
    hidden = not (bar and errors.is_terminal)
    tasks: dict[str, TaskID] = {}
    with Progress(
        *columns, console=errors, transient=True, disable=hidden, redirect_stdout=False
    ) as progress:

        def advance(path: str, read: int) -> None:
            size = Path(path).stat().st_size if Path(path).is_file() else None
            if max(read, size or 0) >= _LONG_FILE:
                if path not in tasks:
                    tasks[path] = progress.add_task("", total=size)
                progress.update(tasks[path], completed=read)

        yield FileEvents(*paths, format=format, on_bytes=advance)


def config_of(events: "FileEvents", path: Path) -> "Config":
    """Another tool's files need no configuration, so the default one may be absent."""
    return events.config(path if path != DEFAULT_CONFIG or path.exists() else None)


def variant_notes(given: Sequence[str] | None, baseline: str, canary: str) -> VariantNotes:
    notes: VariantNotes = {}
    for note in given or ():
        if not (match := re.fullmatch(r"(baseline|canary)\.([^=]+)=(.*)", note, re.DOTALL)):
            raise InputError(f"--record {note}: write baseline.KEY=VALUE or canary.KEY=VALUE")
        notes.setdefault(baseline if match[1] == "baseline" else canary, {})[match[2]] = match[3]
    return notes
