import base64
import hashlib

import httpx

from tests.servers.server import INSTALLED, PASSWORD, Server, program


class Oauth2Proxy(Server):
    """It knows one user, from a password file in place of an identity provider."""

    def __init__(self, folder, *, user, groups, options):
        super().__init__(folder)
        self.url = f"http://{self.address}"
        hashed = base64.b64encode(hashlib.sha1(PASSWORD.encode()).digest()).decode()
        (self.folder / "users").write_text(f"{user}:{{SHA}}{hashed}\n")
        self._options = [*options, *(f"--htpasswd-user-group={group}" for group in groups)]

    def command(self):
        return [
            program(str(INSTALLED / "sso/bin/oauth2-proxy"), "oauth2-proxy"),
            f"--http-address={self.address}",
            *("--htpasswd-file=users", "--email-domain=*"),
            # It must have a provider, which it never calls.
            *("--provider=github", "--client-id=none", "--client-secret=none"),
            *("--cookie-secure=false", f"--cookie-secret={'x' * 32}"),
            *self._options,
        ]

    def ready(self):
        try:
            return httpx.get(f"{self.url}/ping", trust_env=False).is_success
        except httpx.TransportError:
            return False
