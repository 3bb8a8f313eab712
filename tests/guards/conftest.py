import json

import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client
from tests.support.boxes import wait_for
from tests.support.web import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    """An HTTPS server that runners started after it will trust."""
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Site({"/script": b"echo from afar", "/data": b"data"}, tmp_path / "ca.pem") as serving:
        yield serving


class GuardedBox:
    """A runner with a second key, `helper`, and a client that holds it."""

    def __init__(self, make_runner, policy, settings):
        keys = {"additional_secrets": {"helper": new_secret()}, "key_policies": {"helper": policy}}
        self.runner = make_runner(allowed_download_hosts=["127.0.0.1"], **keys | settings)
        self.helper = Client.from_config(self.runner.config_file, key_id="helper")

    def owner(self, *words):
        done = self.runner.owner(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def card(self, job_id):
        wait_for(lambda: self.helper.status(job_id)["state"] == "held", f"{job_id} to be held\n{self.runner.log}")
        return self.owner("approve", job_id, "--show")

    def shown(self, job_id):
        return json.loads(self.owner("show", job_id, "--json"))

    def ended(self, job_id):
        return wait_for(lambda: (job := self.shown(job_id))["finished_at"] and job, f"{job_id} to end", 15)


@pytest.fixture
def make_guarded(make_runner):
    boxes = []

    def make(policy=None, **settings):
        boxes.append(GuardedBox(make_runner, policy or {}, settings))
        return boxes[-1]

    yield make
    for box in boxes:
        box.helper.close()
