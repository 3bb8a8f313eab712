"""Decide which events are worth a page, and word them."""

import time
from collections import deque
from collections.abc import Callable

from homing_pigeon import events
from homing_pigeon.config.sections import Triggers
from homing_pigeon.senses.resources import SENSOR as RESOURCE_SENSOR


class PageTriggers:
    """Calls `report(topic, detail)` from the publisher's thread. Each topic has its own cooldown."""

    def __init__(self, triggers: Triggers, report: Callable[[str, str], object]) -> None:
        self._triggers = triggers
        self._report = report
        self._probes: deque[float] = deque(maxlen=triggers.key_probe.threshold)

    def follow(self, triggers: Triggers) -> None:
        """Use new settings from now on."""
        self._triggers = triggers
        self._probes = deque(self._probes, maxlen=triggers.key_probe.threshold)

    def watch(self, source: events.Events) -> None:
        source.subscribe(events.MessageRefused, self._refused)
        source.subscribe(events.JobJudged, self._judged)
        source.subscribe(events.JobFinished, self._finished)
        source.subscribe(events.Remediated, self._remediated)
        source.subscribe(events.AlertFiled, self._alerted)
        source.subscribe(events.BriefWritten, self._briefed)
        source.subscribe(events.OwnerNeeded, lambda need: self._report(f"needs you ({need.topic})", need.advice))

    def _fire(self, trigger: str, detail: str) -> None:
        if getattr(self._triggers, trigger).enabled:
            self._report(trigger, detail)

    def _refused(self, refusal: events.MessageRefused) -> None:
        if refusal.signed and refusal.reason in ("cleartext", "reused_id"):  # these never reach the ledger
            self._fire("refusal", f"A signed message was refused ({refusal.reason}). See `pigeon inspect refusals`.")
        elif not refusal.signed and refusal.reason in ("bad_signature", "undecryptable"):
            self._probed(refusal.transport)

    def _probed(self, transport: str) -> None:
        trigger, now = self._triggers.key_probe, time.monotonic()
        self._probes.append(now)
        if len(self._probes) == trigger.threshold and now - self._probes[0] <= trigger.window_sec:
            self._fire(
                "key_probe",
                f"{trigger.threshold} or more badly signed messages came within {trigger.window_sec:g} s,"
                f" the last by {transport}. See `pigeon inspect refusals`.",
            )

    def _judged(self, verdict: events.JobJudged) -> None:
        if verdict.blocked:
            self._fire("judge_block", f"The judge blocked job {verdict.job_id}: {'; '.join(verdict.objections)}")

    def _finished(self, job: events.JobFinished) -> None:
        if job.outcome == "rejected":
            self._fire("refusal", f"Job {job.job_id} was rejected. See `pigeon show {job.job_id}`.")

    def _remediated(self, trip: events.Remediated) -> None:
        escaped = trip.tripwire == "confinement_escape" and self._triggers.confinement_violation.enabled
        self._fire(
            "confinement_violation" if escaped else "remediation",
            f"Job {trip.job_id} tripped {trip.tripwire} and was {trip.act}: {trip.detail}",
        )

    def _alerted(self, alert: events.AlertFiled) -> None:
        running = f" Running: {', '.join(alert.running_jobs)}." if alert.running_jobs else ""
        if alert.sensor == RESOURCE_SENSOR:
            self._fire("resource_pressure", f"{alert.title}.{running}")
        elif alert.fused_score >= self._triggers.sensor_fused_score.threshold:
            story = f"{alert.sensor} ({alert.severity}): {alert.title}. Fused score {alert.fused_score:g}.{running}"
            self._fire("sensor_fused_score", story)

    def _briefed(self, brief: events.BriefWritten) -> None:
        if brief.sensor != RESOURCE_SENSOR:  # its alerts page through `resource_pressure`, if at all
            self._report(f"brief ({brief.sensor})", brief.text)
