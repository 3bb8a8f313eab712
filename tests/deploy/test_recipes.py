"""The host recipes through real pyinfra and sshd, with scripts for systemctl and podman."""

import shutil
import socket
import subprocess

import pytest
import requests

from homing_pigeon.config.file import read_config, write_config
from homing_pigeon.config.secrets import new_secret
from pigeon_deploy.recipes.operations import template
from tests.support.boxes import wait_for
from tests.support.hosts import PROGRAMS, files
from tests.support.runners import free_port

pytestmark = [pytest.mark.needs(*PROGRAMS, "caddy", "systemd-analyze"), pytest.mark.needs_root]

DOMAIN = "pigeon.example.org"


def test_a_box_and_a_gateway_share_a_host_and_each_goes_alone(host, command, releases, tmp_path):
    folder, place = host
    release, untouched = [*releases["1.9.0"], "--yes"], files(folder)
    key = {"additional_secrets": {"web": new_secret()}}
    write_config(
        tmp_path / "web.json", key | {"mailbox_user": "a@gmail.com", "mailbox_password": "not for the gateway"}
    )
    deploy = ["gateway", "ssh", *place, "--domain", f" https://{DOMAIN.upper()}/", "--config", tmp_path / "web.json"]
    deploy += ["--allow-redirect", "https://app.example.org/%41$HOME/*", *release]

    (folder / "listeners").write_text("LISTEN 0 511 *:443\n")
    assert "already listens" in command(*deploy).said and files(folder) == untouched
    (folder / "listeners").write_text("")
    outcome = command("ssh", *place, "--mailbox", "a@gmail.com", *release)
    assert outcome.code == 0, outcome.said
    with_box = files(folder)
    outcome = command(*deploy)
    assert outcome.code == 0 and f"https://{DOMAIN}/mcp" in outcome.said, outcome.said

    given = read_config(
        folder / "etc/pigeon-gateway" / (folder / "etc/pigeon-gateway/good").readlink().name / "config.json"
    )
    assert given.keys() == {"additional_secrets", "transport_queues", "max_job_bytes", "_revision"}
    assert given["transport_queues"]["token"] not in outcome.said
    units = sorted((folder / "etc/systemd/system").iterdir())
    assert '"--bind" "127.0.0.1"' in units[2].read_text() and "/%%41$$HOME/*" in units[2].read_text()
    verified = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (len(units), verified.returncode, verified.stderr) == (3, 0, "")

    (folder / "calls").write_text("")
    (folder / "listeners").write_text("LISTEN 0 511 *:443\n")  # now its own proxy
    assert "already as it should be" in command(*deploy).said and "restart" not in (folder / "calls").read_text()
    assert command("restart").code == 0 and "restart pigeon-appliance" in (folder / "calls").read_text()
    assert "--name" in command("destroy", "--yes").said
    assert "pigeon key revoke web" in command("destroy", "--name", "gateway", "--yes").said
    assert files(folder) == with_box
    assert command("destroy", "--yes").code == 0 and files(folder) == untouched


def test_caddy_serves_the_gateways_port_over_tls(tmp_path):
    """With Caddy's own authority in place of a public one, and on loopback."""
    https, http, upstream = free_port(), free_port(), socket.create_server(("127.0.0.1", 0))
    local = f"local_certs\nskip_install_trust\ndefault_bind 127.0.0.1\nhttp_port {http}\nhttps_port {https}\n"
    site = template("Caddyfile", domain="localhost", port=upstream.getsockname()[1])
    (tmp_path / "Caddyfile").write_text(site.replace("admin off\n", f"admin off\n{local}"))
    root = tmp_path / ".local/share/caddy/pki/authorities/local/root.crt"
    with upstream, subprocess.Popen([shutil.which("caddy"), "run"], cwd=tmp_path, env={"HOME": tmp_path}) as caddy:
        try:
            wait_for(lambda: list(tmp_path.glob(".local/share/caddy/certificates/*/localhost/*.json")), "a certificate")

            def reaches_upstream():
                try:
                    requests.get(f"https://localhost:{https}/mcp", verify=root, timeout=(10, 0.3))
                except requests.ReadTimeout:  # the upstream does not answer
                    return True
                except requests.ConnectionError:
                    return False

            wait_for(reaches_upstream, "caddy")
            upstream.settimeout(30)
            with upstream.accept()[0] as connection:
                assert connection.recv(4096).startswith(f"GET /mcp HTTP/1.1\r\nHost: localhost:{https}\r\n".encode())
        finally:
            caddy.kill()
