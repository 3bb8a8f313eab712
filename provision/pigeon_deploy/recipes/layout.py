"""Where the appliance and the gateway live on a host, and how to read what is there."""

import json
import shlex
from dataclasses import dataclass
from typing import get_args

from pyinfra.api.host import Host
from pyinfra.facts.server import Command

from homing_pigeon.errors import PigeonError
from pigeon_deploy.images import Architecture
from pigeon_deploy.providers.target import BOX_HEALTH, GATEWAY_HEALTH


@dataclass(frozen=True)
class Layout:
    """The names and paths of one service. A host can hold one box and one gateway."""

    name: str  # of the unit and of the container
    health: tuple[str, ...]  # the command in the container that checks it

    @property
    def unit(self) -> str:
        return f"{self.name}.service"

    @property
    def unit_file(self) -> str:
        return f"/etc/systemd/system/{self.unit}"

    @property
    def settings(self) -> str:
        """Holds a folder for each generation: a config, and the unit that runs an image with it."""
        return f"/etc/{self.name}"

    @property
    def data(self) -> str:
        return f"/var/lib/{self.name}"

    @property
    def ledger_copies(self) -> str:
        """Holds the ledger as it was before an upgrade, until that upgrade is proved to work."""
        return f"{self.data}/ledger-copies"

    @property
    def repository(self) -> str:
        return f"localhost/{self.name}"

    @property
    def health_command(self) -> str:
        return shlex.join(["podman", "exec", self.name, *self.health])


BOX = Layout("pigeon-appliance", BOX_HEALTH)
GATEWAY = Layout("pigeon-gateway", GATEWAY_HEALTH)
TLS_NAME = f"{GATEWAY.name}-tls"
TLS_UNIT_FILE = f"/etc/systemd/system/{TLS_NAME}.service"
APPARMOR_FILE = f"/etc/apparmor.d/{BOX.name}"
FIREWALL_UNIT_FILE = "/etc/systemd/system/pigeon-firewall.service"
SSHD_FILE = "/etc/ssh/sshd_config.d/00-pigeon.conf"  # sshd keeps the first value that it reads
CONTAINER_USER = "10001:10001"

ARCHITECTURES: dict[str, Architecture] = {name: name for name in get_args(Architecture)}
_LOOK = """
echo "architecture=$(dpkg --print-architecture 2>/dev/null)"
echo "about=$(cat {layout.settings}/good/about.json 2>/dev/null)"
echo "apparmor=$(cat /sys/module/apparmor/parameters/enabled 2>/dev/null)"
for path in /run/systemd/system /etc/apparmor.d/abi/4.0 {layout.settings} {layout.data} {others}; do
    if [ -e $path ]; then echo "$path=exists"; fi
done
if command -v apparmor_parser >/dev/null; then echo apparmor_parser=exists; fi
if ss -Hltn 'sport = :80 or sport = :443' 2>/dev/null | grep -q .; then echo web_server=exists; fi
"""


@dataclass(frozen=True)
class Machine:
    architecture: Architecture
    version: str | None  # of the last generation that was healthy
    has_traces: bool
    hardened: bool
    apparmor_abi: int | None
    other_web_server: bool = False  # something that is not ours listens on port 80 or 443


def inspect(host: Host, deployment: str, layout: Layout = BOX) -> Machine:
    script = _LOOK.format(layout=layout, others=f"{SSHD_FILE} {TLS_UNIT_FILE}")
    seen = dict(line.partition("=")[::2] for line in host.get_fact(Command, script).splitlines())
    return interpret(seen, host.name, deployment, layout)


def interpret(seen: dict[str, str], host_name: str, deployment: str, layout: Layout = BOX) -> Machine:
    if not seen["architecture"] or "/run/systemd/system" not in seen:
        raise PigeonError(f"{host_name} is not Debian or Ubuntu with systemd. Run the image there by hand instead.")
    if seen["architecture"] not in ARCHITECTURES:
        raise PigeonError(f"{host_name} runs an {seen['architecture']} system. The image needs amd64 or arm64.")
    about = json.loads(seen["about"] or "{}")
    if about.get("name", deployment) != deployment:
        raise PigeonError(f"{host_name} has room for one deployment, and holds {about['name']}. Use that --name.")
    apparmor_abi = None
    if seen["apparmor"] == "Y" and "apparmor_parser" in seen:
        apparmor_abi = 4 if "/etc/apparmor.d/abi/4.0" in seen else 3
    return Machine(
        architecture=ARCHITECTURES[seen["architecture"]],
        version=about.get("version"),
        has_traces=layout.settings in seen or layout.data in seen,
        hardened=SSHD_FILE in seen,
        apparmor_abi=apparmor_abi,
        other_web_server="web_server" in seen and TLS_UNIT_FILE not in seen,
    )
