"""`pigeon-deploy fly --build`, with real podman and a real image registry."""

import socket
import subprocess
import sys

import bcrypt
import pytest
import requests

from homing_pigeon.config.file import write_config
from tests.support.boxes import wait_for
from tests.support.clouds.fly import FakeFly
from tests.support.images import PROGRAMS, podman_env
from tests.support.mail import PASSWORD
from tests.support.runners import free_port
from tests.support.stand_in_image import WITHOUT_MAIL, stand_in_checkout

pytestmark = [
    pytest.mark.needs(*PROGRAMS, "busybox", "docker-registry"),
    pytest.mark.needs_root,
    pytest.mark.timeout(1200),
]


@pytest.fixture
def environment(tmp_path):
    folders = {name: str(tmp_path / name.lower()) for name in ("HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")}
    return podman_env() | folders | {"PIGEON_MAILBOX_PASSWORD": PASSWORD}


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


def test_a_build_for_fly_is_pushed_once_and_run_by_its_digest(environment, registry, tmp_path):
    cloud = FakeFly()
    cloud.new_app_answers, cloud.image_refusals = [], 1  # each costs a real pause here
    environment |= cloud.environment | {"FLY_API_TOKEN": f"FlyV1 {cloud.token}"}
    checkout = stand_in_checkout(tmp_path / "checkout")

    def deploy():
        line = [sys.executable, "-c", f"{WITHOUT_MAIL}; from pigeon_deploy import cli; cli.run()"]
        line += ["fly", "--mailbox", "a@gmail.com", "--build", "--yes"]
        done = subprocess.run(line, env=environment, cwd=checkout, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    try:
        assert "UNSIGNED" in deploy()
        writes = len(cloud.writes())
        assert "Pushing" not in deploy() and len(cloud.writes()) == writes
    finally:
        cloud.close()
    app, digest = cloud.machines()[0]["config"]["image"].removeprefix(f"{registry}/").split("@")
    accept = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}
    pushed = requests.get(f"http://{registry}/v2/{app}/manifests/{digest}", auth=("x", cloud.token), headers=accept)
    assert pushed.json()["config"]["digest"] == "sha256:" + cloud.machines()[0]["config"]["metadata"]["pigeon-image"]
