"""pyinfra's own command line runs the recipes on two scripted hosts."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from homing_pigeon.config.file import write_config
from homing_pigeon.config.secrets import new_secret
from tests.support.hosts import PROGRAMS, break_release, files, running_version, scripted_host
from tests.support.signing import REPOSITORY

pytestmark = [pytest.mark.needs(*PROGRAMS), pytest.mark.needs_root]


def test_a_fleet_is_verified_installed_rolled_back_and_removed(sigstore, releases, tmp_path):
    write_config(tmp_path / "box.json", {"shared_secret": new_secret(), "transports": ["file"]})
    folders = [tmp_path / "attic", tmp_path / "garage"]

    def pyinfra(recipe, version="1.10.0", code=0, repository=REPOSITORY):
        shared = {
            "ssh_hostname": "127.0.0.1",
            "ssh_user": "root",
            "ssh_known_hosts_file": str(tmp_path / "fleet_hosts"),
            "ssh_config_file": os.devnull,
            "pigeon_config": str(tmp_path / "box.json"),
            "pigeon_releases": repository,
            "pigeon_mirror": releases[version][3],
            "pigeon_trusted_root": str(sigstore.trusted_root),
        }
        hosts = [(f"host{each.port}", shared | {"ssh_port": each.port, "ssh_key": str(each.key)}) for each in logins]
        (tmp_path / "inventory.py").write_text(f"hosts = {hosts!r}")
        line = [sys.executable, "-m", "pyinfra", "inventory.py", f"pigeon_deploy.recipes.fleet.{recipe}", "--yes"]
        done = subprocess.run(line, cwd=tmp_path, input="", capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    with ExitStack() as stack:
        logins = [stack.enter_context(scripted_host(folder)) for folder in folders]
        untouched = [files(folder) for folder in folders]
        assert "not verified" in pyinfra("install", code=1, repository="stranger/pigeon")
        pyinfra("install")
        assert "older than 1.10.0" in pyinfra("install", "1.9.0", code=1)
        for folder in folders:
            break_release(folder, releases["2.0.0"])
        assert "went back" in pyinfra("install", "2.0.0", code=1)
        assert [running_version(folder) for folder in folders] == ["1.10.0"] * 2
        pyinfra("remove")
        assert [files(folder) for folder in folders] == untouched
