"""A browser's proof that it once gave the token. Any replica can check it, and none stores it."""

import hashlib
import secrets

from fastapi import Request
from itsdangerous import TimestampSigner
from pydantic import SecretStr

COOKIE = "antimode_session"
LIFETIME = 12 * 3600


class Sessions:
    def __init__(self, token: SecretStr) -> None:
        # A slow hash, so that a cookie is of little help in guessing the token.
        secret = token.get_secret_value().encode()
        key = hashlib.scrypt(secret, salt=COOKIE.encode(), n=2**14, r=8, p=1)
        self._signer = TimestampSigner(key, digest_method=hashlib.sha256)

    def issue(self) -> str:
        return self._signer.sign(secrets.token_urlsafe(12)).decode()

    def valid(self, cookie: str) -> bool:
        return self._signer.validate(cookie, max_age=LIFETIME)


def root_of(request: Request) -> str:
    """Every link is relative, so the page also works behind a proxy that strips a prefix."""
    path: str = request.scope["path"]
    return "../" * (path.count("/") - 1) or "./"
