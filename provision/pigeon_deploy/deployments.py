"""From a deployment's name to its record, its target and its role."""

from collections.abc import Iterator
from contextlib import contextmanager

from homing_pigeon.cli.container import NEW_BOX_WORKERS
from homing_pigeon.errors import UsageError
from pigeon_deploy.gateway import GatewayRole
from pigeon_deploy.providers.digitalocean import DigitalOcean
from pigeon_deploy.providers.fly import Fly
from pigeon_deploy.providers.hetzner import Hetzner
from pigeon_deploy.providers.host import Host
from pigeon_deploy.providers.target import MachineChoices, Target
from pigeon_deploy.record import DeploymentRecord, GatewayRecord, Kind, checked_name, chosen_name
from pigeon_deploy.roles import BoxRole, Role
from pigeon_deploy.ssh import Login

TARGETS: dict[str, type[Target]] = {"fly": Fly, "hetzner": Hetzner, "digitalocean": DigitalOcean, "ssh": Host}


@contextmanager
def opened(
    name: str, kind: Kind, *, login: Login | None = None, org: str | None = None, gateway: bool = False
) -> Iterator[DeploymentRecord]:
    """Lock the deployment, and yield its stored record or a new one."""
    fresh = DeploymentRecord(name=checked_name(name), kind=kind, login=login, fly_org=org or "personal")
    if gateway:
        fresh.format, fresh.gateway = "gateway-1", GatewayRecord()
    else:
        fresh.default_workers = NEW_BOX_WORKERS
    with fresh.locked():
        stored = DeploymentRecord.load(name)
        if stored and bool(stored.gateway) != gateway:
            raise UsageError(f"{stored.name} is a {'gateway' if stored.gateway else 'box'}. Choose another --name.")
        yield stored.continued_as(kind, login, org) if stored else fresh


def existing(name: str | None, *, gateway: bool = False) -> Target:
    """The deployment of that name. With no name, the only box, or with `gateway` the only gateway."""
    if not (record := DeploymentRecord.load(name := chosen_name(name, gateway=gateway))):
        raise UsageError(
            f"This computer has no record of a deployment named {name}. "
            "If the record was lost, `pigeon-deploy destroy --from TARGET` still finds what it made."
        )
    return TARGETS[record.kind](record, MachineChoices())


def existing_box(name: str | None, advice: str) -> Target:
    if (target := existing(name)).record.gateway:
        raise UsageError(f"{target.record.name} is a gateway, not a box. {advice}")
    return target


def role_of(target: Target) -> Role:
    if not (gateway := target.record.gateway):
        return BoxRole(target)
    box_remains = gateway.box and DeploymentRecord.load(gateway.box)
    return GatewayRole(target, existing(gateway.box) if box_remains else None)
