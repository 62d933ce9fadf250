"""The page's script and styles, and the policy that lets nothing else run."""

import base64
import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

MEDIA_TYPES = {"page.css": "text/css", "live.js": "text/javascript", "review.js": "text/javascript"}
_NOTHING = "default-src 'none'; base-uri 'none'; img-src data:"
LIVE_POLICY = (
    f"{_NOTHING}; script-src 'self'; style-src 'self'; connect-src 'self'; form-action 'self'; "
    "frame-ancestors 'none'"
)


@dataclass
class Asset:
    text: str

    @cached_property
    def digest(self) -> str:
        return base64.b64encode(hashlib.sha256(self.text.encode()).digest()).decode()


@cache
def asset(name: str) -> Asset:
    return Asset((files("antimode.web.page") / "static" / name).read_text(encoding="utf-8"))


def file_policy() -> str:
    return f"{_NOTHING}; style-src 'sha256-{asset('page.css').digest}'; form-action 'none'"
