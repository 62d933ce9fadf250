"""Commands for hooks and their deliveries."""

from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import quote

import typer

from antimode.cli.client import DEFAULT_URL, Application, ServiceUrl, call
from antimode.cli.common import DEFAULT_CONFIG, AsJson, ConfigPath, UnusedConfig
from antimode.cli.display import say, show_table
from antimode.config import load_config
from antimode.errors import InputError
from antimode.hooks.dispatcher import send_test
from antimode.hooks.outbox import Delivery, DeliveryList

app = typer.Typer(help="Test hooks, and list or retry their deliveries.", no_args_is_help=True)


@app.command()
def test(config: ConfigPath = DEFAULT_CONFIG) -> None:
    """Send each hook a test message, which carries no verdict. Exits 1 if any fails."""
    results = send_test(load_config(config).hooks)
    if not results:
        raise InputError(f"{config} has no hooks")
    for name, error in results:
        say(f"{name}: {error or 'ok'}")
    raise typer.Exit(int(any(error for _, error in results)))


@app.command("list")
def list_deliveries(
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """List deliveries, newest first."""
    listing = call(url, "/v1/deliveries", DeliveryList)
    if as_json:
        print(listing.model_dump_json())
        return
    now = datetime.now(UTC)
    show_table(
        ["id", "hook", "event", "about", "state", "attempts", "last error"],
        (
            [
                d.id,
                d.hook,
                d.event,
                d.subject,
                d.condition(now),
                str(d.attempts),
                d.last_error or "",
            ]
            for d in listing.deliveries
        ),
    )


@app.command()
def retry(
    delivery: Annotated[str, typer.Argument(help="An id from `antimode hooks list`.")],
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    _: UnusedConfig = None,
) -> None:
    """Try a failed or waiting delivery again now."""
    found = call(url, f"/v1/deliveries/{quote(delivery, safe='')}/retry", Delivery, {})
    say(f"{found.id} to {found.hook} is due now.")
