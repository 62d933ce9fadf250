"""Checking configuration files before they are applied."""

from pathlib import Path
from typing import Annotated

import typer

from antimode.cli.client import call
from antimode.cli.common import DEFAULT_CONFIG, AsJson, ConfigPaths
from antimode.cli.display import say
from antimode.config import load_config
from antimode.errors import NotFoundError
from antimode.runtime.config_files import check_apart, files_in

app = typer.Typer(help="Check configuration files.", no_args_is_help=True)


@app.command()
def check(
    files: Annotated[list[Path] | None, typer.Argument(help="Files, or folders of them.")] = None,
    config: ConfigPaths = None,
    url: Annotated[
        str | None,
        typer.Option(envvar="ANTIMODE_URL", help="Also ask this service what would be disturbed."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Validate files. Exits 2 if one is bad, and 1 if it would stop a running rollout."""
    from antimode.runtime.changes import Effects

    configs = {path: load_config(path) for path in files_in(files or config or [DEFAULT_CONFIG])}
    check_apart(configs)
    stops = False
    for path, loaded in configs.items():
        effects, lines = Effects(name=loaded.name), [f"{path} is valid."]
        if url:
            route = f"{url.rstrip('/').partition('/apps/')[0]}/apps/{loaded.name}"
            try:
                plan = {"plan": loaded.plan.model_dump(mode="json")}
                effects = call(route, "/v1/config/check", Effects, plan)
            except NotFoundError as error:
                lines.append(f"It would be a new application: {error}.")
        for rollout in effects.rollouts:
            if changed := ", ".join(rollout.stopped_by):
                lines.append(f"It would stop rollout {rollout.name}, which checks {changed}.")
                stops = True
            else:
                gates = ", ".join(rollout.new_gates)
                lines.append(
                    f"Rollout {rollout.name} would go on, under the new hard gate {gates}."
                )
        lines += [f"Alert {a.id} ({a.title}) would lose {a.lost}." for a in effects.alerts]
        lines += [
            f"Alerts on {name} would learn their reference anew." for name in effects.relearned
        ]
        if url and len(lines) == 1:
            lines.append("It would disturb no rollout and no alert.")
        if as_json:
            print(effects.model_dump_json())
        for line in () if as_json else lines:
            say(line)
    raise typer.Exit(int(stops))
