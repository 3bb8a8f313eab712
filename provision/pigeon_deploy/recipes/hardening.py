"""A firewall with only SSH open, key-only login and unattended security updates, each in a file of our own."""

from pyinfra.context import host
from pyinfra.facts.server import Command

from homing_pigeon.errors import PigeonError
from pigeon_deploy.recipes.layout import FIREWALL_UNIT_FILE, SSHD_FILE
from pigeon_deploy.recipes.operations import after, install_missing, template, unless, written

FIREWALL = "pigeon-firewall.service"
RULES_FILE = "/etc/pigeon-firewall.nft"
UPDATES_FILE = "/etc/apt/apt.conf.d/52pigeon-updates"
KEYS_ONLY = "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
DAILY_UPDATES = 'APT::Periodic::Update-Package-Lists "1";\nAPT::Periodic::Unattended-Upgrade "1";\n'
RELOAD_SSHD = "systemctl try-reload-or-restart ssh"


def harden() -> None:
    if host.data.get("ssh_password"):
        raise PigeonError(f"You log in to {host.name} with a password, so key-only login would lock you out.")
    install_missing({"nft": "nftables", "unattended-upgrade": "unattended-upgrades"})
    written("Turn on unattended security updates", UPDATES_FILE, DAILY_UPDATES)

    rules = written("Write the firewall's rules", RULES_FILE, template("firewall.nft", ssh_ports=_ssh_ports()))
    written("Write the firewall's unit", FIREWALL_UNIT_FILE, template(FIREWALL, rules=RULES_FILE))
    start = f"systemctl daemon-reload && systemctl enable --quiet {FIREWALL} && systemctl restart {FIREWALL}"
    after("Apply the firewall's rules", rules, start)
    unless("Start the firewall", f"systemctl is-enabled {FIREWALL} && nft list table inet pigeon", start)

    keys_only = written("Allow login by key only", SSHD_FILE, KEYS_ONLY)
    after("Reload sshd", keys_only, f"sshd -t && {RELOAD_SSHD}")
    unless(
        "Check that passwords are off",
        "sshd -T | grep -ix 'passwordauthentication no'",
        f"echo 'sshd still allows passwords: make sshd_config include {SSHD_FILE} first.'; exit 1",
    )


def _ssh_ports() -> str:
    """The ports in sshd's settings, and the port of this login, which a socket unit may have chosen."""
    configured = host.get_fact(Command, "sshd -T | sed -n 's/^port //p'") or ""
    in_use = host.get_fact(Command, 'echo "${SSH_CONNECTION##* }"', _sudo=False) or ""
    if not (ports := sorted({int(port) for port in f"{configured} {in_use}".split()})):
        raise PigeonError(f"Cannot tell which port SSH uses on {host.name}, so a firewall could lock you out.")
    return ", ".join(map(str, ports))


def undo() -> None:
    unless(
        "Remove the firewall",
        f"[ ! -e {FIREWALL_UNIT_FILE} ]",
        f"systemctl disable --now {FIREWALL} && rm {FIREWALL_UNIT_FILE} && systemctl daemon-reload",
    )
    unless(
        "Remove our sshd and update rules",
        f"[ ! -e {RULES_FILE} -a ! -e {UPDATES_FILE} -a ! -e {SSHD_FILE} ]",
        f"rm -f {RULES_FILE} {UPDATES_FILE} {SSHD_FILE} && {RELOAD_SSHD}",
    )
