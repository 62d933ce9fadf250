"""The `antimode` command."""

import logging
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from antimode.errors import AntimodeError

_INTERNAL_ERROR = 70
COMMANDS = {
    "demo": ("service", "Play an alert and two rollouts on generated traffic."),
    "init": ("service", "Write a commented starter configuration."),
    "serve": ("service", "Run the service."),
    "score": ("files", "Print each event's scores and their reasons."),
    "profile": ("files", "Show distributions by variant, slice and metric."),
    "compare": ("files", "Decide on an offline set."),
    "replay": ("files", "Show what the service would have done with these events."),
    "plan": ("files", "Estimate how long a rollout takes."),
    "run": ("run", "Ask a variant each case, and print its answers as events."),
    "discover": ("discover", "Find the slice behind a low mode."),
    "calibrate": ("calibrate", "Check a judge against reference labels."),
    "alerts": ("alerts", "Read and accept alerts, and pin their references."),
    "rollout": ("rollout", "Start, watch and override rollouts."),
    "cases": ("cases", "Export or erase a service's kept examples."),
    "hooks": ("hooks", "Test hooks, and list or retry their deliveries."),
    "token": ("token", "Make, list and revoke people's tokens."),
    "audit": ("audit", "Show who did what, and when."),
    "backup": ("backups", "Copy an application's state from a running service."),
    "restore": ("backups", "Put a backup into an empty data folder or Redis."),
    "config": ("config", "Check configuration files."),
}
"""Each command's module, and its line in the list that `antimode --help` prints."""
_PLAIN: dict[str, Any] = {"add_completion": False, "rich_markup_mode": None}


def load_command(name: str) -> Any:
    """A module's `app` is one command with subcommands if it has a help text of its own."""
    commands, holder = import_module(f"{__name__}.{COMMANDS[name][0]}").app, typer.Typer(**_PLAIN)
    holder.add_typer(commands, name=name if isinstance(commands.info.help, str) else None)
    return typer.main.get_group(holder).commands[name]


class _LazyGroup(TyperGroup):
    """It imports only the command that is run, since all of them take over a second."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[Any, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, name and load_command(name), rest


app = typer.Typer(
    cls=_LazyGroup,
    help="A production monitor and rollout guard for LLM applications.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    **_PLAIN,
)
for _name, (_, _summary) in COMMANDS.items():
    app.command(_name, help=_summary)(lambda: None)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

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
    # Idle BLAS threads then spin for 2**16 cycles, and not for a tenth of a second each.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    try:
        app()
    except (AntimodeError, OSError) as error:
        from antimode.cli.common import errors, printable

        if isinstance(error, OSError):
            errors.print(f"antimode: {error.filename or 'error'}: {error.strerror}")
        else:
            errors.print(printable(f"antimode: {error}"))
        sys.exit(2)
    except Exception:
        logging.exception("antimode failed")
        sys.exit(_INTERNAL_ERROR)
