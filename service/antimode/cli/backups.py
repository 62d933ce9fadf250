"""Commands that back an application up, and restore it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from antimode.backups.file import Backup
from antimode.backups.restore import NotEmptyError, Restored
from antimode.backups.restore import restore as restore_into
from antimode.cli.client import DEFAULT_URL, Application, ServiceUrl, login, requesting
from antimode.cli.common import DEFAULT_CONFIG, ConfigPaths, UnusedConfig
from antimode.cli.display import say
from antimode.config import load_config
from antimode.errors import InputError
from antimode.runtime.config_files import files_in
from antimode.web import DEFAULT_DATA_DIR

app = typer.Typer()
BackupPath = Annotated[Path, typer.Argument(metavar="PATH", help="The backup file.")]


@app.command()
def backup(
    path: BackupPath,
    url: ServiceUrl = DEFAULT_URL,
    application: Application = None,
    _: UnusedConfig = None,
) -> None:
    """Copy an application's state from a running service into a file that only you can read."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file; give the name of the file to write")
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent}")
    # An earlier backup at that path stays until the new one is known to be whole.
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        unfinished = Path(folder, path.name)
        unfinished.touch(mode=0o600)
        with unfinished.open("r+b") as file, requesting(url, "/v1/backup", {}) as response:
            file.writelines(response.iter_bytes())
            header = Backup(file, "what the service sent").header
            os.fsync(file.fileno())
        unfinished.replace(path)
    say(f"Backed up {header.application} to {path} ({path.stat().st_size:,} bytes).")


@app.command()
def restore(
    path: BackupPath,
    config: ConfigPaths = None,
    data_dir: Annotated[
        Path, typer.Option(envvar="ANTIMODE_DATA_DIR", help="The data folder to restore into.")
    ] = DEFAULT_DATA_DIR,
    redis: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="ANTIMODE_REDIS", help="Restore into this Redis."),
    ] = None,
    keep_tokens: Annotated[
        bool,
        typer.Option("--keep-tokens", help="Also restore people's tokens, even if revoked since."),
    ] = False,
    ephemeral: Annotated[
        bool, typer.Option("--redis-ephemeral", envvar="ANTIMODE_REDIS_EPHEMERAL", hidden=True)
    ] = False,
    # So that the options of `serve` can be passed as they are. A restore does not touch the log.
    _: Annotated[str | None, typer.Option("--kafka", hidden=True)] = None,
) -> None:
    """Put a backup into an empty data folder or Redis. Rollouts that ran come back stopped."""
    from antimode.runtime.distributed import open_store
    from antimode.runtime.folders import Folders

    names = [load_config(file).name for file in files_in(config or [DEFAULT_CONFIG])]
    with path.open("rb") as file:
        checked = Backup(file, path)
        if (name := checked.header.application) not in names:
            raise InputError(
                f"{path} is a backup of '{name}', and the configuration's name is "
                + " or ".join(f"'{other}'" for other in names)
            )
        store = open_store(name, redis, ephemeral) if redis else Folders(data_dir).store_of(name)
        with closing(store):
            try:
                restored = restore_into(checked, store, f"{login()} (shell)", keep_tokens)
            except NotEmptyError as error:
                way_out = f"delete the keys antimode:{name}:*" if redis else "give a new --data-dir"
                raise InputError(f"{error}; stop the service, and {way_out}") from None
    say(f"Restored {name} into {'Redis' if redis else data_dir}, from {restored.origin}.")
    for line in _to_check(restored, keep_tokens):
        say(line)


def _to_check(restored: Restored, keep_tokens: bool) -> Iterator[str]:
    if restored.running:
        yield (
            f"These rollouts were running: {', '.join(restored.running)}. At the first start they "
            "stop, their flags serve the baseline, and hooks and controllers are told to revert. "
            "Restart or revert each, or retry its deploy in its controller."
        )
    if restored.live:
        live = ", ".join(f"{variant} for {name}" for name, variant in restored.live.items())
        yield f"These variants are live again: {live}. Repeat any rollback made since the backup."
    if restored.unsent:
        unsent = ", ".join(f"{entry.event} to {entry.hook}" for entry in restored.unsent[:10])
        yield (
            f"Messages that were waiting are not sent again, such as {unsent}. "
            "`antimode hooks list` shows them as failed."
        )
    if tokens := ", ".join(restored.tokens):
        if keep_tokens:
            yield f"These tokens work again: {tokens}. Revoke any that you have revoked since."
        else:
            yield f"These tokens were left out, as they may have been revoked since: {tokens}."
    yield "Data that was erased since the backup is back. Repeat each `antimode cases erase`."
