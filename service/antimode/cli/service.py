"""Commands that set up and run the service.

They import the server and its clients only when run, which halves every other command's start-up.
"""

import signal
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from pydantic_settings import BaseSettings

from antimode.backends.inbox import Inbox
from antimode.backends.log import Log
from antimode.backends.store import Store
from antimode.cli.common import DEFAULT_CONFIG, ConfigPath, ConfigPaths, UnusedConfig, errors
from antimode.cli.display import say
from antimode.config import Config
from antimode.errors import InputError
from antimode.garbage import collecting_seldom, keep_what_is_loaded, release_large_blocks
from antimode.offline.promptfoo_import import import_promptfoo
from antimode.runtime.duties import ROLES, Duties, roles_in
from antimode.schema import plain_errors
from antimode.web import DEFAULT_PORT
from antimode.web.settings import ServerSettings

_SWITCH_SECONDS = 0.0005
"""After each read of the store, the guard waits this long for every busy thread."""

app = typer.Typer()
Settings = TypeVar("Settings", bound=BaseSettings)


@app.command()
def demo(
    url: Annotated[
        str | None,
        typer.Option(help="Play into this running service. Its token is ANTIMODE_TOKEN."),
    ] = None,
    repeat: Annotated[bool, typer.Option("--repeat", help="Go on for ever.")] = False,
    _: UnusedConfig = None,
) -> None:
    """Play an alert and two rollouts on generated traffic, through the real service."""
    from antimode.cli.demo import run_demo

    run_demo(url, repeat)


@app.command()
def init(
    config: ConfigPath = DEFAULT_CONFIG,
    source: Annotated[
        Path | None, typer.Option("--from", help="Make the rubric from this promptfooconfig.yaml.")
    ] = None,
) -> None:
    """Write a commented starter configuration."""
    if config.exists():
        raise InputError(f"{config} already exists; move it away, or name another file with -c")
    if source:
        imported = import_promptfoo(source)
        config.write_text(imported.text, encoding="utf-8")
        for name, places in imported.carried.items():
            say(f"Carried over as {name}: {', '.join(places)}")
        for line in imported.left:
            say(f"Not carried over: {line}")
    else:
        config.write_bytes(files("antimode.cli").joinpath("starter.yaml").read_bytes())
    say(f"Wrote {config}. Edit its rubric, then try `antimode profile FILE` or `antimode serve`.")
    say("No text is kept. For alerts that show their failing requests, set `examples: {keep: 7d}`.")


@app.command()
def serve(
    config: ConfigPaths = None,
    host: Annotated[
        str | None,
        typer.Option(help="Where to listen. Default: 127.0.0.1. Others need ANTIMODE_TOKEN."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(help=f"The port to listen on. Default: {DEFAULT_PORT}.")
    ] = None,
    data_dir: Annotated[
        Path | None, typer.Option(help="Where to keep data. Default: ./antimode-data.")
    ] = None,
    public_url: Annotated[
        str | None, typer.Option(help="The page's address, for links in hook messages.")
    ] = None,
    kafka: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Brokers, with commas between.")
    ] = None,
    redis: Annotated[
        str | None, typer.Option(metavar="URL", help="redis:// or rediss://. Goes with --kafka.")
    ] = None,
    kafka_topic: Annotated[str | None, typer.Option(help="Also read this topic of yours.")] = None,
    kafka_otlp_topics: Annotated[
        str | None, typer.Option(help="Also read these topics of OTLP, with commas between.")
    ] = None,
    kafka_start: Annotated[
        str | None,
        typer.Option(help="Where to begin those topics: end (the default) or beginning."),
    ] = None,
    workers: Annotated[
        int,
        typer.Option(
            min=0, max=64, envvar="ANTIMODE_WORKERS", help="Score in this many other processes."
        ),
    ] = 0,
    role: Annotated[
        list[str] | None,
        typer.Option(envvar="ANTIMODE_ROLE", help="Run only api, worker or jobs. Repeatable."),
    ] = None,
) -> None:
    """Run the service. Each option can also be set as ANTIMODE_ and its name."""
    from antimode.backends.kafka.settings import KafkaSettings
    from antimode.runtime.applications import Applications
    from antimode.runtime.distributed import connect, open_inbox
    from antimode.runtime.folders import Folders
    from antimode.web.server import Server

    listening = {"host": host, "port": port, "public_url": public_url}
    settings = _settings(ServerSettings, data_dir=data_dir, kafka=kafka, redis=redis, **listening)
    topics = _settings(
        KafkaSettings, topic=kafka_topic, otlp_topics=kafka_otlp_topics, start=kafka_start
    )
    if topics.topic and not settings.kafka:
        raise InputError("--kafka-topic needs --kafka and --redis")
    if topics.otlp_topics and not settings.kafka:
        raise InputError("--kafka-otlp-topics needs --kafka and --redis")
    duties = Duties(roles_in(" ".join(role or ())), workers)
    may_rest = duties.roles == ROLES and not settings.kafka

    def open_shared(config: Config, among: Sequence[Config]) -> tuple[Log, Store, Inbox]:
        own = topics.of(config.name, [other.name for other in among])
        servers = str(settings.kafka), settings.redis.get_secret_value() if settings.redis else ""
        reads = "worker" in duties.roles
        log, store = connect(config.name, *servers, own, reads, settings.redis_ephemeral)
        return log, store, open_inbox(log, store)

    server = Server(settings)
    # The server passes the signal on once it has drained, and the loops must still get to stop.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    opener = open_shared if settings.kafka else Folders(settings.data_dir, duties.roles).open
    paths = config or [DEFAULT_CONFIG]
    keep_what_is_loaded()
    applications = Applications(paths, opener, duties, server.public_url, may_rest)
    signal.signal(signal.SIGHUP, lambda *_: applications.ask_to_reload())
    sys.setswitchinterval(_SWITCH_SECONDS)
    release_large_blocks(reads_kafka=bool(settings.kafka) and "worker" in duties.roles)
    with applications, collecting_seldom():
        errors.print(f"Antimode is serving {', '.join(applications)} at {server.url}")
        server.run(applications.current)


def _settings(kind: type[Settings], **options: Any) -> Settings:
    with plain_errors():
        return kind(**{name: value for name, value in options.items() if value is not None})
