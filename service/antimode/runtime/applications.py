"""The applications of one process, kept in step with their configuration files."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from antimode.backends.inbox import Inbox
from antimode.backends.log import Log
from antimode.backends.store import Store
from antimode.config import Config, load_config
from antimode.errors import AntimodeError, InputError
from antimode.loop import Loop, stop_all
from antimode.runtime.config_files import Stamp, check_apart, files_in, stamp
from antimode.runtime.duties import Duties
from antimode.runtime.service import Service
from antimode.team.audit import entry_of
from antimode.team.people import SERVICE
from antimode.team.tokens import Tokens

logger = logging.getLogger(__name__)

Opener = Callable[[Config, Sequence[Config]], tuple[Log, Store, Inbox]]
"""Opens the backends of one application, given all of them."""
_WATCH_SECONDS = 0.5
_TURN_SECONDS = 0.75


class Applications(Mapping[str, Service]):
    """By name. They share nothing but the process, so that none waits for another.

    If they `may_rest`, the quiet ones take turns at their routine work, and together cost about
    as much as one. That needs a log which only this process writes.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        opener: Opener,
        duties: Duties,
        public_url: str | None = None,
        may_rest: bool = False,
    ) -> None:
        self._paths, self._open, self._duties = paths, opener, duties
        self._public_url, self._may_rest = public_url, may_rest
        self._read = self._seen = self._stamps()
        self._configs = {path: load_config(path) for path in files_in(paths)}
        check_apart(self._configs)
        self._services: dict[str, Service] = {}
        """A reload replaces this dict and never changes it, since requests are reading it."""
        self._refused: dict[Path | None, str] = {}
        self._asked, self._changing, self._turn = False, threading.Lock(), 0
        with ExitStack() as on_failure:
            for config in (configs := [*self._configs.values()]):
                self._services[config.name] = service = self._new(config, configs)
                on_failure.callback(service.close)
            on_failure.pop_all()
        self._tokens = Tokens(lambda: {name: s.store for name, s in self._services.items()})
        self._tokens.spread()
        self._loops = [Loop("reloading", self.watch, _WATCH_SECONDS)]
        self._loops += [Loop("quiet applications", self.take_turn, _TURN_SECONDS)] * may_rest

    def __getitem__(self, name: str) -> Service:
        return self._services[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._services)

    def __len__(self) -> int:
        return len(self._services)

    def current(self) -> Mapping[str, Service]:
        """The applications as they are now. A later reload does not change the result."""
        return self._services

    def __enter__(self) -> Self:
        for service in self.values():
            if self._may_rest and len(self) > 1:
                service.rest.begin_if_quiet()
            service.start()
        for loop in self._loops:
            loop.start()
        return self

    def __exit__(self, *_: object) -> None:
        stop_all(self._loops)
        with ThreadPoolExecutor(len(self)) as together:
            list(together.map(Service.__exit__, self.values()))

    def ask_to_reload(self) -> None:
        """Safe in a signal handler, as it takes no lock."""
        self._asked = True

    def watch(self) -> None:
        """A file is read once it has stood still, since it may be half written."""
        before, self._seen = self._seen, self._stamps()
        if self._asked or before == self._seen != self._read:
            asked, self._asked = self._asked, False
            self.reload(every_file=asked)

    def take_turn(self) -> None:
        with self._changing:
            services = [*self.values()]
            for service in services if len(services) > 1 else ():
                service.rest.begin_if_quiet()
        if resting := [service.rest for service in services if service.rest.is_resting]:
            self._turn += 1
            resting[self._turn % len(resting)].take_turn()

    def reload(self, every_file: bool = True) -> None:
        """A file that cannot be applied changes nothing, and holds up no other file."""
        read, self._read = self._read, self._stamps()
        refused, self._refused = self._refused, {}
        try:
            files = files_in(self._paths)
        except (InputError, OSError) as error:
            self._refuse(None, error)
        else:
            self._follow_moves(files)
            for path in files:
                if every_file or path in refused or read.get(path) != self._read.get(path):
                    self._attempt(path, self._load)
            for path in self._configs.keys() - files:
                self._attempt(path, self._remove)
        owners = {config.name: path for path, config in self._configs.items()}
        others = [why for path, why in self._refused.items() if path not in self._configs]
        for name, service in self.items():
            if service.public_url != self._url(name, len(self)):
                self._attempt(owners[name], lambda path: self._replace(self._configs[path]))
            # A file of no application is the service's trouble, and may hold another team's text.
            stray = next(iter(others), None) if len(self) == 1 else None
            self[name].config_error = self._refused.get(owners[name]) or stray
            self[name].refused_files = others

    def _follow_moves(self, files: Sequence[Path]) -> None:
        """A file that was renamed is still the same application."""
        gone = {self._configs[path].name: path for path in self._configs.keys() - files}

        def follow(path: Path) -> None:
            if before := gone.pop(load_config(path).name, None):
                self._configs[path] = self._configs.pop(before)

        for path in set(files) - self._configs.keys() if gone else ():
            self._attempt(path, follow)

    def _attempt(self, path: Path, change: Callable[[Path], None]) -> None:
        try:
            change(path)
        except Exception as error:
            self._refuse(path, error)

    def _refuse(self, path: Path | None, error: Exception) -> None:
        expected = isinstance(error, AntimodeError | OSError)
        why = str(error) if expected else f"applying it failed with {type(error).__name__}"
        why = why if path is None or why.startswith(f"{path}:") else f"{path}: {why}"
        self._refused[path] = why
        logger.warning("the configuration was refused: %s", why, exc_info=not expected)

    def _load(self, path: Path) -> None:
        config, before = load_config(path), self._configs.get(path)
        if before and before.name != config.name:
            raise InputError(f"name: changing it from '{before.name}' needs a restart")
        check_apart(
            configs := {p: c for p, c in self._configs.items() if p != path} | {path: config}
        )
        if before:
            self._replace(config)
        else:
            service = self._new(config, [*configs.values()])
            service.start()
            self._services = self._services | {config.name: service}
            self._tokens.spread()
            self._log("add", config.name, path)
        self._configs[path] = config
        logger.warning("%s now runs with %s", config.name, path)

    def _replace(self, config: Config) -> None:
        """Requests go on meanwhile, into the same log."""
        old = self[config.name]
        new = old.successor(config, self._url(config.name, len(self)))
        with self._changing:
            self._services = self._services | {config.name: new}
            try:
                old.stop()
            finally:
                new.start()

    def _remove(self, path: Path) -> None:
        service = self[name := self._configs[path].name]
        if len(self) == 1:
            raise InputError(f"it is gone, but {name} is the last application")
        if running := [rollout.spec.name for rollout in service.rollouts.running()]:
            raise InputError(
                f"it is gone, but {name} still guards {', '.join(running)}; "
                "revert or promote first, then send SIGHUP"
            )
        with self._changing:
            self._services = {n: other for n, other in self._services.items() if n != name}
        del self._configs[path]
        service.__exit__()
        self._log("remove", name, path)
        logger.warning("%s is no longer served; its data is kept", name)

    def _log(self, action: str, name: str, path: Path) -> None:
        """In the others' audit logs, since an application's own comes and goes with it."""
        others = [service for other, service in self.items() if other != name]
        entry = entry_of(others[0].store.now(), SERVICE, action, path.name)
        entry.application = name
        for service in others:
            service.audit.add(entry)

    def _new(self, config: Config, among: Sequence[Config]) -> Service:
        log, store, inbox = self._open(config, among)
        with ExitStack() as on_failure:
            for backend in (store, log, inbox):
                on_failure.enter_context(closing(backend))
            url = self._url(config.name, len(among))
            service = Service(config, log, store, url, inbox, self._duties)
            on_failure.pop_all()
        return service

    def _url(self, name: str, among: int) -> str | None:
        return self._public_url and self._public_url + f"/apps/{name}" * (among > 1)

    def _stamps(self) -> dict[Path, Stamp]:
        try:
            return {path: stamp(path) for path in files_in(self._paths)}
        except (InputError, OSError):
            return {}
