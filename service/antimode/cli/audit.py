"""The command that reads the audit log."""

from typing import Annotated

import typer

from antimode.cli.client import DEFAULT_URL, Application, ServiceUrl, call
from antimode.cli.common import AsJson, UnusedConfig, errors
from antimode.cli.display import show_table
from antimode.team.audit import AuditPage

app = typer.Typer()
_A_PAGE = 1000


@app.command()
def audit(
    limit: Annotated[int, typer.Option(min=1, help="How many entries to show.")] = 100,
    url: ServiceUrl = DEFAULT_URL,
    _app: Application = None,
    as_json: AsJson = False,
    _: UnusedConfig = None,
) -> None:
    """Show who did what, and when, newest first."""
    log = call(url, "/v1/audit", AuditPage, limit=min(limit, _A_PAGE))
    while log.next and (wanted := limit - len(log.entries)):
        older = call(url, "/v1/audit", AuditPage, limit=min(wanted, _A_PAGE), before=log.next)
        log = AuditPage(entries=log.entries + older.entries, next=older.next)
    if as_json:
        print(log.model_dump_json())
        return
    show_table(
        ["time (UTC)", "application", "who", "did", "to", "detail"],
        (
            [f"{e.time:%F %T}", e.application or "all", e.by, e.action, e.subject, e.detail]
            for e in log.entries
        ),
    )
    if log.next:
        errors.print("There are older entries: raise --limit.")
