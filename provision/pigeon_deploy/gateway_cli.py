"""The commands of `pigeon-deploy gateway`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from homing_pigeon.cli.main import PLAIN
from homing_pigeon.errors import UsageError
from homing_pigeon.gateway.addresses import RedirectPolicy
from pigeon_deploy import console, gateway, lifecycle
from pigeon_deploy import options as flags
from pigeon_deploy.deployments import existing_box, opened, role_of
from pigeon_deploy.options import ImageFlags, grouped
from pigeon_deploy.providers.fly import Fly
from pigeon_deploy.providers.host import Host
from pigeon_deploy.providers.target import MachineChoices, Target
from pigeon_deploy.record import DEFAULT_GATEWAY_NAME
from pigeon_deploy.ssh import Login

app = typer.Typer(help="Deploy a public gateway, for assistants on the web or a phone.", no_args_is_help=True, **PLAIN)


@dataclass(frozen=True)
class GatewayFlags:
    name: Annotated[str, Option(help="Tells several deployments apart.")] = DEFAULT_GATEWAY_NAME
    box: Annotated[str | None, Option(metavar="NAME", help="The deployed box to give a key and link to it.")] = None
    config: Annotated[
        Path | None, Option(help="For any other box: a key's file from `pigeon key add NAME --sender-config`.")
    ] = None
    allow_redirect: Annotated[
        list[str] | None, Option(metavar="URL", help="Let sign-ins return here too. Repeatable; '' clears the list.")
    ] = None


@app.command()
@grouped
def fly(
    chosen: GatewayFlags,
    image: ImageFlags,
    region: flags.Region = None,
    memory: flags.Memory = None,
    org: flags.Org = None,
) -> None:
    """Deploy it to Fly.io, under a fly.dev name, with the token in FLY_API_TOKEN."""
    with opened(chosen.name, "fly", org=org, gateway=True) as record:
        _deploy(Fly(record, MachineChoices(region, memory_mb=memory)), chosen, image)


@app.command()
@grouped
def ssh(
    destination: Annotated[str, Argument(metavar="USER@HOST[:PORT]")],
    chosen: GatewayFlags,
    image: ImageFlags,
    domain: Annotated[str | None, Option(help="A DNS name that points at the host. Needed the first time.")] = None,
    ssh_key: flags.SshKey = None,
    host_key: flags.HostKey = None,
) -> None:
    """Deploy it to a public Debian or Ubuntu machine, behind Caddy."""
    with opened(chosen.name, "ssh", login=Login.parse(destination, ssh_key), gateway=True) as record:
        assert record.gateway
        known, domain = record.gateway.domain, domain and gateway.checked_domain(domain)
        if not (domain or known):
            raise UsageError("The certificate needs a name: pass --domain, with a DNS name that points at the host.")
        if record.image and domain not in (None, known):
            raise UsageError(f"It already exists with --domain {known}. To change that, destroy it and start anew.")
        record.gateway.domain = domain or known
        _deploy(Host(record, MachineChoices(host_key=host_key)), chosen, image)


def _deploy(target: Target, chosen: GatewayFlags, image: ImageFlags) -> None:
    record = target.record
    assert record.gateway
    stored = record.read_config()
    if chosen.box:
        box = existing_box(chosen.box, "--box names the box that the gateway serves.").record.name
        if stored and box != record.gateway.box:
            raise UsageError(f"{record.name} already serves another box. Choose another --name, or destroy it first.")
        record.gateway.box = box
    elif not (chosen.config or stored):
        raise UsageError(
            "Say which box it serves. For one that pigeon-deploy made, pass --box NAME. For any other, run "
            "`pigeon key add web --sender-config web.json` there, and pass --config web.json."
        )
    if chosen.allow_redirect is not None:
        record.gateway.redirects = [address.strip() for address in chosen.allow_redirect if address.strip()]
        RedirectPolicy(record.gateway.redirects)  # raises for an address that the gateway would refuse
    request = image.request(record, record.signed_version)
    lifecycle.deploy(role_of(target), gateway.gather(stored, chosen.config), request)
    if not request.dry_run:
        console.say(gateway.next_steps(target))
