"""What the demo's configuration runs on all text before it is kept."""

import re

_EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+")


def redact(text: str) -> str:
    return _EMAIL.sub("[email]", text)
