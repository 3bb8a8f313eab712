"""The services that are up now, and the wiring of their ports into other jobs' sandboxes."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from homing_pigeon.execution.environment import JobEnvironment, ServiceWiring
from homing_pigeon.execution.lifetime import CancelToken
from homing_pigeon.execution.network.service_ports import ServiceDialer, forwarding
from homing_pigeon.execution.run import Halt, Run
from homing_pigeon.protocol.errors import Rejection
from homing_pigeon.store.jobs import JobRecord
from homing_pigeon.store.services import ServiceRecord

if TYPE_CHECKING:
    from homing_pigeon.protocol.service_jobs import StartService


@dataclass
class RunningService:
    record: ServiceRecord
    cancel_token: CancelToken = field(default_factory=CancelToken)
    dialer: ServiceDialer = field(default_factory=ServiceDialer)
    ended: threading.Event = field(default_factory=threading.Event)  # set once no process is left
    run: Run | None = None  # how it ended, unless that was by a fault of the box
    withheld: bool = False  # whether its output may not be shown


class ServiceRegistry:
    def __init__(self) -> None:
        self._services: dict[str, RunningService] = {}  # by job id; replaced whole, so that reading needs no lock
        self._lock = threading.Lock()

    def add(self, service: RunningService) -> None:
        with self._lock:
            self._services = self._services | {service.record.job.job_id: service}

    def remove(self, service: RunningService) -> None:
        with self._lock:
            self._services = {ident: other for ident, other in self._services.items() if other is not service}
        service.dialer.close()
        service.cancel_token.close()
        service.ended.set()

    def find(self, job_id: str) -> RunningService | None:
        return self._services.get(job_id)

    def of_key(self, key: str) -> list[RunningService]:
        return [service for service in self._services.values() if service.record.job.key == key]

    def beside(self, job: JobRecord) -> list[RunningService]:
        """The other services that the job's key has in the job's workspace."""
        services = (service for service in self.of_key(job.key) if service.record.job.seq != job.seq)
        return [service for service in services if service.record.job.workspace == job.workspace]

    def check_room(self, job: JobRecord, request: "StartService", most: int) -> None:
        """Raise Rejection if the name or a port is taken in the workspace, or the key has `most` services."""
        for other in (service.record for service in self.beside(job)):
            if other.name == request.name:
                raise Rejection(f"the service {other.name} is running in this workspace; stop it first")
            if taken := set(other.ports) & set(request.ports):
                raise Rejection(f"the service {other.name} has port {min(taken)} in this workspace; use another")
        if len(running := [service.record for service in self.of_key(job.key)]) >= most:
            names = ", ".join(f"{other.name} in {other.job.workspace}" for other in running)
            raise Rejection(f"this key already runs max_services ({most}); stop one of: {names}", "quota")

    def halt(self, job: JobRecord, halt: Halt, detail: str | None) -> None:
        if service := self.find(job.job_id):
            service.cancel_token.cancel(halt, detail)

    def end_all(self, detail: str, timeout: float) -> None:
        """Interrupt every service, and wait until their ends are recorded."""
        services, deadline = list(self._services.values()), time.monotonic() + timeout
        for service in services:
            service.cancel_token.cancel("interrupted", detail)
        for service in services:
            service.ended.wait(max(0, deadline - time.monotonic()))

    @contextmanager
    def wired(self, job: JobRecord, environment: JobEnvironment) -> Iterator[JobEnvironment]:
        """The job's environment with the ports of the services beside it, and with its own if it is one."""
        own = self.find(job.job_id)
        wiring = ServiceWiring(dial_channel=own.dialer.channel if own else None)
        if not (ports := tuple(port for service in self.beside(job) for port in service.record.ports)):
            yield replace(environment, services=wiring) if own else environment
            return

        def dialer_for(port: int) -> ServiceDialer | None:  # asked each time, since a service may be started again
            return next((service.dialer for service in self.beside(job) if port in service.record.ports), None)

        with forwarding(len(ports), dialer_for) as channel:
            yield replace(environment, services=replace(wiring, ports=ports, listen_channel=channel))
