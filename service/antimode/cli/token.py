"""The commands on people's tokens."""

from typing import Annotated
from urllib.parse import quote

import typer

from antimode.cli.client import DEFAULT_URL, Application, ServiceUrl, call
from antimode.cli.common import AsJson, UnusedConfig, errors, printable
from antimode.cli.display import say, show_table
from antimode.team.people import Role
from antimode.team.tokens import NewToken, Token, TokenList

app = typer.Typer(help="Make, list and revoke people's tokens.", no_args_is_help=True)
Holder = Annotated[str, typer.Argument(help="Whose token it is, as the audit log names them.")]


@app.command()
def create(
    name: Holder,
    role: Annotated[Role, typer.Option(case_sensitive=False, help="viewer, reviewer or operator.")],
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """Print a new token, which cannot be shown again. With --app, it opens only that one."""
    made = call(url, "/v1/tokens", NewToken, {"name": name, "role": role})
    print(made.model_dump_json() if as_json else made.token)
    scope = made.application or "every application"
    errors.print(printable(f"{made.name} is now {made.role} of {scope}. Keep the token safe."))


@app.command("list")
def list_tokens(
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """List the tokens that are in force."""
    listing = call(url, "/v1/tokens", TokenList)
    if as_json:
        print(listing.model_dump_json())
        return
    show_table(
        ["name", "role", "application", "made", "by"],
        (
            [t.name, t.role, t.application or "all", f"{t.created:%Y-%m-%d}", t.by]
            for t in listing.tokens
        ),
    )


@app.command()
def revoke(
    name: Holder, url: ServiceUrl = DEFAULT_URL, _app: Application = None, _: UnusedConfig = None
) -> None:
    """End a token and its sessions at once, on every replica."""
    token = call(url, f"/v1/tokens/{quote(name, safe='')}/revoke", Token, {})
    say(f"The token of {token.name} is revoked.")
