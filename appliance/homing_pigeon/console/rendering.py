"""Render templates so that whatever a sender or a job wrote stays text, and word times and sizes for a reader."""

import time
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.responses import HTMLResponse

from homing_pigeon.text import printable

# For each status of a job: its name on a page, and the colour of its badge.
STATUSES = {
    "running": ("Running", "busy"),
    "queued": ("Queued", "plain"),
    "held": ("Held", "warn"),
    "ok": ("Succeeded", "good"),
    "failed": ("Failed", "bad"),
    "timed_out": ("Timed out", "bad"),
    "rejected": ("Rejected", "warn"),
    "cancelled": ("Cancelled", "plain"),
    "interrupted": ("Interrupted", "warn"),
    "remediated": ("Quarantined", "bad"),
}


def render(template: str, status: int, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(_environment().get_template(template).render(values), status)


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    for unit, length, below in (("s", 1, 60), ("min", 60, 3600), ("h", 3600, 2 * 86_400)):
        if seconds < below:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds // 86_400:.0f} days"


def ago(moment: float) -> str:
    passed = time.time() - moment
    return "just now" if passed < 60 else f"{duration(passed)} ago"


def clock(moment: float, form: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    return time.strftime(form, time.localtime(moment))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _as_text(value: object) -> object:
    """Spell out terminal codes and bidirectional marks in every value. Jinja escapes the markup afterwards."""
    return value if isinstance(value, Markup) else printable(str(value))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("homing_pigeon.console"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"duration": duration, "ago": ago, "clock": clock, "counted": count}
    environment.globals |= {"STATUSES": STATUSES, "now": time.time}
    return environment
