"""`pigeon-deploy` with the real image, real mail and real TLS, but with no systemd and no cloud.

Fly's fake starts a container for each machine. The host is this machine's podman behind a real sshd.
"""

import json
import os
import re
import secrets
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
import requests

from homing_pigeon.config.file import write_config
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client
from pigeon_deploy.providers.target import GATEWAY_PORT
from pigeon_deploy.recipes import layout, service
from pigeon_deploy.record import DeploymentRecord
from tests.support.boxes import wait_for
from tests.support.clouds.fly import MACHINE, FakeFly
from tests.support.clouds.server import route
from tests.support.gateways import HELLO, tls_proxy
from tests.support.images import PROGRAMS, appliance_image, podman, podman_env
from tests.support.mail import NEEDS_DOVECOT
from tests.support.runners import free_port
from tests.support.signing import PrivateSigstore
from tests.support.sshd import sshd, write_script

pytestmark = [
    *NEEDS_DOVECOT,
    pytest.mark.needs(*PROGRAMS, "caddy", "sshd"),
    pytest.mark.slow_image,
    pytest.mark.timeout(1800),
]
NEARBY = ("--network=host", "--log-driver=k8s-file", "--no-healthcheck", "--env=SSL_CERT_FILE=/run/ca.pem")


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def home(tmp_path, monkeypatch, mail):
    """The owner's computer, which trusts the authorities in ca.pem."""
    monkeypatch.chdir(tmp_path)
    for name in ("XDG_STATE_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    (tmp_path / "ca.pem").write_bytes(mail.ca_file.read_bytes())
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return tmp_path


def deploy_line(setup, *words):
    return [sys.executable, "-c", f"{setup}; from pigeon_deploy import cli; cli.run()", *map(str, words)]


def deploy_command(setup):
    """A function that runs `pigeon-deploy` after some Python, and returns what it printed."""

    def run(*words, code=0, stdin=""):
        done = subprocess.run(deploy_line(setup, *words), input=stdin, capture_output=True, text=True)
        print("$", *words, "\n", done.stdout, done.stderr)
        assert done.returncode == code and "Traceback" not in done.stderr
        return done.stdout if code == 0 else done.stderr

    return run


def run_job(config_file, script, **members):
    with Client.from_config(config_file) as box:
        return box.run(script, **members).stdout


class FlyOfContainers(FakeFly):
    """Each machine is a container on this machine's loopback, with a volume that outlasts it."""

    def __init__(self, home, cleanup):
        super().__init__()
        self.gateway_port, self._home, self._cleanup = free_port(), home, cleanup
        self._prefix, self.boot, self.run = f"pigeon-test-{secrets.token_hex(4)}", self._start, self._exec
        cleanup.callback(self.close)

    def container(self, machine):
        return f"{self._prefix}-{machine['id']}"

    def _on_loopback(self, words):
        return [
            word.replace("0.0.0.0", "127.0.0.1").replace(str(GATEWAY_PORT), str(self.gateway_port)) for word in words
        ]

    def _start(self, machine, environment):
        name = self.container(machine)
        self._cleanup.callback(podman, "volume", "rm", "--force", name, check=False)
        self._cleanup.callback(podman, "rm", "--force", "--time=0", "--ignore", name)
        podman("stop", "--ignore", name)
        if "PIGEON_METRICS" in environment:
            environment = environment | {"PIGEON_METRICS": '{"port": 0}'}
        podman(
            *("run", "--detach", "--replace", f"--name={name}", "--memory=256m", "--security-opt=unmask=/proc/*"),
            *(*NEARBY, f"--volume={self._home}/ca.pem:/run/ca.pem:ro", f"--volume={name}:/var/lib/pigeon"),
            *(f"--env={variable}={value}" for variable, value in environment.items()),
            *(appliance_image(tools=True), *self._on_loopback(machine["config"].get("init", {}).get("cmd", []))),
        )
        return True

    @route(f"DELETE {MACHINE}")
    def destroy_machine(self, request, app, machine_id):
        podman("stop", self.container({"id": machine_id}))
        return super().destroy_machine(request, app, machine_id)

    def _exec(self, machine, words, stdin):
        line = ("exec", "--interactive", "--user=0", self.container(machine), *self._on_loopback(words))
        return podman(*line, stdin=stdin, check=False)


def call_tool(url, token, script):
    headers = {"Accept": "application/json, text/event-stream", "Authorization": f"Bearer {token}"}

    def post(**message):
        trust = os.environ["SSL_CERT_FILE"]
        return requests.post(url, json={"jsonrpc": "2.0"} | message, headers=headers, verify=trust, timeout=120)

    headers["Mcp-Session-Id"] = post(id=1, method="initialize", params=HELLO).headers["Mcp-Session-Id"]
    post(method="notifications/initialized")
    return post(id=2, method="tools/call", params={"name": "run_script", "arguments": {"script": script}}).text


def test_a_box_and_its_gateway_on_fly(home, mail, cleanup, monkeypatch):
    cloud, https = FlyOfContainers(home, cleanup), free_port()
    cleanup.enter_context(tls_proxy(home, https, cloud.gateway_port, home / "ca.pem"))
    for name, value in (cloud.environment | {"FLY_API_TOKEN": cloud.token}).items():
        monkeypatch.setenv(name, value)
    command = deploy_command(
        f"from pigeon_deploy.providers import fly; fly.Fly.public_url = lambda _: 'https://localhost:{https}'"
    )
    sigstore = PrivateSigstore(home)
    first, second = ([*sigstore.release(home / version, version), "--yes"] for version in ("1.0.0", "1.1.0"))
    write_config(home / "box.json", mail.settings)
    command("fly", "--config", "box.json", *first)
    own = DeploymentRecord.load("pigeon").config_file
    run_job(own, "echo kept >note", workspace="notes")

    command("exec", "--", "key", "add", "laptop", "--sender-config", "laptop.json")
    command("exec", "--", "config", "set", "owner_instructions", "-", stdin="it's $(text)\n")
    assert "no key" in command("exec", "--", "key", "revoke", "nobody", code=2)
    command("exec", "--", "pause")
    assert json.loads(command("status", "--json"))["paused"]
    command("upgrade", *second)
    command("exec", "--", "resume")
    command("rotate-secret", "--yes")
    write_config(home / "box.json", mail.settings | {"workers": 3})
    command("fly", "--config", "box.json", *second)
    assert command("exec", "--", "config", "get", "owner_instructions") == "it's $(text)\n"
    assert command("exec", "--", "config", "get", "workers") == "3\n"
    assert run_job("laptop.json", "echo heard") == "heard\n"
    assert run_job(own, "cat note", workspace="notes") == "kept\n"

    url = re.search(r"https://\S+/mcp", command("gateway", "fly", "--box", "pigeon", *second))[0]
    assert "already as it should be" in command("gateway", "fly")
    command("exec", "--", "gateway", "pair")
    token = command("exec", "--", "gateway", "token", "phone").split()[-1]
    command("restart", "--name", "gateway")
    assert "1042" in call_tool(url, token, "echo $((1000 + 42))")
    command("destroy", "--name", "gateway", "--yes")
    assert "queues" not in json.loads(command("status", "--json"))["health"]
    keys = {key["name"]: key["state"] for key in json.loads(command("exec", "--", "key", "list", "--json"))}
    assert (keys["gateway"], keys["laptop"], len(cloud.machines())) == ("revoked", "active", 1)


def test_the_units_container_is_backed_up_restored_and_watched_over_ssh(home, mail, cleanup):
    name, settings = f"pigeon-test-{secrets.token_hex(4)}", mail.settings | {"shared_secret": new_secret()}
    write_config(home / "generation/config.json", settings | {"metrics": {"port": 0}})
    (home / "data/state").mkdir(parents=True)
    for path in ("generation/config.json", "data/state"):
        os.chown(home / path, 10001, 10001)
    unit = service.unit_text(layout.BOX, f"{home}/generation", service.box_arguments("IMAGE", apparmor=False))
    line = re.search(r"ExecStart=.*? run (.*?) IMAGE", unit.replace("\\\n", ""))[1]
    line = line.replace(layout.BOX.data, f"{home}/data").replace(layout.BOX.name, name)
    flags = [flag for flag in shlex.split(line) if not flag.startswith(("--sdnotify", "--cgroups", "--rm", *NEARBY))]
    cleanup.callback(podman, "rm", "--force", "--time=0", "--ignore", name)
    podman("run", *flags, *NEARBY, f"--volume={home}/ca.pem:/run/ca.pem:ro", appliance_image(tools=True))

    write_script(home / "bin/systemctl", f"exec podman restart {name}")
    write_script(home / "bin/podman", 'exec /usr/bin/podman --log-level=error "$@"')
    environment = {"PATH": f"{home}/bin:{os.environ['PATH']}", "CONTAINERS_CONF": podman_env()["CONTAINERS_CONF"]}
    record = DeploymentRecord(name="pigeon", kind="ssh", login=cleanup.enter_context(sshd(home, environment)))
    record.save()
    record.write_config(settings)
    renamed = f"from pigeon_deploy.recipes import layout; layout.BOX = layout.Layout({name!r}, layout.BOX.health)"
    command = deploy_command(renamed)
    run_job(record.config_file, "echo before >note", workspace="notes")

    command("exec", "--", "backup", "box.tar.gz")
    with Client.from_config(record.config_file) as box:
        job = box.submit("echo after >note; echo one; sleep 3; echo two", workspace="notes")
        wait_for(lambda: job in command("exec", "--", "jobs", "--json"), "the job", 120)
        assert "one\ntwo\n" in command("exec", "--", "show", job, "--follow")
    (home / "other").write_text("no backup")
    assert "Nothing was changed" in command("exec", "--", "restore", "other", "--force", code=1)
    assert "Restored" in command("exec", "--", "restore", "box.tar.gz", "--force")
    assert run_job(record.config_file, "cat note", workspace="notes") == "before\n"

    with subprocess.Popen(deploy_line(renamed, "tunnel", "--port=0"), stdout=subprocess.PIPE, text=True) as tunnel:
        try:
            assert "cat note" in jobs_page(tunnel)
            podman("restart", name)
            assert "cat note" in jobs_page(tunnel)
        finally:
            tunnel.send_signal(signal.SIGINT)
    assert tunnel.returncode == 0
    consoles = "grep -l 'no-ope[n]' /proc/[0-9]*/cmdline"
    wait_for(lambda: not podman("exec", name, "sh", "-c", consoles, check=False).stdout, "the console to end")


def jobs_page(tunnel):
    """Sign in by the next address that the tunnel prints."""
    address = next(line.strip() for line in tunnel.stdout if line.startswith("http://"))
    with requests.Session() as browser:
        return browser.get(browser.get(address, timeout=60).url + "jobs", timeout=60).text
