"""The senses of a running box. A box with no sensors loads the resource sense and nothing more."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from homing_pigeon.config.sections import SensorProfile
from homing_pigeon.context import AppContext
from homing_pigeon.protocol.admission import ANSWER_WITHIN_SEC
from homing_pigeon.protocol.alerts import MAX_ALERT_BYTES, Alert, AlertFilter
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.protocol.sealing import Opened
from homing_pigeon.protocol.signing import compact
from homing_pigeon.senses import resources
from homing_pigeon.senses.intake import AlertIntake
from homing_pigeon.store import alerts, audit
from homing_pigeon.threads import Thread, start_thread

if TYPE_CHECKING:
    from homing_pigeon.extensions.loading import Extension
    from homing_pigeon.llm.client import LocalModel

log = logging.getLogger(__name__)

INBOX = "local-inbox"
MAX_ANSWERED = 100
STOP_WAIT_SEC = 5

_OBJECT_BYTES = 128  # what a nested object counts for, since a sender verifies only so many
_ANSWERED = ("sensor", "severity", "title", "detail", "signal", "signal_description", "weight", "score")


class Senses:
    def __init__(self, context: AppContext, model: "LocalModel") -> None:
        self._context = context
        self._model = model
        self._stop = threading.Event()
        self._closers: list[Callable[[], object]] = []
        self._threads: list[Thread] = []
        self._extensions: dict[str, Extension] = {}
        self._declared: dict[str, Mapping[str, str] | None] = {}
        self._intake = AlertIntake(context, self._declared, self._request_brief)
        self._briefing, self._fetching = threading.Lock(), threading.Lock()
        self._briefs_pending = threading.Event()
        # Not left to `start`: a transport may bring an alert before then, and it must meet its manifest.
        for name in (name for name, sensor in context.settings.sensors.items() if sensor.enabled):
            self._load_extension(name)

    def start(self) -> None:
        settings = self._context.settings
        if settings.local_signals:
            (settings.base_dir / INBOX).mkdir(mode=0o700, exist_ok=True)
        if settings.local_signals and settings.sensors:
            self._open_listeners()
        start_thread("resource sense", self._watch_resources, retry_until=self._context.stopping)
        for extension in self._extensions.values():
            self._start_extension(extension)
        self._fetch_sources()
        if alerts.next_pending_brief(self._context.db):
            self._request_brief()

    def stop(self) -> None:
        self._stop.set()
        self._briefs_pending.set()
        for close in self._closers:
            close()
        deadline = time.monotonic() + STOP_WAIT_SEC
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def accept(self, opened: Opened, transport: str) -> None:
        """Take a verified `sensor_alert` job whose header and age have been checked. It is never answered."""
        self._intake.take(opened, transport)

    def query(self, request: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The alerts that answer a `senses` query. Raises Rejection for a filter that cannot be read."""
        try:
            wanted = AlertFilter.model_validate(dict(request))
        except ValidationError as invalid:
            raise Rejection(f"{invalid.errors()[0]['loc'][0]} is not valid") from None
        wanted = wanted.model_copy(update={"limit": min(wanted.limit, MAX_ANSWERED)})
        answers, room = [], MAX_ALERT_BYTES
        for alert in alerts.list_alerts(self._context.db, wanted, by_score=True):
            answer = {name: alert[name] for name in _ANSWERED}
            answer |= {name: format_time(alert[name]) for name in ("observed_at", "received_at")}
            detail = compact(alert["detail"])
            if (size := len(detail) + _OBJECT_BYTES * (detail.count("{") - 1)) > room:
                answer["detail"], size = {"omitted": "the answer is full; ask for fewer alerts"}, 0
            room -= size
            answers.append(answer)
        return answers

    def sweep(self, now: float) -> None:
        settings = self._context.settings
        oldest = now - settings.output_retention_days * 86_400
        # The hourly cap and the cooldowns are counted from the alerts themselves.
        pauses = [sensor.profile.cooldown_sec for sensor in settings.sensors.values()]
        counted = now - max(3600, settings.local_wake_cooldown_sec, settings.resources.cooldown_sec, *pauses)
        alerts.expire(self._context.db, min(oldest, counted), now - max(ANSWER_WITHIN_SEC, settings.max_job_age_sec))
        for path in (settings.base_dir / INBOX / "refused").glob("*"):
            if path.is_file() and path.stat().st_ctime < oldest:
                path.unlink(missing_ok=True)
        self._fetch_sources()

    def _open_listeners(self) -> None:
        from homing_pigeon.senses.listeners import InboxListener, SocketListener

        settings = self._context.settings
        listeners: list[InboxListener | SocketListener] = [
            InboxListener(settings.base_dir / INBOX, self._intake.take_local)
        ]
        if settings.local_signal_port and any(sensor.enabled for sensor in settings.sensors.values()):
            listeners.append(SocketListener(settings.local_signal_port, self._intake.take_local))
        for listener in listeners:
            self._closers.append(listener.close)
            self._threads.append(start_thread(listener.name, listener.serve, retry_until=self._context.stopping))

    def _watch_resources(self) -> None:
        meter = resources.ResourceMeter(self._context.settings.base_dir)
        while not self._stop.is_set():
            limits = self._context.settings.resources
            for signal, share in meter.read().items() if limits.enabled else ():
                if share >= limits.threshold:
                    severity, description = resources.SIGNALS[signal]
                    members = {"sensor": resources.SENSOR, "signal": signal, "severity": severity}
                    members |= {"title": f"{signal} is {share:.0%} used", "observed_at": format_time(time.time())}
                    detail = {"used": round(share, 3), "threshold": limits.threshold}
                    profile = SensorProfile(cooldown_sec=limits.cooldown_sec, max_per_hour=0)
                    self._intake.file(Alert.model_validate(members | {"detail": detail}), profile, 1, description)
            self._stop.wait(resources.SAMPLE_SEC)

    def _load_extension(self, name: str) -> None:
        from homing_pigeon.extensions.loading import files_behind, find_folder, load_extension
        from homing_pigeon.extensions.manifest import ExtensionRefused

        settings, config_files = self._context.settings, files_behind(self._context.config.loaded)
        try:
            if find_folder(name, settings):
                self._extensions[name] = extension = load_extension(name, settings, "sense", config_files)
                self._declared[name] = {signal.name: signal.description for signal in extension.manifest.signals}
        except ExtensionRefused as refusal:
            log.error("%s", refusal)
            audit.record(
                self._context.db,
                "extension_refused",
                name,
                str(refusal),
                keep=settings.security.audit_max_lines,
                is_refusal=True,
            )
            self._declared[name] = None

    def _start_extension(self, extension: "Extension") -> None:
        from homing_pigeon.extensions.loading import run_sense

        settings = self._context.settings
        if extension.manifest.entry and not settings.local_signals:
            log.error("the extension %s is not started: it needs local_signals to be true", extension.name)
        elif extension.manifest.entry:
            work = partial(run_sense, extension, settings, settings.base_dir / INBOX, self._stop)
            self._threads.append(start_thread(f"extension {extension.name}", work, retry_until=self._context.stopping))

    def _fetch_sources(self) -> None:
        def fetch() -> None:
            from homing_pigeon.extensions.sources import Sources

            with self._fetching:
                for extension in self._extensions.values():
                    Sources(self._context, extension).fetch_missing()

        setting = self._context.settings.extension_sources
        wanted = self._model.available if setting == "auto" else setting
        if self._extensions and wanted and not self._fetching.locked():
            start_thread("extension sources", fetch, retry_until=self._context.stopping)

    def _request_brief(self) -> None:
        self._briefs_pending.set()
        if self._briefing.acquire(blocking=False):  # never released: the first serious alert starts the one writer
            start_thread("briefs", self._write_briefs, retry_until=self._context.stopping)

    def _write_briefs(self) -> None:
        from homing_pigeon.senses.briefs import write_pending_briefs

        while not self._stop.is_set():
            self._briefs_pending.clear()
            write_pending_briefs(self._context, self._model, self._find_passages)
            self._briefs_pending.wait()

    def _find_passages(self, sensor: str, words: str) -> str:
        from homing_pigeon.extensions.sources import Sources

        return Sources(self._context, self._extensions[sensor]).passages(words) if sensor in self._extensions else ""
