"""An application's side of an Antimode rollout: arms, shadow calls, events and feedback."""

from antimode_client.answers import Call
from antimode_client.async_client import AsyncClient
from antimode_client.base import Result, Stats
from antimode_client.client import Client

__all__ = ["AsyncClient", "Call", "Client", "Result", "Stats"]
