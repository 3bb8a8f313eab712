"""Caddy in front of the gateway. It gets and renews the certificate, as a service of our own beside any other."""

from pigeon_deploy.providers.target import GATEWAY_PORT
from pigeon_deploy.recipes.layout import TLS_NAME, TLS_UNIT_FILE
from pigeon_deploy.recipes.operations import after, install_missing, template, unless, written

CADDYFILE = f"/etc/{TLS_NAME}.caddy"
# With DynamicUser, systemd keeps the folder under private/ and links to it.
STATE = (f"/var/lib/{TLS_NAME}", f"/var/lib/private/{TLS_NAME}")


def install(domain: str) -> None:
    # Debian's package would start a web server of its own on port 80.
    unless("Keep Caddy's own service from starting", "command -v caddy", "systemctl mask --quiet --runtime caddy")
    install_missing({"caddy": "caddy"})
    unless(
        "Turn off Caddy's own service",
        "[ ! -L /run/systemd/system/caddy.service ]",
        "systemctl unmask --quiet --runtime caddy && systemctl disable --quiet caddy",
    )
    site = written("Write the TLS proxy's settings", CADDYFILE, template("Caddyfile", domain=domain, port=GATEWAY_PORT))
    unit = written("Write its unit", TLS_UNIT_FILE, template(f"{TLS_NAME}.service", name=TLS_NAME, settings=CADDYFILE))
    start = f"systemctl daemon-reload && systemctl enable --quiet {TLS_NAME} && systemctl restart {TLS_NAME}"
    after("Apply the TLS proxy's settings", site, start)
    after("Apply its unit", unit, start)
    unless("Start the TLS proxy", f"systemctl is-enabled {TLS_NAME} && systemctl is-active {TLS_NAME}", start)


def remove() -> None:
    """Remove the service, its settings and its certificate. The package stays."""
    unless(
        "Stop and remove the TLS proxy",
        f"[ ! -e {TLS_UNIT_FILE} -a ! -e {CADDYFILE} ]",
        f"{{ [ ! -e {TLS_UNIT_FILE} ] || systemctl disable --now {TLS_NAME}; }} "
        f"&& rm -rf {TLS_UNIT_FILE} {CADDYFILE} {' '.join(STATE)} && systemctl daemon-reload "
        # Caddy waits for open connections until systemd kills it, which leaves the unit listed as failed.
        f"&& {{ systemctl reset-failed {TLS_NAME} 2>/dev/null || true; }}",
    )
