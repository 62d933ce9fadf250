"""The team's own scorer, by import path."""

import copy
import importlib
import inspect
import math
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import msgspec
from pydantic import field_validator

from antimode.errors import InputError
from antimode.events.event import Event, digest, printable
from antimode.events.values import read_score
from antimode.rubric.criterion import NO_OUTPUT, Criterion, RangedSettings, excerpt
from antimode.rubric.score import UNSCORED, Score


class PythonSettings(RangedSettings):
    type: Literal["python"] = "python"
    function: str

    @field_validator("function")
    @classmethod
    def _check_path(cls, path: str) -> str:
        module, _, function = path.partition(":")
        if not all(part.isidentifier() for part in (*module.split("."), *function.split("."))):
            raise ValueError("expected an import path such as my_scorers:is_polite")
        return path

    def build(self, name: str, base_dir: Path) -> Criterion:
        return PythonScorer(self._load(base_dir)[1], *self.range)

    def definition(self, base_dir: Path) -> dict[str, Any]:
        """The whole module counts, as the function may lean on its helpers and constants."""
        module, function = self._load(base_dir)
        inner = function.func if isinstance(function, partial) else function
        home = inspect.getmodule(inspect.unwrap(inner))
        return {"function": self.function, "source": [_source(module), _source(home)]}

    def _load(self, base_dir: Path) -> tuple[ModuleType, Callable[..., Any]]:
        module_name, _, path = self.function.partition(":")
        try:
            module = function = _import(module_name, base_dir.resolve())
            for part in path.split("."):
                function = getattr(function, part)
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"cannot import '{self.function}': {cause}") from None
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise InputError(f"'{self.function}' must be a plain function, not async")
        return module, function


def _import(name: str, base_dir: Path) -> Any:
    if str(base_dir) not in sys.path:
        sys.path.append(str(base_dir))
    file = base_dir / f"{name}.py"
    if not file.is_file():
        importlib.invalidate_caches()
        return importlib.import_module(name)
    # A file beside the configuration is loaded by path and content, so that neither an edit nor
    # another folder's file of the same name leaves other code running under this fingerprint.
    source = file.read_bytes()
    unique_name = f"{name}_{digest(f'{file}{source!r}', 12)}"
    if unique_name not in sys.modules:
        module = sys.modules[unique_name] = ModuleType(unique_name)
        module.__file__ = str(file)
        try:
            exec(compile(source, file, "exec"), vars(module))
        except BaseException:
            del sys.modules[unique_name]
            raise
    return sys.modules[unique_name]


def _source(module: ModuleType | None) -> str | None:
    """With line ends made equal, so that a Windows checkout has the same fingerprint."""
    file = Path(getattr(module, "__file__", None) or "")
    return file.read_text("latin-1") if file.suffix == ".py" and file.is_file() else None


class EventFields(dict[str, Any]):
    """A scorer's own copy of an event: `event["output"]` or `event.output`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def _named_fields(function: Callable[..., Any]) -> list[str]:
    """The event fields that the function takes by name. None at all means the whole event."""
    try:
        signature = inspect.signature(function)
        names = [name for name in signature.parameters if name in Event.__struct_fields__]
        if names:
            signature.bind(**dict.fromkeys(names))
        else:
            signature.bind(None)
    except (TypeError, ValueError):
        raise InputError(
            "the function must take one event, or arguments named after event fields, "
            "such as (output, reference)"
        ) from None
    return names


class PythonScorer:
    def __init__(self, function: Callable[..., Any], low: float, high: float) -> None:
        self._function, self._low, self._high = function, low, high
        self._names = _named_fields(function)

    def score(self, event: Event) -> Score:
        if event.output is None and event.tool_calls is None:
            return NO_OUTPUT
        fields = EventFields(msgspec.structs.asdict(event))
        for name in ("attributes", "scores", "context"):
            fields[name] = copy.copy(fields[name])
        if event.tool_calls is not None:
            fields["tool_calls"] = [
                EventFields(msgspec.structs.asdict(c)) for c in event.tool_calls
            ]
        try:
            if self._names:
                return self._checked(self._function(**{n: fields[n] for n in self._names}))
            return self._checked(self._function(fields))
        except (Exception, SystemExit) as error:
            return Score(UNSCORED, f"the scorer raised {type(error).__name__}", _detail(error))

    def _checked(self, result: Any) -> Score:
        detail = None
        if isinstance(result, tuple) and len(result) == 2:
            result, detail = result[0], _detail(result[1])
        elif isinstance(result, Mapping):
            result, detail = result.get("score"), _detail(result.get("reason"))
        value = read_score(result)
        if value is None or math.isnan(value):
            return Score(UNSCORED, "the scorer returned no number", detail)
        if not self._low <= value <= self._high:
            reason = f"the score is outside {self._low:g} to {self._high:g}"
            return Score(UNSCORED, reason, detail, outside=True)
        return Score(value, "returned by the scorer", detail)


def _detail(said: object) -> str | None:
    """A scorer's own words may quote the event, so they are never the reason."""
    return None if said is None else printable(excerpt(str(said)))
