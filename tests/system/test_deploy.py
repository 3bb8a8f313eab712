"""The real command, with real pyinfra and SSH, against hosts with real systemd and podman."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import bcrypt
import pytest
import requests

from homing_pigeon.config.file import read_config, write_config
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client
from pigeon_deploy import console
from pigeon_deploy.recipes import hardening
from pigeon_deploy.recipes.session import connect
from pigeon_deploy.ssh import Login
from tests.support.boxes import wait_for
from tests.support.clouds.fly import FakeFly
from tests.support.clouds.hetzner import FakeHetzner
from tests.support.hosts import SystemdHost
from tests.support.images import PROGRAMS, appliance_image, podman, podman_env
from tests.support.mail import NEEDS_DOVECOT, PASSWORD, MailServer
from tests.support.runners import free_port
from tests.support.signing import REPOSITORY, PrivateSigstore

pytestmark = [
    *NEEDS_DOVECOT,
    pytest.mark.needs(*PROGRAMS, "slirp4netns", "ssh", "busybox"),
    pytest.mark.timeout(1200),
]
STARTED = "systemctl show --value -p InvocationID pigeon-appliance"
# For the stand-in image, which reads no mail.
WITHOUT_MAIL = "from pigeon_deploy import cli, proof; proof.send_job = proof.check_mailbox = len; cli.run()"


@pytest.fixture
def sigstore(tmp_path):
    return PrivateSigstore(tmp_path)


@pytest.fixture
def host(request, tmp_path):
    assert request.node.get_closest_marker("systemd_container"), "the mark keeps this test out of `make test`"
    with SystemdHost(tmp_path) as host:
        yield host


@pytest.fixture
def environment(tmp_path):
    folders = {name: str(tmp_path / name.lower()) for name in ("HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")}
    return podman_env() | folders | {"PIGEON_MAILBOX_PASSWORD": PASSWORD}


@pytest.fixture
def command(environment):
    def run(*words, code=0, program=("-m", "pigeon_deploy"), cwd=None):
        line = [sys.executable, *program, *map(str, words)]
        done = subprocess.run(line, env=environment, cwd=cwd, input="", capture_output=True, text=True)
        print(said := done.stdout + done.stderr)
        assert done.returncode == code and "Traceback" not in said
        return said

    return run


def saved(folder, recipe):
    """Build an image in `folder`, and return its archive."""
    (folder / "Containerfile").write_text(recipe)
    image = podman("build", "--quiet", "--pull=never", "--format=docker", folder).stdout.split()[-1]
    podman("save", "--output", folder / "image.tar", image)
    podman("rmi", "--no-prune", image, check=False)
    return {"amd64": folder / "image.tar", "arm64": folder / "image.tar"}


def stand_in(folder, healthy):
    """Writes the context of an image of two megabytes whose `pigeon` only idles, or only crashes."""
    busybox = shutil.which("busybox")
    libraries = re.findall(r"/\S+", subprocess.run(["ldd", busybox], capture_output=True, text=True).stdout)
    for source, name in [(busybox, "bin/sh"), (busybox, "bin/sleep"), *((path, path[1:]) for path in libraries)]:
        (folder / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder / "root" / name)
    idle = "[ $1 = health ] && exit; trap exit TERM; /bin/sleep 9999 & wait"
    (folder / "root/bin/pigeon").write_text(
        f"#!/bin/sh\n# {folder.name}\n{idle if healthy else 'echo ruined; exit 1'}\n"
    )
    (folder / "root/bin/pigeon").chmod(0o755)
    return 'FROM scratch\nCOPY root /\nUSER 10001:10001\nCMD ["pigeon", "run"]\n'


def stand_in_release(sigstore, tmp_path, version, healthy=True):
    folder = tmp_path / f"image-{version}"
    return sigstore.release(tmp_path / version, version, saved(folder, stand_in(folder, healthy)))


@pytest.fixture
def checkout(tmp_path):
    checkout = tmp_path / "checkout"
    (checkout / "appliance/homing_pigeon").mkdir(parents=True)
    (checkout / "appliance/homing_pigeon/__init__.py").write_text('__version__ = "3.0.0"\n')
    (checkout / "Containerfile").write_text(stand_in(checkout, healthy=True))
    return checkout


@pytest.fixture
def mail(environment, monkeypatch):
    with MailServer() as mail:
        environment |= mail.env
        monkeypatch.setenv("SSL_CERT_FILE", str(mail.ca_file))
        yield mail


def interrupt_after(step, words, environment):
    line, said = [sys.executable, "-m", "pigeon_deploy", *words], ""
    with subprocess.Popen(line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        for text in run.stdout:
            said += text
            if text.startswith(step):
                run.send_signal(signal.SIGINT)
    assert run.returncode == 130 and "again" in said and "Traceback" not in said, said
    return said


def scrape_through_tunnel(environment, host):
    line = [sys.executable, "-m", "pigeon_deploy", "tunnel", "--port=0"]
    with subprocess.Popen(line, env=environment, stdout=subprocess.PIPE, text=True) as tunnel:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/metrics", tunnel.stdout.readline())[0]

            def scrape():
                try:
                    return requests.get(url, timeout=60).text
                except requests.ConnectionError:
                    return None

            assert 'pigeon_jobs_total{outcome="ok"}' in scrape()
            host.drop_logins("owner")
            assert "pigeon_jobs_total" in wait_for(scrape, "the tunnel to reconnect", 90)
        finally:
            tunnel.send_signal(signal.SIGINT)
    assert tunnel.returncode == 0


@pytest.mark.systemd_container
def test_the_life_of_a_deployment_on_the_owners_machine(command, environment, host, mail, sigstore, tmp_path):
    host.forward(mail.imap_port, mail.smtp_port)
    (context := tmp_path / "trusting").mkdir()
    shutil.copy(mail.ca_file, context / "ca.pem")
    archives = saved(context, f"FROM {appliance_image()}\nCOPY ca.pem /ca.pem\nENV SSL_CERT_FILE=/ca.pem\n")
    release = sigstore.release(tmp_path / "1.0.0", "1.0.0", archives)
    write_config(tmp_path / "mail.json", mail.settings)
    deploy = ["ssh", f"owner@127.0.0.1:{host.port}", "--ssh-key", host.key, "--config", tmp_path / "mail.json"]
    untouched = host.footprint()

    broken = stand_in_release(sigstore, tmp_path, "1.1.0", healthy=False)
    shutil.copytree(tmp_path / "1.1.0", tmp_path / "forged")
    (tmp_path / "forged/image-amd64.tar.gz").write_text("changed")
    (tmp_path / "forged/image-arm64.tar.gz").write_text("changed")
    assert "not verified" in command(*deploy, *broken, "--mirror", tmp_path / "forged", "--yes", code=1)
    assert "shows the host key" in command(*deploy, *release, "--host-key", "SHA256:other", "--yes", code=1)
    assert host.footprint() == untouched

    interrupted = interrupt_after("==> Make the folders", [*deploy, *release, "--yes"], environment)
    assert host.run("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub").split()[1] in interrupted
    said = command(*deploy, *release, "--yes")
    config_file = Path(environment["XDG_STATE_HOME"], "pigeon-deploy/pigeon/config.json")
    secret = read_config(config_file)["shared_secret"]
    assert host.run(f"grep -rls {secret} /etc /tmp /var/tmp /var/log /home /run/log | xargs stat -c %a") == "600"
    assert secret not in said and "sshd_config.d/00-pigeon.conf" not in str(host.footprint())
    assert not host.run("nft list ruleset")
    with Client.from_config(config_file) as box:
        assert box.run("echo kept >note", workspace="notes").ok
    scrape_through_tunnel(environment, host)

    started, footprint = host.run(STARTED), host.footprint()
    assert "already as it should be" in command(*deploy, *release)
    assert (host.run(STARTED), host.footprint()) == (started, footprint)

    command("exec", "--", "key", "add", "web", "--sender-config", tmp_path / "web.json")
    said = command("upgrade", *broken, "--yes", code=1)
    assert "ruined" in said and "went back" in said and "rolled back: 1.0.0" in said
    assert json.loads(command("status", "--json"))["version"] == "1.0.0"
    command("upgrade", *sigstore.release(tmp_path / "1.2.0", "1.2.0", archives), "--yes")
    assert "--allow-downgrade" in command("upgrade", *release, "--yes", code=2)
    with Client.from_config(config_file) as box:
        result = box.run("cat note", workspace="notes")
    assert result.stdout == "kept\n" and result.job_id in command("logs")
    command("rotate-secret", "--yes")
    assert read_config(config_file)["shared_secret"] != secret
    with Client.from_config(tmp_path / "web.json") as web:
        assert web.run("true").ok

    shutil.rmtree(config_file.parent)
    command("destroy", "--from", deploy[1], "--ssh-key", host.key, "--yes")
    assert host.footprint() == untouched


@pytest.mark.systemd_container
def test_a_rented_server_is_hardened_pinned_and_given_a_build(command, environment, host, checkout):
    nearby = f"from pigeon_deploy.providers import rented, target; rented.SSH_PORT = {host.port}; target.PAUSE_SEC = 0"
    cloud = FakeHetzner()
    cloud.on_create = host.authorize
    environment |= cloud.environment | {"HCLOUD_TOKEN": cloud.token}
    words, how = (
        ("hetzner", "--mailbox", "a@gmail.com", "--build", "--yes"),
        {"program": ("-c", f"{nearby}; {WITHOUT_MAIL}")},
    )
    try:
        assert "3.0.0 (UNSIGNED build" in command(*words, **how, cwd=checkout)
        assert "passwordauthentication no" in host.run("sshd -T")
        assert re.search(r"policy drop;.*tcp dport 22 accept", host.run("nft list table inet pigeon"), re.S)
        assert 'Unattended-Upgrade "1"' in host.run("apt-config dump")
        steps = [line for line in command(*words, **how, cwd=checkout).splitlines() if line.startswith("==>")]
        assert len(steps) == 1 and "Building" in steps[0]

        host.run("rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh")
        assert "does not show the pinned host key" in command("status", code=1)
        assert "verification failed" in command("logs", code=255)
        command("destroy", "--yes", **how)
        assert not cloud.machines()
    finally:
        cloud.close()


@pytest.mark.systemd_container
def test_pyinfras_own_command_line_runs_a_fleet(command, host, sigstore, tmp_path):
    write_config(tmp_path / "box.json", {"shared_secret": new_secret(), "transports": ["file"]})

    def pyinfra(recipe, version="1.0.0", code=0, repository=REPOSITORY):
        shared = {
            "ssh_hostname": "127.0.0.1",
            "ssh_user": "owner",
            "ssh_key": str(host.key),
            "ssh_known_hosts_file": str(tmp_path / "fleet_hosts"),
            "ssh_config_file": os.devnull,
            "pigeon_config": str(tmp_path / "box.json"),
            "pigeon_releases": repository,
            "pigeon_mirror": str(tmp_path / version),
            "pigeon_trusted_root": str(sigstore.trusted_root),
        }
        inventory = [(f"host{number}", shared | {"ssh_port": each.port}) for number, each in enumerate(hosts)]
        (tmp_path / "inventory.py").write_text(f"hosts = {inventory!r}")
        words = ("inventory.py", f"pigeon_deploy.recipes.fleet.{recipe}", "--sudo", "--yes")
        return command(*words, program=("-m", "pyinfra"), code=code, cwd=tmp_path)

    def running():
        return [
            each.run("podman exec pigeon-appliance sh -c '{ read _; read v; echo $v; } </bin/pigeon'") for each in hosts
        ]

    for version, healthy in (("1.0.0", True), ("1.1.0", True), ("1.2.0", False)):
        stand_in_release(sigstore, tmp_path, version, healthy)
    with SystemdHost(tmp_path) as second:
        hosts = [host, second]
        untouched = [each.footprint() for each in hosts]
        assert "not verified" in pyinfra("install", code=1, repository="stranger/pigeon")
        pyinfra("install")
        pyinfra("harden")
        pyinfra("install", "1.1.0")
        assert running() == ["# image-1.1.0"] * 2
        assert "went back" in pyinfra("install", "1.2.0", code=1)
        assert "older than 1.1.0" in pyinfra("install", code=1)
        assert running() == ["# image-1.1.0"] * 2
        pyinfra("remove")
        assert [each.footprint() for each in hosts] == untouched


@pytest.fixture
def registry(environment, tmp_path):
    """A real image registry that, like Fly's, takes the API token as the password of the user x."""
    address = f"127.0.0.1:{(port := free_port())}"
    (tmp_path / "users").write_bytes(b"x:" + bcrypt.hashpw(FakeFly.token.encode(), bcrypt.gensalt(4)))
    settings = {
        "version": "0.1",
        "storage": {"inmemory": {}},
        "http": {"addr": address},
        "auth": {"htpasswd": {"realm": "test", "path": str(tmp_path / "users")}},
    }
    write_config(tmp_path / "registry.yml", settings)
    (tmp_path / "registries.conf").write_text(f'[[registry]]\nlocation = "{address}"\ninsecure = true\n')
    environment |= {"FLY_REGISTRY_HOST": address, "CONTAINERS_REGISTRIES_CONF": str(tmp_path / "registries.conf")}
    with subprocess.Popen(["docker-registry", "serve", tmp_path / "registry.yml"], stderr=subprocess.DEVNULL) as server:
        with socket.socket() as probe:
            wait_for(lambda: not probe.connect_ex(("127.0.0.1", port)), "the registry")
        yield address
        server.terminate()


@pytest.mark.needs("docker-registry")
def test_a_build_for_fly_is_pushed_once_and_run_by_its_digest(command, environment, checkout, registry):
    cloud = FakeFly()
    environment |= cloud.environment | {"FLY_API_TOKEN": f"FlyV1 {cloud.token}"}
    words, how = ("fly", "--mailbox", "a@gmail.com", "--build", "--yes"), {"program": ("-c", WITHOUT_MAIL)}
    try:
        assert "UNSIGNED" in command(*words, **how, cwd=checkout)
        writes = len(cloud.writes())
        assert "Pushing" not in command(*words, **how, cwd=checkout) and len(cloud.writes()) == writes
    finally:
        cloud.close()
    app, digest = cloud.machines()[0]["config"]["image"].removeprefix(f"{registry}/").split("@")
    accept = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}
    pushed = requests.get(f"http://{registry}/v2/{app}/manifests/{digest}", auth=("x", cloud.token), headers=accept)
    assert pushed.json()["config"]["digest"] == "sha256:" + cloud.machines()[0]["config"]["metadata"]["pigeon-image"]


@pytest.mark.systemd_container
def test_a_sudo_password_is_asked_for_once_and_leaves_no_trace(host, monkeypatch):
    password, asked = "it's $" + "mine", []
    host.run(f"echo 'owner ALL=ALL' >/etc/sudoers.d/owner; chpasswd <<'END'\nowner:{password}\nEND")
    monkeypatch.setattr(console, "ask", lambda question, **_: asked.append(question) or password)
    login = Login(host="127.0.0.1", user="owner", port=host.port, key=host.key).pinned()
    for recipe, hardened in ((hardening.harden, True), (hardening.undo, False)):
        with connect(login) as session:
            session.apply(recipe)
            assert session.inspect("pigeon").hardened == hardened
    assert len(asked) == 1 and not host.run("find /tmp /var/tmp -name 'pyinfra*'")
