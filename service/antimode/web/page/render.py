"""Templates, in which every value is escaped."""

import json
from functools import cache, partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from antimode.events.slices import ALL
from antimode.guard.report import wording
from antimode.schema import format_duration
from antimode.web.page import assets, charts, words
from antimode.web.page.decision import gauge


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("antimode.web.page"),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = [words.ago, words.check_name, words.counted, words.measure, words.percent, words.utc]
    environment.filters |= {function.__name__: function for function in filters} | {
        "commas": "{:,}".format,
        "duration": format_duration,
        "json": partial(json.dumps, separators=(",", ":"), allow_nan=False, ensure_ascii=False),
    }
    environment.globals |= {
        "ALL": ALL,
        "assets": assets,
        "charts": charts,
        "gauge": gauge,
        "wording": wording,
    }
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.html").render(values)
