"""Where the appliance lives on a host, and how to read what is there."""

import json
from dataclasses import dataclass
from typing import get_args

from pyinfra.api.host import Host
from pyinfra.facts.server import Command

from homing_pigeon.errors import PigeonError
from pigeon_deploy.images import Architecture

NAME = "pigeon-appliance"
UNIT = f"{NAME}.service"
UNIT_FILE = f"/etc/systemd/system/{UNIT}"
SETTINGS = f"/etc/{NAME}"  # a folder for each generation: an image, a config and the unit that joins them
DATA = f"/var/lib/{NAME}"
APPARMOR_FILE = f"/etc/apparmor.d/{NAME}"
FIREWALL_UNIT_FILE = "/etc/systemd/system/pigeon-firewall.service"
SSHD_FILE = "/etc/ssh/sshd_config.d/00-pigeon.conf"  # sshd keeps the first value that it reads
REPOSITORY = f"localhost/{NAME}"
CONTAINER_USER = "10001:10001"
HEALTH_COMMAND = f"podman exec {NAME} pigeon health"

ARCHITECTURES: dict[str, Architecture] = {name: name for name in get_args(Architecture)}
_LOOK = f"""
echo "architecture=$(dpkg --print-architecture 2>/dev/null)"
echo "about=$(cat {SETTINGS}/good/about.json 2>/dev/null)"
echo "apparmor=$(cat /sys/module/apparmor/parameters/enabled 2>/dev/null)"
for path in /run/systemd/system {SETTINGS} {DATA} {SSHD_FILE} /etc/apparmor.d/abi/4.0; do
    if [ -e $path ]; then echo "$path=exists"; fi
done
if command -v apparmor_parser >/dev/null; then echo apparmor_parser=exists; fi
"""


@dataclass(frozen=True)
class Machine:
    architecture: Architecture
    version: str | None  # of the last generation that was healthy
    has_traces: bool
    hardened: bool
    apparmor_abi: int | None


def inspect(host: Host, deployment: str) -> Machine:
    seen = dict(line.partition("=")[::2] for line in host.get_fact(Command, _LOOK).splitlines())
    return interpret(seen, host.name, deployment)


def interpret(seen: dict[str, str], host_name: str, deployment: str) -> Machine:
    if not seen["architecture"] or "/run/systemd/system" not in seen:
        raise PigeonError(f"{host_name} is not Debian or Ubuntu with systemd. Run the image there by hand instead.")
    if seen["architecture"] not in ARCHITECTURES:
        raise PigeonError(f"{host_name} runs an {seen['architecture']} system. The image needs amd64 or arm64.")
    about = json.loads(seen["about"] or "{}")
    if about.get("name", deployment) != deployment:
        raise PigeonError(f"{host_name} has room for one deployment, and holds {about['name']}. Use that --name.")
    confined = seen["apparmor"] == "Y" and "apparmor_parser" in seen
    return Machine(
        architecture=ARCHITECTURES[seen["architecture"]],
        version=about.get("version"),
        has_traces=SETTINGS in seen or DATA in seen,
        hardened=SSHD_FILE in seen,
        apparmor_abi=(4 if "/etc/apparmor.d/abi/4.0" in seen else 3) if confined else None,
    )
