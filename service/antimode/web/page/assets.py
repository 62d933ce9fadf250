"""The page's scripts and styles, and the policy that lets nothing else run."""

import base64
import gzip
import hashlib
import re
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

SOURCES = {
    "page.css": ("antimode.web.page", "static/page.css", "text/css"),
    "charts.js": ("antimode.web.page", "static/charts.js", "text/javascript"),
    "live.js": ("antimode.web.page", "static/live.js", "text/javascript"),
    "plotly.js": ("plotly", "package_data/plotly.min.js", "text/javascript"),
}


@dataclass
class Asset:
    text: str
    media_type: str

    @cached_property
    def digest(self) -> str:
        return base64.b64encode(hashlib.sha256(self.text.encode()).digest()).decode()

    @cached_property
    def zipped(self) -> bytes:
        return gzip.compress(self.text.encode(), 4)


@cache
def asset(name: str) -> Asset:
    package, path, media_type = SOURCES[name]
    return Asset((files(package) / path).read_text(encoding="utf-8"), media_type)


@cache
def unwanted_style_ids() -> list[str]:
    """Plotly adds inline styles for its maps, unless it finds elements with these ids."""
    return re.findall(r'getElementById\("([0-9a-f]{64})"\)', asset("plotly.js").text)


def _policy(scripts: str, styles: str, *more: str) -> str:
    # Plotly fills an empty style element by script, and draws a heatmap as a data image.
    empty = Asset("", "text/css").digest
    fixed = ["default-src 'none'", "base-uri 'none'", "img-src data:"]
    return "; ".join(
        [*fixed, f"script-src {scripts}", f"style-src {styles} 'sha256-{empty}'", *more]
    )


LIVE_POLICY = _policy(
    "'self'", "'self'", "connect-src 'self'", "form-action 'self'", "frame-ancestors 'none'"
)


def file_policy() -> str:
    charts, plotly, styles = (
        f"'sha256-{asset(name).digest}'" for name in ("charts.js", "plotly.js", "page.css")
    )
    return _policy(f"{charts} {plotly}", styles, "form-action 'none'")
