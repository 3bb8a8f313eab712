"""The severities of alerts, from the least, and what each scores."""

from typing import Literal

SeverityName = Literal["info", "low", "medium", "high", "critical"]
SCORES = {"info": 0.5, "low": 1.0, "medium": 2.0, "high": 3.0, "critical": 4.0}
WAKING_SEVERITIES = ("high", "critical")
