"""`pigeon alerts` and `pigeon briefs`."""

import time
from typing import Annotated

import typer

from homing_pigeon.cli.options import ConfigOption, JsonOption, LimitOption
from homing_pigeon.cli.printing import print_json, print_rows
from homing_pigeon.cli.state import open_context
from homing_pigeon.errors import UsageError
from homing_pigeon.protocol.alerts import SCORES, AlertFilter
from homing_pigeon.store import alerts as alert_store
from homing_pigeon.text import printable


def alerts(
    sensor: Annotated[str | None, typer.Option(metavar="NAME", help="Only this sensor's.")] = None,
    severity: Annotated[str, typer.Option(metavar="FLOOR", help=f"The least of: {', '.join(SCORES)}.")] = "info",
    limit: LimitOption = 20,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List sensors' alerts, newest first, with the jobs that ran at the time."""
    if severity.strip().lower() not in SCORES:
        raise UsageError(f"--severity is one of: {', '.join(SCORES)}.")
    wanted = AlertFilter.model_validate({"sensor": sensor, "severity_floor": severity, "limit": limit})
    rows = alert_store.list_alerts(open_context(config).db, wanted)
    if not as_json:
        rows = [row | {"fused": f"{row['fused_score']:g}", "jobs": " ".join(row["jobs"]) or None} for row in rows]
    columns = ("received_at", "sensor", "severity", "signal", "fused", "jobs", "title")
    print_rows(rows, columns, as_json=as_json, empty="No alerts.")


def briefs(limit: LimitOption = 5, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Show what the Oracle wrote about high and critical alerts, newest first."""
    rows = alert_store.latest_briefs(open_context(config).db, limit)
    if as_json:
        print_json(rows)
        return
    for row in rows:
        written = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(row["written_at"]))
        print(f"{written}, from the {row['author']}\n{printable(row['text'])}\n")
    if not rows:
        print("No briefs.")
