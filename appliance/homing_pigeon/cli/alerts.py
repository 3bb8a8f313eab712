"""`pigeon alerts` and `pigeon briefs`."""

import time
from typing import Annotated, cast

from homing_pigeon.cli.options import ConfigOption, JsonOption, LimitOption, Option
from homing_pigeon.cli.printing import print_json, print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.control.operations import alerts as operations
from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.severities import SCORES, SeverityName
from homing_pigeon.text import printable


def alerts(
    sensor: Annotated[str | None, Option(metavar="NAME", help="Only this sensor's.")] = None,
    severity: Annotated[str, Option(metavar="FLOOR", help=f"The least of: {', '.join(SCORES)}.")] = "info",
    limit: LimitOption = 20,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List sensors' alerts, newest first, with the jobs that ran at the time."""
    if (floor := severity.strip().lower()) not in SCORES:
        raise UsageError(f"--severity is one of: {', '.join(SCORES)}.")
    with open_box(config, quiet=as_json) as client:
        rows = client.call(operations.alerts, limit, sensor, cast(SeverityName, floor))
    if not as_json:
        rows = [row | {"fused": f"{row['fused_score']:g}", "jobs": " ".join(row["jobs"]) or None} for row in rows]
    columns = ("received_at", "sensor", "severity", "signal", "fused", "jobs", "title")
    print_rows(rows, columns, as_json=as_json, empty="No alerts.")


def briefs(limit: LimitOption = 5, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show what the Oracle wrote about high and critical alerts, newest first."""
    with open_box(config, quiet=as_json) as client:
        rows = client.call(operations.briefs, limit)
    if as_json:
        print_json(rows)
        return
    for row in rows:
        written = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(row["written_at"]))
        print(f"{written}, from the {row['author']}\n{printable(row['text'])}\n")
    if not rows:
        print("No briefs.")
