"""A program on this machine, with the payload on its standard input."""

import asyncio
import os
import shutil
import signal
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress
from typing import Any, Literal

from pydantic import Field, field_validator

from antimode.errors import InputError
from antimode.hooks.message import Event, Message
from antimode.hooks.receiver import DeliveryError, Receiver, Variable
from antimode.schema import PositiveDuration, format_duration

_INHERITED = (
    *("PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR"),
    *("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"),
)


class CommandHook(Receiver):
    type: Literal["command"] = "command"
    command: tuple[str, ...] = Field(repr=False)
    """The program and its arguments. No shell reads them."""
    pass_env: tuple[Variable, ...] = ()
    """More environment variables for the program to inherit."""
    # Many commands act without reading their input, so by default only a revert runs one.
    events: tuple[Event, ...] = ("revert",)
    timeout: PositiveDuration = Field(30.0, le=600)

    @field_validator("command", mode="before")
    @classmethod
    def _argument_list(cls, given: Any) -> Any:
        if not isinstance(given, list | tuple) or not given:
            raise ValueError("expected a list such as [./rollback, --now]; no shell is involved")
        return given

    @property
    def target(self) -> str:
        return "\0".join(self.command)

    @property
    def drops_repeats(self) -> bool:
        """An undo that runs twice brings the canary back."""
        return False

    def undoes_without(self, event: str) -> bool:
        return "revert" in self.events and event not in self.events

    def check(self) -> None:
        if not shutil.which(self.command[0]):
            raise InputError(f"hook {self.identity}: its program is missing or not executable")
        self._environment()

    async def send(self, message: Message, seconds: float) -> None:
        try:
            process = await asyncio.create_subprocess_exec(
                *self.command,
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                env=self._environment(),
                start_new_session=True,
            )
        except OSError as error:
            raise DeliveryError(f"the command did not start: {error.strerror}") from None
        try:
            await asyncio.wait_for(process.communicate(message.payload()), seconds)
        except TimeoutError:
            limit = format_duration(self.timeout)
            raise DeliveryError(f"the command was killed after {limit}") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode:
            raise DeliveryError(f"the command exited with {process.returncode}")

    def _environment(self) -> dict[str, str]:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        return inherited | {name: self.secret(name) for name in self.pass_env}
