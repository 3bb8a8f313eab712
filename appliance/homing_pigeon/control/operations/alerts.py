"""Read sensors' alerts, and the Oracle's briefs about them."""

from typing import Any

from homing_pigeon.control.registry import Control, Limit, operation_without_settings
from homing_pigeon.protocol.severities import SeverityName

Row = dict[str, Any]


@operation_without_settings
def alerts(
    control: Control, limit: Limit = 20, sensor: str | None = None, severity: SeverityName = "info"
) -> list[Row]:
    """Sensors' alerts of at least this severity, newest first."""
    from homing_pigeon.protocol.alerts import AlertFilter
    from homing_pigeon.store import alerts as alert_store

    wanted = AlertFilter.model_validate({"sensor": sensor, "severity_floor": severity, "limit": limit})
    return alert_store.list_alerts(control.db, wanted)


@operation_without_settings
def briefs(control: Control, limit: Limit = 5) -> list[Row]:
    from homing_pigeon.store import alerts as alert_store

    return alert_store.latest_briefs(control.db, limit)
