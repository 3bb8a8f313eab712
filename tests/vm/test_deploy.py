"""The life of a deployment on the owner's machine, in order: real pyinfra, SSH, systemd, podman, AppArmor and mail."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest
import requests

from homing_pigeon.config.file import read_config
from tests.support.boxes import wait_for
from tests.support.gateways import HELLO
from tests.support.virtual_machine import PATIENCE_SEC
from tests.vm.marks import IN_THE_MACHINE

pytestmark = IN_THE_MACHINE

STARTED = "systemctl show --value -p InvocationID pigeon-appliance"
BOX_CONFIG = "/var/lib/pigeon-appliance/state/config/config.json"
DOMAIN = "pigeon.localhost"  # for such a name Caddy uses an authority of its own, and asks no public one
CADDY_AUTHORITY = "/var/lib/private/pigeon-gateway-tls/.local/share/caddy/pki/authorities/local"
# The gateway's port 443 has another number on this computer.
REDIRECT = """
import socket
def look_up(host, port, *rest, real=socket.getaddrinfo, **named):
    return real(*(("127.0.0.1", {port}) if host == "{domain}" else (host, port)), *rest, **named)
socket.getaddrinfo = look_up
"""


def footprint(machine):
    """The files that a deploy might leave, and what podman, systemd, AppArmor and the firewall hold.

    The caddy package and the records of apt, systemd and podman stay after `destroy`, and are left out.
    """
    seen = machine.run(
        "find /etc /var/lib /var/tmp /tmp /home /opt -xdev -regextype egrep "
        "-regex '/var/lib/(apt|dpkg|systemd|containers)|.*/(caddy|systemd-private-)[^/]*' -prune -o -print\n"
        "podman images --format '{{.Repository}}' | sed /kept/d; podman ps --all --quiet; podman volume ls --quiet\n"
        "systemctl list-units --all --plain --no-legend 'pigeon*'; nft list ruleset\n"
        "grep pigeon /sys/kernel/security/apparmor/profiles || :"
    )
    return set(seen.splitlines()) - {"/var/lib/private", "/home/admin/.sudo_as_admin_successful"}


@pytest.fixture(scope="module")
def untouched(machine, admin, mail_server):
    machine.run("podman images")  # which makes its folders
    return footprint(machine)


@pytest.fixture(scope="module")
def release(publisher):
    return [*publisher.release("1.1.0"), "--yes"]


@pytest.fixture(scope="module")
def to_host(admin, computer):
    return ["ssh", *admin, "--config", computer.mail_config]


@pytest.fixture(scope="module")
def redirect(machine):
    return REDIRECT.format(port=machine.https_port, domain=DOMAIN)


def test_a_forged_release_or_another_host_key_changes_nothing(machine, untouched, computer, to_host, release):
    forged = shutil.copytree(release[3], computer.folder / "forged", ignore=shutil.ignore_patterns("*.gz"))
    (forged / "image-amd64.tar.gz").write_text("changed")
    assert "not verified" in computer.deploy(*to_host, *release, "--mirror", forged, code=1)
    assert "shows the host key" in computer.deploy(*to_host, *release, "--host-key", "SHA256:other", code=1)
    assert footprint(machine) == untouched


def test_a_deploy_that_is_interrupted_resumes(machine, computer, to_host, release):
    with computer.start(*to_host, *release) as first:
        said = ""
        for line in first.stdout:
            said += line
            if line.startswith("==> Make the folders"):
                first.send_signal(signal.SIGINT)
    assert first.returncode == 130 and "again" in said and "Traceback" not in said, said
    assert machine.run("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub").split()[1] in said

    said = computer.deploy(*to_host, *release)
    secret = read_config(computer.config_file)["shared_secret"]
    assert "It ran in the sandbox" in said and secret not in said
    holders = "grep -rlsf - /etc /tmp /var/tmp /var/log /home /run/log | xargs stat -c %a"
    assert machine.run(holders, stdin=secret.encode()) == "600\n"
    assert machine.run("nft list ruleset; ls /etc/ssh/sshd_config.d") == ""
    assert machine.run("podman exec pigeon-appliance cat /proc/1/attr/current") == "pigeon-appliance (enforce)\n"
    assert computer.run_job("echo kept >note", workspace="notes").ok


def test_the_same_command_again_changes_nothing(machine, computer, to_host, release):
    before = machine.run(STARTED)
    assert "already as it should be" in computer.deploy(*to_host, *release)
    assert machine.run(STARTED) == before


def test_the_owners_commands_reach_the_box(computer):
    computer.deploy("exec", "--", "key", "add", "laptop", "--sender-config", "laptop.json")
    result = computer.run_job("echo heard", computer.folder / "laptop.json")
    assert result.stdout == "heard\n" and result.job_id in computer.deploy("logs")


def test_each_job_has_a_cgroup_that_it_cannot_see(machine, computer):
    assert computer.run_job("test -e /sys/fs/cgroup || echo hidden").stdout == "hidden\n"
    machine.wait_until("grep -x '[0-9]*' /sys/fs/cgroup/machine.slice/libpod-*/job-*/memory.max")  # the pool's sandbox


def test_the_tunnel_brings_the_metrics_and_the_console_and_reconnects(machine, computer):
    def scrape():
        try:
            return requests.get(metrics, timeout=PATIENCE_SEC).text
        except requests.ConnectionError:
            return None

    with computer.start("tunnel", "--port=0") as tunnel, requests.Session() as browser:
        try:
            metrics = re.search(r"http://127\.0\.0\.1:\d+/metrics", tunnel.stdout.readline())[0]
            sign_in = next(line.strip() for line in tunnel.stdout if line.startswith("http://"))
            home = browser.get(sign_in, timeout=PATIENCE_SEC).url
            assert "echo heard" in browser.get(f"{home}jobs", timeout=PATIENCE_SEC).text
            assert 'pigeon_jobs_total{outcome="ok"}' in scrape()
            machine.run("loginctl kill-user --signal KILL admin")  # which drops the logins of the tunnel
            assert "pigeon_jobs_total" in wait_for(scrape, "the tunnel to reconnect", PATIENCE_SEC)
        finally:
            tunnel.send_signal(signal.SIGINT)
    assert tunnel.returncode == 0
    machine.wait_until("! pgrep --full 'no-ope[n]'")  # no console is left


def call_tool(machine, publisher, token, script):
    """Call the gateway as a hosted assistant would, through Caddy."""
    headers = {"Accept": "application/json, text/event-stream", "Authorization": f"Bearer {token}", "Host": DOMAIN}
    with requests.Session() as assistant:
        (adapter := requests.adapters.HTTPAdapter()).init_poolmanager(1, 1, server_hostname=DOMAIN)
        assistant.mount("https://", adapter)

        def post(**message):
            url, trust = f"https://127.0.0.1:{machine.https_port}/mcp", str(publisher.ca_file)
            body = {"jsonrpc": "2.0"} | message
            answer = assistant.post(url, json=body, headers=headers, verify=trust, timeout=PATIENCE_SEC)
            answer.raise_for_status()
            return answer

        headers["Mcp-Session-Id"] = post(id=1, method="initialize", params=HELLO).headers["Mcp-Session-Id"]
        post(method="notifications/initialized")
        return post(id=2, method="tools/call", params={"name": "run_script", "arguments": {"script": script}}).text


def test_a_gateway_gets_caddy_and_a_certificate(machine, admin, publisher, computer, release, redirect):
    machine.run("install -d -m 700 /var/lib/private")
    machine.write(f"{CADDY_AUTHORITY}/root.crt", publisher.site_authority.cert_pem.bytes().decode())
    machine.write(f"{CADDY_AUTHORITY}/root.key", publisher.site_authority.private_key_pem.bytes().decode())
    deploy = ["gateway", "ssh", *admin, "--domain", DOMAIN, "--config", "laptop.json", *release]
    assert f"https://{DOMAIN}/mcp" in computer.deploy(*deploy, setup=redirect)
    assert machine.attempt("systemctl is-active caddy; systemctl is-enabled caddy").stdout == b"inactive\ndisabled\n"


def test_after_a_reboot_the_box_has_its_state_and_serves_the_gateway(machine, publisher, computer):
    token = re.findall(r"^\S{30,}$", computer.deploy("exec", "--", "gateway", "token", "phone"), re.M)[0]
    queue_token = Path(computer.environment["XDG_STATE_HOME"], "pigeon-deploy/gateway/queue-token").read_text().strip()
    link = {
        "transports": ["email", "queues"],
        "transport_queues": {"url": f"https://{DOMAIN}/queue", "token": queue_token},
    }
    config = json.loads(machine.run(f"cat {BOX_CONFIG}"))
    machine.write(BOX_CONFIG, json.dumps(config | link))  # in one edit, since each command takes a minute

    machine.reboot()
    assert computer.run_job("cat note", workspace="notes").stdout == "kept\n"
    machine.wait_until("ss -Hltn 'sport = :8787' | grep . && systemctl is-active pigeon-gateway-tls")
    assert "1042" in call_tool(machine, publisher, token, "echo $((1000 + 42))")


def test_destroy_leaves_nothing_even_with_the_record_lost(machine, admin, untouched, publisher, computer):
    publisher.keep_images()
    shutil.rmtree(computer.environment["XDG_STATE_HOME"])
    computer.deploy("destroy", "--name", "gateway", "--gateway", "--from", *admin, "--yes")
    computer.deploy("destroy", "--from", *admin, "--yes")
    assert footprint(machine) == untouched
