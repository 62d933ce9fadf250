"""Templates, in which every value is escaped."""

import json
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from antimode.events.slices import ALL
from antimode.guard.report import wording
from antimode.guard.report.markdown import wear
from antimode.monitor.profile import ABOUT_OVERFLOW
from antimode.rubric.batch import OVERFLOW
from antimode.schema import format_duration
from antimode.web.page import assets, charts, deliveries, markup, words
from antimode.web.page.decision import gauge
from antimode.web.page.distributions import around


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("antimode.web.page"),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters: list[Callable[..., Any]]
    filters = [words.ago, words.check_name, words.counted, words.measure, words.percent, words.utc]
    filters += [words.short_utc, words.stamp, markup.isolated, markup.labelled, markup.prose]
    environment.filters |= {function.__name__: function for function in filters} | {
        "commas": "{:,}".format,
        "duration": format_duration,
        "json": partial(json.dumps, separators=(",", ":"), allow_nan=False, ensure_ascii=False),
    }
    environment.globals |= {
        "ALL": ALL,
        "ABOUT_OVERFLOW": ABOUT_OVERFLOW,
        "OVERFLOW": OVERFLOW,
        "around": around,
        "assets": assets,
        "hooks": deliveries,
        # A report that is written to a file has no caller, and no button.
        "may_act": False,
        "reads_text": True,
        "charts": charts,
        "gauge": gauge,
        "wear": wear,
        "wording": wording,
    }
    return environment


def render(template: str, **values: Any) -> str:
    return markup.in_reading_order(_environment().get_template(f"{template}.html").render(values))
