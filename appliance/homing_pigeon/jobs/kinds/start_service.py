"""`start_service`: run a script as a service, and answer once its ports do, or once it has ended."""

import time
from dataclasses import replace
from typing import cast

from homing_pigeon.execution.network.variables import PROXY_PORT
from homing_pigeon.jobs.kinds import Completion, StartedJob
from homing_pigeon.jobs.kinds.exec import ExecKind
from homing_pigeon.jobs.services.answers import failure, report
from homing_pigeon.jobs.services.registry import RunningService
from homing_pigeon.jobs.spec import JobSpec
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.protocol.service_jobs import StartService

DEFAULT_LIFETIME_SEC = 8 * 3600
READY_WAIT_SEC = 30  # under the time that an MCP call waits
_PORTLESS_WAIT_SEC = 1  # long enough to see most scripts fail at their start
_PROBE_EVERY_SEC = 0.05
_END_WAIT_SEC = 15


class StartServiceKind(ExecKind):
    model = StartService

    def resolve(self, spec: JobSpec) -> JobSpec:
        if spec.open_network:
            raise Rejection(
                "a service needs the sandbox's own network, or the whole machine could reach its ports; the owner"
                " could set security.modes.confinement to enforce and security.confinement.network to none",
                "policy",
            )
        if PROXY_PORT in cast(StartService, spec.job).ports:
            raise Rejection(f"port {PROXY_PORT} is the proxy's in every sandbox; use another")
        return replace(super().resolve(spec), timeout_sec=spec.job.timeout_sec or DEFAULT_LIFETIME_SEC)

    def title(self, spec: JobSpec) -> str:
        return f"start service {cast(StartService, spec.job).name}: {super().title(spec)}"

    def run(self, job: StartedJob) -> Completion:
        try:
            service = job.start_service()
        except Rejection as refusal:
            return failure(job, f"The service was not started: {refusal}.")
        silent = _wait_for_ports(job, service)
        if halt := job.cancel_token.halt:
            service.cancel_token.cancel(halt, job.cancel_token.detail)
            service.ended.wait(_END_WAIT_SEC)
            completion = report(job, service.record, exit_code=-1)
            ending = replace(completion.run.ending, halt=halt, detail=job.cancel_token.detail)
            return replace(completion, run=replace(completion.run, ending=ending))
        if service.ended.is_set():
            return _report_early_end(job, service)
        if silent:
            remark = f"Nothing listens on {_ports(silent)} after {READY_WAIT_SEC} s. Read its logs again, or stop it."
            return report(job, service.record, exit_code=1, remark=remark)
        ports = list(service.record.ports)
        remark = f"Your later jobs in this workspace reach it on localhost, {_ports(ports)}." if ports else ""
        return report(job, service.record, remark=remark)


def _wait_for_ports(job: StartedJob, service: RunningService) -> list[int]:
    """Wait until every port answers, either job is over or the time is up. Returns the ports that do not answer."""
    silent = list(service.record.ports)
    deadline = time.monotonic() + (READY_WAIT_SEC if silent else _PORTLESS_WAIT_SEC)
    # The kernel has no event for a port that starts to listen.
    while not service.ended.wait(_PROBE_EVERY_SEC) and job.cancel_token.halt is None and time.monotonic() < deadline:
        job.tracking.note_alive()
        if silent and not (silent := [port for port in silent if not service.dialer.answers(port)]):
            break
    return silent


def _report_early_end(job: StartedJob, service: RunningService) -> Completion:
    """A service that has ended is a failed start, even with exit code 0."""
    run = service.run
    remark = "Run the server in the foreground: it ends with its script." if run and run.ending.exit_code == 0 else ""
    completion = report(job, service.record, exit_code=max(1, run.ending.exit_code if run else 1), remark=remark)
    if run is None or service.withheld:
        return completion
    return replace(completion, run=replace(completion.run, refused_hosts=run.refused_hosts, network=run.network))


def _ports(ports: list[int]) -> str:
    return f"port{'s' * (len(ports) > 1)} {', '.join(map(str, ports))}"


KIND = StartServiceKind()
