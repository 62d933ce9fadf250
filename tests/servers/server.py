"""A server's process: started, awaited, and ended by its id."""

import os
import shutil
import socket
import subprocess
import time
import unittest
from pathlib import Path

HOST = "127.0.0.1"
PASSWORD = "only-for-tests"
INSTALLED = Path(os.environ.get("TEST_SERVERS") or Path(__file__).parents[2] / ".servers")
"""Where `.ci/install-servers` puts what Debian lacks."""


class MissingProgramError(unittest.SkipTest):
    """Raised anywhere in a test or a fixture, it skips the test."""

    def __init__(self, name):
        super().__init__(f"{name} is not installed; run .ci/install-servers")


def program(*names):
    for name in names:
        if path := shutil.which(name):
            return path
    raise MissingProgramError(names[0])


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {seconds} s")
        time.sleep(0.02)
    return value


def self_signed(folder):
    """A certificate for loopback, which is its own authority, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        f"-subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:{HOST}"
    )
    command = [program("openssl"), *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


class Server:
    """Subclasses give `command()` and `ready()`. Data and the log stay in the folder."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / "server.log"
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.process = None

    def start(self):
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, stdout=log, stderr=subprocess.STDOUT
            )
        try:
            wait_until(lambda: self.process.poll() is not None or self.ready(), seconds=180)
            if self.process.poll() is not None:
                raise RuntimeError(f"the server ended:\n{self.log.read_text()[-3000:]}")
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        """As kill -9 does."""
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
