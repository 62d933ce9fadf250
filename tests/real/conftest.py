"""Checks against the real programs. `make test-real` runs them, and pytest alone finds none."""

import socket

import pytest


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    """The controllers listen on every interface."""
    if [name for _, name in socket.if_nameindex() if name != "lo"]:
        pytest.exit("these need a network namespace of their own: run `make test-real`", 2)
