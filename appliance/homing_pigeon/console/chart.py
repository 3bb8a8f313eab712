"""Lay out the chart of the Oracle's accuracy. Places are percentages, so it fits any width with text of one size."""

from typing import NamedTuple

from homing_pigeon.console.rendering import clock
from homing_pigeon.control.operations.overview import AccuracyHistory

_LABELS = {"second": "%H:%M:%S", "minute": "%H:%M", "hour": "%d %b %H:%M", "day": "%d %b", "week": "%d %b %Y"}


class ChartPoint(NamedTuple):
    x: float
    y: float  # from the top
    when: str
    right: int
    scored: int


def accuracy_points(history: AccuracyHistory) -> list[ChartPoint]:
    if not history.scores:
        return []
    first, span = history.scores[0][0], history.scores[-1][0] - history.scores[0][0]
    return [
        ChartPoint(
            x=round(100 * (start - first) / span, 2) if span else 50,
            y=round(100 * wrong / (right + wrong), 2),
            when=clock(start, _LABELS[history.period]),
            right=right,
            scored=right + wrong,
        )
        for start, right, wrong in history.scores
    ]
