"""What is measured. Counters follow events; gauges are read when Prometheus asks, so a job pays nothing for them.

A label holds one of our own words or a transport's name, never a job's id or anything that a sender wrote.
"""

import itertools
import logging
import platform
import time
from collections.abc import Iterable, Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily

from homing_pigeon import __version__, events
from homing_pigeon.context import AppContext
from homing_pigeon.control.health import Health
from homing_pigeon.protocol.errors import Silence
from homing_pigeon.protocol.fields import Severity
from homing_pigeon.store.database import StoreError
from homing_pigeon.store.statistics import statistics

log = logging.getLogger(__name__)

_SECONDS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 1800, 7200, 86_400)
_SEVERITIES = get_args(get_args(Severity)[0])
_REFUSALS = (
    *get_args(Silence),
    *("untrusted_sender", "unreadable", "invalid", "cleartext", "audience", "policy"),
    *("paused", "quota", "rate_limit", "replay", "reused_id"),
)
_CORRECT = {True: "true", False: "false", None: "unscored"}


def build_registry(context: AppContext, health: Health) -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    build = {"version": __version__, "python": platform.python_version(), "profile": context.settings.profile or ""}
    Info("pigeon_build", "What is running.", registry=registry).info(build)
    registry.register(_Gauges(context, health))
    _count_jobs(registry, context.events)
    _count_oracle(registry, context.events)
    _count_guards(registry, context.events, list(health.statuses()))
    return registry


def _counter(registry: CollectorRegistry, name: str, meaning: str, **labels: Iterable[str]) -> Counter:
    """Make a counter with each series at zero, since `increase` misses an event that creates its series."""
    counter = Counter(f"pigeon_{name}_total", meaning, list(labels), registry=registry)
    for values in itertools.product(*labels.values()) if labels else ():
        counter.labels(*values)
    return counter


def _words(event: type, field: str) -> tuple[str, ...]:
    return get_args(event.__annotations__[field])


def _count_jobs(registry: CollectorRegistry, bus: events.Events) -> None:
    jobs = _counter(registry, "jobs", "Jobs that ended. Pings are not counted.", outcome=get_args(events.Outcome))
    run_time = Histogram("pigeon_job_duration_seconds", "How long jobs ran.", buckets=_SECONDS, registry=registry)
    delivery = Histogram(
        "pigeon_job_delivery_seconds",
        "From a job's arrival to its result's delivery.",
        registry=registry,
        buckets=_SECONDS,
    )

    def finished(job: events.JobFinished) -> None:
        if job.kind == "ping":
            return
        jobs.labels(job.outcome).inc()
        if job.duration_sec > 0 and job.outcome not in ("rejected", "interrupted"):
            run_time.observe(job.duration_sec)

    bus.subscribe(events.JobFinished, finished)
    bus.subscribe(events.ResultDelivered, lambda result: delivery.observe(max(0, result.seconds_since_arrival)))


def _count_oracle(registry: CollectorRegistry, bus: events.Events) -> None:
    opinions = _counter(
        registry,
        "oracle_opinions",
        "Predictions, and whether they came true.",
        verdict=("likely_success", "likely_failure"),
        correct=("true", "false"),
    )
    opinions.labels("no_opinion", _CORRECT[None])
    repairs = _counter(registry, "oracle_repairs", "Jobs that the Oracle repaired.")
    verdicts = _counter(registry, "judge_verdicts", "Jobs that were judged.", verdict=("pass", "flagged", "blocked"))
    budgets = _counter(
        registry, "budgets_spent", "Requests that met a spent budget.", budget=_words(events.BudgetSpent, "budget")
    )

    def scored(opinion: events.OpinionScored) -> None:
        opinions.labels(opinion.verdict, _CORRECT[opinion.correct]).inc()
        if opinion.repaired:
            repairs.inc()

    def judged(job: events.JobJudged) -> None:
        verdict = "flagged" if job.objections else "pass"
        verdicts.labels("blocked" if job.blocked else verdict).inc()

    bus.subscribe(events.OpinionScored, scored)
    bus.subscribe(events.JobJudged, judged)
    bus.subscribe(events.BudgetSpent, lambda spent: budgets.labels(spent.budget).inc())


def _count_guards(registry: CollectorRegistry, bus: events.Events, transports: list[str]) -> None:
    refused = _counter(registry, "messages_refused", "Messages turned away.", transport=transports, reason=_REFUSALS)
    remediations = _counter(
        registry,
        "remediations",
        "Tripwires that a job crossed, and what was done.",
        tripwire=_words(events.Remediated, "tripwire"),
        act=_words(events.Remediated, "act"),
    )
    alerts = _counter(registry, "alerts", "Sensors' alerts that were filed.", severity=_SEVERITIES)
    pages = _counter(registry, "pages", "Attempts to page the owner.", delivered=("true", "false"))
    bus.subscribe(events.MessageRefused, lambda message: refused.labels(message.transport, message.reason).inc())
    bus.subscribe(events.Remediated, lambda done: remediations.labels(done.tripwire, done.act).inc())
    bus.subscribe(
        events.AlertFiled,
        lambda alert: alerts.labels(alert.severity if alert.severity in _SEVERITIES else "other").inc(),
    )
    bus.subscribe(events.PageSent, lambda page: pages.labels(str(page.delivered).lower()).inc())


class _Gauges:
    def __init__(self, context: AppContext, health: Health) -> None:
        self._context = context
        self._health = health

    def collect(self) -> Iterator[GaugeMetricFamily]:
        now = time.time()
        yield from self._transports(now)
        try:
            for name, meaning, value in statistics(self._context.db, now):
                yield GaugeMetricFamily(f"pigeon_{name}", meaning, value)
        except StoreError as error:
            log.warning("some metrics are missing: %s", error)

    def _transports(self, now: float) -> Iterator[GaugeMetricFamily]:
        up = GaugeMetricFamily("pigeon_transport_up", "1 while the transport is alive.", labels=["transport"])
        last = GaugeMetricFamily(
            "pigeon_transport_last_success_timestamp_seconds",
            "When it last connected, polled or renewed. Absent until it has.",
            labels=["transport"],
        )
        for name, status in self._health.statuses().items():
            up.add_metric([name], status.fault(self._context.settings, now) is None)
            if status.alive_at is not None:
                last.add_metric([name], status.alive_at)
        yield from (up, last)
