"""Services: list them, and let the owner connect to one."""

import secrets
import socket
from dataclasses import dataclass
from pathlib import Path

from homing_pigeon.control import wire
from homing_pigeon.control.registry import Control, operation_without_settings
from homing_pigeon.errors import UsageError
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.services import ServiceRecords
from homing_pigeon.text import one_line


@dataclass(frozen=True)
class ServiceSummary:
    name: str
    key_name: str
    workspace: str | None
    ports: list[int]
    started_at: float | None
    expires_at: float
    job_id: str


@operation_without_settings
def list_services(control: Control) -> list[ServiceSummary]:
    """The services that are up, oldest first. A stopped runner has none."""
    running = ServiceRecords(control.db).running() if control.jobs else []
    return [
        ServiceSummary(
            each.name, job.key_name, job.workspace, list(each.ports), job.started_at, each.expires_at, job.job_id
        )
        for each, job in ((each, each.job) for each in running)
    ]


@operation_without_settings
def find_service(control: Control, typed: str) -> ServiceSummary:
    """The one running service that has this name, or whose job's id starts like this."""
    services, typed = list_services(control), typed.strip()
    found = [each for each in services if each.name == typed]
    found = found or [each for each in services if typed and each.job_id.startswith(typed)]
    if not found:
        raise UsageError(f"No service {one_line(typed, 200)} is running. See `pigeon services list`.")
    if len(found) > 1:
        choices = ", ".join(f"{each.job_id} ({each.key_name}, in {each.workspace})" for each in found)
        raise UsageError(f"Several services match {typed}. Name one of: {choices}.")
    return found[0]


@operation_without_settings
def open_port(control: Control, job_id: str, port: int) -> Path:
    """Make a Unix socket that leads to a service's port for as long as the service runs, and return its path.

    It is in the state folder, which no job sees. The runner itself still listens on no network.
    """
    if control.jobs is None or (service := control.jobs.services.find(job_id)) is None:
        raise UsageError(f"The service {one_line(job_id, 200)} is not running.")
    if port not in service.record.ports:
        listed = ", ".join(map(str, service.record.ports)) or "none"
        raise UsageError(f"The service {service.record.name} has no port {port}. It has: {listed}.")
    folder = Ledger(control.db).folder(service.record.job) / "sockets"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    name, listener = secrets.token_hex(4), socket.socket(socket.AF_UNIX)
    with wire.socket_address(folder, name) as address:
        listener.bind(address)
    listener.listen(128)
    service.dialer.accept_from(listener, port)
    control.audit("forwarded", job_id, f"port {port}")
    return folder / name
