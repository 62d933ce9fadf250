"""The command that asks a variant each case of a file."""

import sys
from collections import Counter
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import MofNCompleteColumn, Progress

from antimode.cli.common import DEFAULT_CONFIG, errors, printable
from antimode.config import load_config
from antimode.errors import InputError
from antimode.rollouts.payloads import read_payload
from antimode.schema import seconds_of

app = typer.Typer()


@app.command()
def run(
    cases: Annotated[str, typer.Argument(help="A file of events, each with an `input`.")],
    function: Annotated[str, typer.Option(help="What answers a call, as module:function.")],
    variant: Annotated[str, typer.Option(help="The variant to ask.")],
    payload_path: Annotated[
        Path | None, typer.Option("--config", help="Its payload, as for `rollout start`.")
    ] = None,
    concurrency: Annotated[
        int, typer.Option(min=1, max=1000, help="How many calls run at once.")
    ] = 8,
    repeats: Annotated[
        int, typer.Option(min=1, max=1000, help="Answers to each case, which form one unit.")
    ] = 1,
    timeout: Annotated[str, typer.Option(help="A slower call is an event with an error.")] = "5m",
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write the events to this file.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Keep the answers in --output, and ask the rest.")
    ] = False,
    config: Annotated[
        Path, typer.Option("-c", envvar="ANTIMODE_CONFIG", help="The configuration file.")
    ] = DEFAULT_CONFIG,
    format: Annotated[str | None, typer.Option(help="jsonl, csv, xlsx or parquet.")] = None,
) -> None:
    """Ask a variant each case, and print its answers as events for `compare`."""
    from antimode.offline.regression import asking
    from antimode.offline.regression import cases as case_files
    from antimode.offline.regression.answers import Fields, to_json

    seconds = seconds_of(timeout, "--timeout")
    payload = read_payload(payload_path) if payload_path else {}
    if payload_path and payload is None:
        config = payload_path
    if resume and not output:
        raise InputError("--resume needs the file to go on with: give --output")
    loaded = load_config(config) if config != DEFAULT_CONFIG or config.exists() else None
    requests = list(
        case_files.requests_of(case_files.read_cases(cases, format, loaded), variant, repeats)
    )
    total = len(requests)
    if output and output.exists() and output.stat().st_size:
        if not resume:
            raise InputError(f"{output} exists. Go on with it by --resume, or delete it")
        requests = case_files.resume(output, requests)

    failures: Counter[str] = Counter()
    columns = [*Progress.get_default_columns()[1:], MofNCompleteColumn()]
    with ExitStack() as stack:
        file = stack.enter_context(output.open("a", encoding="utf-8")) if output else sys.stdout
        # What the function prints must not land among the events.
        stack.enter_context(redirect_stdout(sys.stderr))
        answer = asking.load_function(function, [Path(), config.parent])
        hidden = not errors.is_terminal or file.isatty()
        bar = stack.enter_context(
            Progress(*columns, console=errors, transient=True, disable=hidden)
        )
        task = bar.add_task("", total=total, completed=total - len(requests))

        def done(event: Fields, failure: BaseException | None) -> None:
            file.write(to_json(event) + "\n")
            file.flush()
            bar.advance(task)
            if failure is not None:
                if not failures[kind := type(failure).__name__]:
                    errors.print(printable(f"{event['pair']}: {kind}: {failure}"))
                failures[kind] += 1
            count = int(bar.tasks[0].completed)
            if not errors.is_terminal and count % max(total // 10, 100) == 0:
                errors.print(f"{count:,} of {total:,}")

        asking.ask_all(answer, requests, concurrency, seconds, done, payload or {})
    kept = f", and kept {total - len(requests):,} earlier answers" * (len(requests) < total)
    errors.print(f"Made {len(requests):,} calls, of which {failures.total():,} failed{kept}.")
