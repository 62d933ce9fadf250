"""Kept examples, which hold users' text and so need a reviewer."""

from itertools import islice
from typing import Annotated, Self

from fastapi import APIRouter, Query
from pydantic import Field, model_validator

from antimode.errors import NotFoundError
from antimode.examples.example import Erased, ExampleList
from antimode.examples.job import Selection
from antimode.examples.retention import MAX_RECENT
from antimode.schema import Section, spelled
from antimode.web.dependencies import Actor, TheService

router = APIRouter(prefix="/v1/examples")


class Page(Selection):
    limit: int = Field(default=100, ge=1, le=1000)
    offset: int = Field(default=0, ge=0, le=1_000_000)
    random: int | None = Field(default=None, ge=1, le=MAX_RECENT)
    """In place of failures: so many at random, of any `metric`, `variant` and `window`."""

    @model_validator(mode="after")
    def _is_fair(self) -> Self:
        narrowed = self.model_dump(exclude_defaults=True).keys() - {"metric", "variant", "window"}
        if self.random and narrowed != {"random"}:
            raise ValueError("random goes only with metric, variant and window")
        return self


class EraseRequest(Section):
    id: str | None = Field(default=None, min_length=1)
    unit: str | None = Field(default=None, min_length=1)
    where: Annotated[str | None, spelled(r"(?s)[^=]*[^=\s]\s*=\s*\S.*", "ATTRIBUTE=VALUE")] = None

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.id or self.unit or self.where):
            raise ValueError("give an id, a unit or where")
        return self

    @property
    def attribute(self) -> tuple[str, str] | None:
        name, _, value = (self.where or "").partition("=")
        return (name.strip(), value.strip()) if self.where else None


@router.get("")
def list_examples(service: TheService, wanted: Annotated[Page, Query()]) -> ExampleList:
    index = service.examples.index()
    if wanted.random:
        return ExampleList(examples=service.examples.at_random(index, wanted.random, wanted))
    found = service.examples.find(index, wanted)
    return ExampleList(examples=list(islice(found, wanted.offset, wanted.offset + wanted.limit)))


@router.get("/{event_id:path}")
def get_example(service: TheService, event_id: str) -> ExampleList:
    """One for each variant that answered under this id."""
    found = list(service.examples.find(service.examples.index(), Selection(id=event_id)))
    if not found:
        raise NotFoundError("no example of that id is kept")
    return ExampleList(examples=found)


@router.post("/erase", response_model_exclude_defaults=True)
def erase_examples(service: TheService, actor: Actor, request: EraseRequest) -> Erased:
    before = {rollout.id: rollout.erased for rollout in service.rollouts.attempts()}
    erased = service.erasures.erase(request.id, request.unit, request.attribute)
    # Whose data it was is itself personal data.
    by_what = ", ".join(request.model_dump(exclude_none=True))
    actor.did("erase", "examples", f"{erased:,}, by {by_what}.")
    flags = [
        r.spec.name for r in service.rollouts.attempts() if r.erased not in ([], before.get(r.id))
    ]
    return Erased(erased=erased, flags=flags)
