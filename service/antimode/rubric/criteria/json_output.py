"""Whether the output is JSON, and fits a schema if one is given."""

import json
import operator
import re
from functools import reduce
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, Literal, NoReturn

import jsonschema_rs
import pydantic_core
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from antimode.errors import InputError
from antimode.events.event import Event
from antimode.rubric.criterion import NO_OUTPUT, Criterion, PassFailSettings, excerpt
from antimode.rubric.score import Score

_VALID = Score(1.0, "the output is JSON")
_FITS = Score(1.0, "the output fits the schema")
_BREAKS = Score(0.0, "the output breaks the schema")
_REFERENCE = re.compile(r'"\$(?:ref|dynamicRef|recursiveRef)": "([^"]*)"')


class JsonSettings(PassFailSettings):
    type: Literal["json"] = "json"
    # BaseModel already has an attribute called `schema`.
    given_schema: dict[str, Any] | str | None = Field(default=None, alias="schema")
    """A JSON Schema, or the path of one relative to the configuration."""

    @model_serializer(mode="wrap")
    def _dump_as_written(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key.removeprefix("given_"): value for key, value in dump(self).items()}

    def build(self, name: str, base_dir: Path) -> Criterion:
        return JsonOutput(self._load(base_dir))

    def definition(self, base_dir: Path) -> dict[str, Any]:
        return super().definition(base_dir) | {"schema": self._load(base_dir)}

    def files(self, base_dir: Path) -> list[Path]:
        return [base_dir / self.given_schema] if isinstance(self.given_schema, str) else []

    def _load(self, base_dir: Path) -> Any:
        if not isinstance(self.given_schema, str):
            return self.given_schema
        try:
            text = (base_dir / self.given_schema).read_text("utf-8-sig")
            schema = pydantic_core.from_json(text)
        except OSError as error:
            raise InputError(f"schema file '{self.given_schema}': {error.strerror}") from None
        except ValueError as error:
            raise InputError(f"schema file '{self.given_schema}' is not JSON: {error}") from None
        if not isinstance(schema, dict):
            raise InputError(f"schema file '{self.given_schema}' must hold a JSON object")
        return schema


def _refuse_fetch(uri: str) -> NoReturn:
    raise ValueError("a $ref must point within the schema")


def _is_recursive(schema: Any) -> bool:
    """It is taken to be, if it has a reference that is no plain pointer."""

    def references(node: Any) -> set[str]:
        return set(_REFERENCE.findall(json.dumps(node, ensure_ascii=False, default=str)))

    def target(reference: str) -> Any:
        return reduce(operator.getitem, reference.removeprefix("#/").split("/"), schema)

    try:
        TopologicalSorter({ref: references(target(ref)) for ref in references(schema)}).prepare()
    except (LookupError, TypeError, ValueError):
        return True
    return False


class JsonOutput:
    def __init__(self, schema: dict[str, Any] | None) -> None:
        # Checking is quick, but an account of what is wrong can double with each level of nesting.
        self._validator, self._explains = None, not _is_recursive(schema)
        if schema is None:
            return
        try:
            # RegexOptions picks the engine whose time is linear in the text.
            self._validator = jsonschema_rs.validator_for(
                schema, retriever=_refuse_fetch, pattern_options=jsonschema_rs.RegexOptions()
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            cause = str(error).partition("\n")[0]
            if "regex" in cause:
                cause += " (lookahead, lookbehind and backreferences are not supported)"
            raise InputError(f"the schema cannot be used: {cause}") from None

    def score(self, event: Event) -> Score:
        if event.output is None:
            return NO_OUTPUT
        try:
            value = pydantic_core.from_json(event.output, allow_inf_nan=False)
        except ValueError as error:
            return Score(0.0, "the output is not JSON", str(error))
        if self._validator is None:
            return _VALID
        if not self._explains:
            return _FITS if self._validator.is_valid(value) else _BREAKS
        try:
            self._validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            rule = "/".join(map(str, error.schema_path))
            return Score(0.0, f"the output breaks the schema at /{rule}", excerpt(error.message))
        return _FITS
