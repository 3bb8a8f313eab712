"""`pigeon services`: list and stop assistants' services, and forward a port of one to this machine's loopback."""

import select
import socket
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from homing_pigeon.cli import jobs
from homing_pigeon.cli.options import Argument, ConfigOption, JsonOption, Option, Subcommands
from homing_pigeon.cli.printing import print_rows
from homing_pigeon.cli.state import open_box
from homing_pigeon.control import wire
from homing_pigeon.control.client import ControlClient
from homing_pigeon.control.operations import services as operations
from homing_pigeon.errors import Unavailable, UsageError
from homing_pigeon.execution.network.relay import relay
from homing_pigeon.threads import start_thread

app = Subcommands("See, stop and open the servers that assistants keep running.")

_Service = Annotated[str, Argument(metavar="SERVICE", help="Its name, or its job's id.")]
_COLUMNS = ("name", "key_name", "workspace", "ports", "started_at", "expires_at", "job_id")
_CHECK_EVERY_SEC = 1


@app.command("list")
def list_(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the services that are running."""
    with open_box(config, quiet=as_json) as client:
        rows = [asdict(service) for service in client.call(operations.list_services)]
        print_rows(rows, _COLUMNS, as_json=as_json, empty="No service is running.")


@app.command()
def stop(service: _Service, config: ConfigOption = None) -> None:
    """End a service. Its key is told, and it is not restarted."""
    jobs.stop(ControlClient(config).call(operations.find_service, service).job_id, config)


@app.command()
def forward(
    service: _Service,
    port: Annotated[int | None, Option(metavar="N", help="The service's port. Default: its first.")] = None,
    local_port: Annotated[
        int | None, Option(metavar="N", min=0, max=65535, help="Default: the same number. 0 picks a free one.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Serve a service's port on 127.0.0.1, until Ctrl-C or the service's end."""
    client = ControlClient(config)
    found = client.call(operations.find_service, service)
    if port is None and not found.ports:
        raise UsageError(f"The service {found.name} has no ports.")
    port = found.ports[0] if port is None else port
    path = client.call(operations.open_port, found.job_id, port)
    try:
        listener = socket.create_server(("127.0.0.1", port if local_port is None else local_port))
    except OSError as error:
        raise Unavailable(f"Cannot listen there ({error.strerror}). Choose another port with --local-port.") from None
    with listener, suppress(KeyboardInterrupt):
        print(f"Port {port} of {found.name} is open to every user of this machine until Ctrl-C, at")
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
        while any(each.job_id == found.job_id for each in client.call(operations.list_services)):
            _accept_until_quiet(listener, path)
        print(f"The service {found.name} has ended.")


def _accept_until_quiet(listener: socket.socket, path: Path) -> None:
    while select.select([listener], [], [], _CHECK_EVERY_SEC)[0]:
        start_thread("forward", partial(_carry, listener.accept()[0], path))


def _carry(connection: socket.socket, path: Path) -> None:
    with connection, socket.socket(socket.AF_UNIX) as service, suppress(OSError):
        with wire.socket_address(path.parent, path.name) as address:
            service.connect(address)
        relay(connection, service)
