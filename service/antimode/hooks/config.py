"""The `hooks` list of the configuration."""

from collections.abc import Sequence
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from antimode.hooks.alertmanager import AlertmanagerHook
from antimode.hooks.command import CommandHook
from antimode.hooks.slack import SlackHook
from antimode.hooks.webhook import WebhookHook
from antimode.schema import suggest

AnyHook = WebhookHook | CommandHook | SlackHook | AlertmanagerHook
_TYPES = [hook.model_fields["type"].default for hook in get_args(AnyHook)]


def _known_type(given: Any) -> Any:
    if isinstance(given, dict) and given.get("type") not in _TYPES:
        if "type" not in given:
            raise ValueError(f"a hook needs a type; {suggest('', _TYPES)}")
        raise ValueError(f"unknown type '{given['type']}'; {suggest(str(given['type']), _TYPES)}")
    return given


def _distinct(hooks: Sequence[AnyHook]) -> Sequence[AnyHook]:
    identities = [hook.identity for hook in hooks]
    for identity in identities:
        if identities.count(identity) > 1:
            raise ValueError(f"two hooks are both '{identity}'; give each a name of its own")
    return hooks


Hook = Annotated[AnyHook, Field(discriminator="type"), BeforeValidator(_known_type)]
Hooks = Annotated[
    Sequence[Hook],
    BeforeValidator(lambda given: () if given is None else given),
    AfterValidator(_distinct),
]
