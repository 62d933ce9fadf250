"""The `antimode` command."""

import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from antimode.cli import (
    alerts,
    calibrate,
    cases,
    config,
    discover,
    files,
    hooks,
    rollout,
    run,
    service,
)
from antimode.cli.common import errors, printable
from antimode.errors import AntimodeError

_INTERNAL_ERROR = 70

app = typer.Typer(
    help="A production monitor and rollout guard for LLM applications.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(service.app)
app.add_typer(files.app)
app.add_typer(run.app)
app.add_typer(discover.app)
app.add_typer(calibrate.app)
app.add_typer(alerts.app, name="alerts")
app.add_typer(rollout.app, name="rollout")
app.add_typer(cases.app, name="cases")
app.add_typer(hooks.app, name="hooks")
app.add_typer(config.app, name="config")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("antimode"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)


def main() -> None:
    """Exit 1 means "stop or revert" to a deploy script, so no failure may end with it."""
    try:
        app()
    except AntimodeError as error:
        errors.print(printable(f"antimode: {error}"))
        sys.exit(2)
    except OSError as error:
        errors.print(f"antimode: {error.filename or 'error'}: {error.strerror}")
        sys.exit(2)
    except Exception:
        logging.exception("antimode failed")
        sys.exit(_INTERNAL_ERROR)
