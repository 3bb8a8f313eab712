"""Check a signed alert's key, signal and id, apply the sensor's limits, and record it."""

import logging
import time
from collections.abc import Callable, Mapping

from homing_pigeon.config.sections import Sensor, SensorProfile
from homing_pigeon.context import AppContext
from homing_pigeon.events import AlertFiled, MessageRefused
from homing_pigeon.protocol.admission import Rules, check_header, read_shape
from homing_pigeon.protocol.alerts import MAX_ALERT_BYTES, Alert, SignedAlert
from homing_pigeon.protocol.errors import Rejection, Unverified
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.protocol.keys import Key
from homing_pigeon.protocol.sealing import Opened, open_message
from homing_pigeon.protocol.severities import SCORES, WAKING_SEVERITIES
from homing_pigeon.store import alerts, audit
from homing_pigeon.store.revocations import is_revoked
from homing_pigeon.text import one_line

log = logging.getLogger(__name__)

# By sensor: its manifest's signals with their descriptions, or None if its extension was refused.
Declared = Mapping[str, Mapping[str, str] | None]

_TOO_LARGE = f"an alert is at most {MAX_ALERT_BYTES // 1024} KiB"


class AlertIntake:
    def __init__(self, context: AppContext, declared: Declared, request_brief: Callable[[], object]) -> None:
        self._context = context
        self._declared = declared
        self._request_brief = request_brief

    def take_local(self, content: bytes, listener: str) -> bool:
        """Admit signed text that came from a local listener. Return False if it was refused."""
        try:
            opened = self._open_local(content)
        except (Unverified, Rejection) as refusal:
            self._refuse(refusal, "", listener)
            return False
        return self.take(opened, listener)

    def take(self, opened: Opened, transport: str) -> bool:
        """Admit a verified alert.

        Return False if it was refused. One that a floor, a cooldown or a cap drops counts as taken.
        """
        try:
            if len(opened.text) > MAX_ALERT_BYTES:
                raise Rejection(_TOO_LARGE, "too_large")
            alert = read_shape(SignedAlert, opened.payload)
            sensor = self._sensor_of(alert, opened.key)
            self.file(alert, sensor.profile, sensor.weight, self._description_of(alert))
        except Rejection as refusal:
            self._refuse(refusal, opened.key.name, transport)
            return False
        return True

    def file(self, alert: Alert, profile: SensorProfile, weight: float, description: str | None) -> None:
        """Record an alert unless a limit drops it, and ask for a brief if it is serious."""
        db, settings, now = self._context.db, self._context.settings, time.time()
        with db.transaction():
            if isinstance(alert, SignedAlert) and not alerts.remember_id(
                db, alert.sensor, alert.job_id, alert.issued_at
            ):
                raise Rejection(f"the id {alert.job_id} was used before", "replay")
            if limit := self._limit_on(alert, profile, now):
                if isinstance(alert, SignedAlert):
                    self._note("alert_dropped", alert.sensor, f"{alert.job_id}, by {limit}", logging.INFO)
                return
            window_sec = settings.dri.triggers.sensor_fused_score.window_sec
            filed = alerts.add_alert(db, alert, description, weight, now, window_sec)
            needs_brief = alert.severity in WAKING_SEVERITIES and alerts.queue_brief(
                db, filed, settings.local_wake_cooldown_sec
            )
        log.info("alert from %s: %s, fused score %g", alert.sensor, alert.severity, filed["fused_score"])
        self._context.events.publish(
            AlertFiled(alert.sensor, alert.severity, alert.title, filed["fused_score"], tuple(filed["jobs"]))
        )
        if needs_brief:
            self._request_brief()

    def _open_local(self, content: bytes) -> Opened:
        if len(content) > MAX_ALERT_BYTES:
            raise Unverified("too_large", _TOO_LARGE)
        settings = self._context.settings
        opened = open_message(content.decode(errors="replace"), "", settings.keyring)
        if is_revoked(self._context.db, opened.key):
            raise Unverified("bad_signature", f"the key {opened.key.name} is revoked")
        if opened.payload.get("kind") != "sensor_alert":
            raise Rejection("this listener takes alerts only", "policy")
        audience = settings.runner_id if settings.security.modes.audience == "enforce" else None
        subject = Subject("job", opened.payload.get("job_id", ""))
        check_header(opened, subject, Rules(True, settings.max_job_age_sec, audience), time.time())
        return opened

    def _sensor_of(self, alert: Alert, key: Key) -> Sensor:
        sensor = self._context.settings.sensors.get(alert.sensor)
        if sensor is None or not sensor.enabled:
            raise Rejection(f"the sensor {alert.sensor} is not enabled in `sensors`", "policy")
        if not key.answers_to(sensor.key_id):
            raise Rejection(f"this is not the key of the sensor {alert.sensor}", "policy")
        return sensor

    def _description_of(self, alert: Alert) -> str | None:
        if alert.sensor not in self._declared:
            return None
        if (signals := self._declared[alert.sensor]) is None:
            raise Rejection(f"the extension {alert.sensor} was refused; see `pigeon inspect review`", "policy")
        if alert.signal is not None and alert.signal not in signals:
            raise Rejection(f"the manifest of {alert.sensor} does not declare the signal {alert.signal}", "policy")
        return signals.get(alert.signal or "")

    def _limit_on(self, alert: Alert, profile: SensorProfile, now: float) -> str | None:
        """The setting that drops it, if any does."""
        if SCORES[alert.severity] < SCORES[profile.severity_floor]:
            return "severity_floor"
        if profile.cooldown_sec and alerts.signalled_since(self._context.db, alert, now - profile.cooldown_sec):
            return "cooldown_sec"
        if 0 < profile.max_per_hour <= alerts.count_since(self._context.db, alert.sensor, now - 3600):
            return "max_per_hour"
        return None

    def _refuse(self, refusal: Unverified | Rejection, key_name: str, transport: str) -> None:
        self._note("alert_rejected", key_name or transport, str(refusal), logging.WARNING)
        self._context.events.publish(MessageRefused(refusal.reason, transport, isinstance(refusal, Rejection)))

    def _note(self, event: str, ident: str, detail: str, level: int) -> None:
        log.log(level, "%s (%s): %s", event.replace("_", " "), ident, one_line(detail, 300))
        audit.record(
            self._context.db,
            event,
            ident,
            detail,
            keep=self._context.settings.security.audit_max_lines,
            is_refusal=True,
        )
