import os
import subprocess

import pytest

from tests.support.runners import Runner, pigeon


@pytest.fixture
def box(tmp_path):
    """With a stand-in for systemctl that notes what it is asked."""
    (tmp_path / "systemctl").write_text(f'#!/bin/sh\necho "$*" >> {tmp_path}/asked')
    (tmp_path / "systemctl").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "XDG_CONFIG_HOME": str(tmp_path)}
    return Runner(tmp_path / 'an "odd" 100% $name', env=env)


@pytest.mark.needs("systemd-analyze")
def test_unit_is_valid_holds_no_secret_and_goes_away_again(box, tmp_path):
    assert box.owner("service", "install", "--user").returncode == 0
    unit = tmp_path / "systemd/user/homing-pigeon.service"
    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (verdict.returncode, unit.name in verdict.stderr) == (0, False)
    assert r"an \"odd\" 100%% $$name" in unit.read_text()
    assert box.config["shared_secret"] not in unit.read_text()
    assert pigeon("service", "uninstall", "--user", env=box.env).returncode == 0
    asked = (tmp_path / "asked").read_text()
    assert (unit.exists(), "--user enable" in asked, "--user disable --now" in asked) == (False, True, True)


def test_setting_that_the_service_would_lose_is_refused(box):
    box.env["PIGEON_JUDGE"] = "enforce"
    refused = box.owner("service", "install", "--user")
    assert (refused.returncode, "judge" in refused.stderr) == (78, True)
