import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from homing_pigeon.cli import service
from tests.support.boxes import wait_for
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
    box.start()
    try:
        assert box.owner("service", "install", "--user").returncode == 0
    finally:
        box.stop()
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


def test_install_returns_only_when_a_job_can_be_sent(box, tmp_path):
    asked = tmp_path / "asked"
    with ThreadPoolExecutor() as pool:
        installing = pool.submit(box.owner, "service", "install", "--user")
        wait_for(lambda: asked.exists() and "restart" in asked.read_text(), "systemctl restart")
        box.start(wait=False)
        try:
            installed = installing.result()
            assert (box.state / "runner.lock").exists()
            assert (installed.returncode, box.owner("send", "-c", "echo hello").stdout) == (0, "hello\n")
        finally:
            box.stop()


def test_install_says_so_if_the_runner_does_not_come_up(box, monkeypatch, capsys):
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(service, "_START_WAIT_SEC", 0)
    service.install(box.config_file, system=False)
    assert "The runner is not ready" in capsys.readouterr().out


def test_send_says_that_no_runner_is_running(tmp_path):
    box = Runner(tmp_path / "box", transport_file={})
    box.start()
    try:
        assert box.owner("send", "-c", "true").stderr == ""
    finally:
        box.stop()
    assert "Start one with `pigeon run`" in box.owner("send", "-c", "true", "--wait", "0.1").stderr
