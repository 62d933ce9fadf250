"""A configuration from `promptfooconfig.yaml`, and a list of what it could not carry over."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from antimode.config import Config, parse_yaml, read_yaml
from antimode.errors import InputError
from antimode.events.paths import follow
from antimode.events.plans import is_text_name
from antimode.rubric.from_promptfoo import NotCarriedError, criterion_of
from antimode.rubric.rubric import RESERVED

_DATA_FILES = (".yaml", ".yml", ".json")
_LABEL = re.compile(r"[\w.-]{1,32}")
_MAX_NESTING = 8
_PER_TEST = (
    "it is for some tests only, and no short variable picks them out; "
    "it still counts in `success` under --format promptfoo"
)
_STAND_IN = {"success": {"type": "provided"}}

Test = dict[str, Any]


@dataclass
class _Found:
    """An assertion, and everywhere that it stands."""

    assertion: dict[str, Any]
    places: list[str] = field(default_factory=list)
    tests: set[int] = field(default_factory=set)
    everywhere: bool = False


@dataclass
class Imported:
    text: str
    carried: dict[str, list[str]]
    """For each criterion, the places of its assertion."""
    left: list[str]


def import_promptfoo(path: Path) -> Imported:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        return _Importer(path.parent, read_yaml(path)).result()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (AttributeError, TypeError):
        raise InputError(f"{path}: not shaped like a promptfoo configuration") from None


class _Importer:
    def __init__(self, folder: Path, given: dict[str, Any]) -> None:
        if not given.keys() & {"tests", "defaultTest", "scenarios"}:
            raise InputError("it has no `tests` or `defaultTest`; is it promptfoo's configuration?")
        self._folder, self._given = folder, given
        self._left: list[str] = []
        self._found: dict[str, _Found] = {}
        self._reference: str | None = None
        self._default = next(self._items("defaultTest", given.get("defaultTest")), ("", {}))[1]
        before = len(self._left)
        self._tests = dict(self._items("tests", given.get("tests")))
        if given.get("scenarios"):
            self._left.append("scenarios: their assertions are not read")
        self._has_all_tests = len(self._left) == before

    def result(self) -> Imported:
        self._collect("defaultTest", self._default, None)
        for number, (place, test) in enumerate(self._tests.items()):
            self._collect(place, test, number)
        made = []
        for found in self._found.values():
            try:
                made.append((found, self._settings(found)))
            except NotCarriedError as why:
                kind = found.assertion.get("type")
                self._left += [f"{place} ({kind}): {why}" for place in found.places]
        names = _names([found.assertion for found, _ in made])
        rubric = {name: settings for name, (_, settings) in zip(names, made, strict=True)}
        carried = {name: found.places for name, (found, _) in zip(names, made, strict=True)}
        fields = {"fields": {"reference": f"vars.{self._reference}"}} if self._reference else {}
        return Imported(
            _written(fields | {"rubric": rubric or _STAND_IN}, self._left), carried, self._left
        )

    def _load(self, reference: str) -> Any:
        try:
            if not reference.startswith("file://"):
                return parse_yaml(reference.encode())
            path = self._folder / reference.removeprefix("file://")
            if path.suffix not in _DATA_FILES or "*" in reference:
                raise NotCarriedError(
                    f"{reference} is not one YAML or JSON file, so it is not read"
                )
            return parse_yaml(path.read_bytes())
        except (OSError, InputError):
            raise NotCarriedError("it names a file or holds YAML that cannot be read") from None

    def _items(self, place: str, given: Any, depth: int = 0) -> Iterator[tuple[str, Test]]:
        """Tests or assertions, written out or referred to."""
        try:
            if depth > _MAX_NESTING:
                raise NotCarriedError("its references go round in a circle")
            if isinstance(given, list):
                for index, item in enumerate(given):
                    yield from self._items(f"{place}[{index}]", item, depth + 1)
            elif isinstance(given, str):
                loaded = self._load(f"file://{given.removeprefix('file://')}")
                yield from self._items(place, loaded, depth + 1)
            elif given and "$ref" in given:
                path = str(given["$ref"])
                target = follow(self._given, path[2:].replace("/", "."))
                if not path.startswith("#/") or target is None:
                    raise NotCarriedError(f"{path} is not in this file")
                yield from self._items(place, target, depth + 1)
            elif given and "path" in given:
                raise NotCarriedError("its tests are generated by code")
            elif given is not None:
                yield place, given
        except NotCarriedError as why:
            self._left.append(f"{place}: {why}")

    def _collect(self, place: str, owner: Test, test: int | None, depth: int = 0) -> None:
        if owner.get("threshold") is not None or owner.get("assertScoringFunction"):
            self._left.append(f"{place}: its overall pass mark, as each criterion is judged alone")
        for at, assertion in self._items(f"{place}.assert", owner.get("assert"), depth):
            if assertion.get("type") == "assert-set":
                self._collect(at, assertion, test, depth + 2)
                continue
            key = json.dumps(assertion, sort_keys=True, default=str)
            found = self._found.setdefault(key, _Found(assertion))
            found.places.append(at)
            found.everywhere |= test is None
            found.tests |= self._taking_defaults() if test is None else {test}

    def _taking_defaults(self) -> set[int]:
        tests = enumerate(self._tests.values())
        return {n for n, test in tests if not _option(test, "disableDefaultAsserts")}

    def _settings(self, found: _Found) -> dict[str, Any]:
        settings, variable = criterion_of(found.assertion, self._load)
        tests = list(self._tests.values())
        for owner in (self._default, *(tests[number] for number in found.tests)):
            if _option(owner, "transform") or _option(owner, "postprocess"):
                raise NotCarriedError("its test transforms the output with code")
        if len(found.tests) < len(tests) or not (found.everywhere or self._has_all_tests):
            settings["when"] = self._when(found.tests)
        try:
            Config.parse({"rubric": {"imported": settings}})
        except InputError as error:
            raise NotCarriedError(
                str(error).removeprefix("rubric.imported").lstrip(".: ")
            ) from None
        if variable and variable != (self._reference or variable):
            raise NotCarriedError(f"an event has one reference, and that is {self._reference}")
        self._reference = variable or self._reference
        return settings

    def _when(self, chosen: set[int]) -> dict[str, list[str]]:
        """By a variable that is a label. One that holds the prompt would get the prompt stored."""
        defaults = self._default.get("vars") or {}
        variables = [
            defaults | (given if isinstance(given := test.get("vars"), dict) else {})
            for test in self._tests.values()
        ]
        options = []
        for name in dict.fromkeys(name for given in variables for name in given):
            values = [given.get(name) for given in variables]
            inside = {str(values[n]).lower() for n in chosen}
            outside = {str(v).lower() for n, v in enumerate(values) if n not in chosen}
            is_label = None not in [values[n] for n in chosen] and all(
                map(_LABEL.fullmatch, inside)
            )
            if inside and is_label and not is_text_name(name) and not inside & outside:
                options.append((len(inside), str(name), sorted(inside)))
        if not options or not self._has_all_tests:
            raise NotCarriedError(_PER_TEST)
        _, name, labels = min(options)
        return {name: labels}


def _option(test: Test, name: str) -> Any:
    return (test.get("options") or {}).get(name)


def _names(assertions: list[dict[str, Any]]) -> list[str]:
    """By metric, else by type, and numbered where several share one."""
    plain = [re.sub(r"[^\w -]+", "_", str(a.get("metric") or a["type"]))[:56] for a in assertions]
    taken = Counter([*plain, *RESERVED, "success", "score"])
    names = []
    for name in plain:
        if taken[name] > 1:
            name = next(new for n in range(1, 10**6) if not taken[new := f"{name}_{n}"])
            taken[name] += 1
        names.append(name)
    return names


def _written(config: dict[str, Any], left: list[str]) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.width, writer.representer.sort_base_mapping_type_on_output = 4096, False
    writer.dump(config, text)
    notes = "".join(f"#   {' '.join(line.split())}\n" for line in left)
    return text.getvalue() + (f"\n# Not carried over from promptfoo:\n{notes}" if left else "")
